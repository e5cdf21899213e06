import { mkdirSync, readFileSync, symlinkSync } from 'node:fs';
import test from 'ava';
import { Client, LedgerReader, planSubmission, TritiumError } from 'tritium';
import { Connection } from '../../dist/client/connection.js';
import { Home } from '../../dist/platform/home.js';
import { packagePath, packageVersion } from '../../dist/platform/installation.js';
import { GATED, given, say } from '../support/plans.js';
import { until } from '../support/sandbox.js';

test.serial('the example in docs/library.md works as it is printed', async (t) => {
  const metric = say({ type: 'metric', step: 1, loss: 0.5 });
  const box = given(t, { stages: { train: { run: `${metric}; echo > model`, outputs: ['model'] } } });
  box.write('main.mjs', /```js\n(.*?)```/s.exec(readFileSync(packagePath('docs/library.md'), 'utf8'))[1]);
  mkdirSync(box.path('node_modules'));
  symlinkSync(packagePath(''), box.path('node_modules/tritium'));

  const { status, stdout, stderr } = await box.spawn(process.execPath, ['main.mjs']).done;

  t.is(status, 0, stderr);
  t.regex(stdout, /^train 1 \{ loss: 0\.5 \}\ncompleted after [\d.]+ s\nmodel blake3:[0-9a-f]{64}\n$/);
});

test.serial(
  'a program submits, pauses, resumes and follows, while one reader sees each commit',
  async (t) => {
    const box = given(t, GATED);
    const reader = new LedgerReader({ home: box.home });
    t.teardown(() => reader.close());
    t.deepEqual(reader.status(), { runs: [] });
    await box.daemon();
    const client = new Client({ home: box.home });
    const submit = () => client.submit(planSubmission(box.path('plan.yaml')), { environment: box.env });

    const { id } = (await submit()).status;
    await until(() => box.exists('starts'));
    t.is(reader.statusOf(id).state, 'running');
    t.is((await client.pause(id)).state, 'paused');
    box.write('go', '');
    await submit();
    const followed = [];
    const final = await client.follow(id, { onEvent: (event) => followed.push(event) });

    t.is(final.state, 'completed');
    t.deepEqual(reader.statusOf(box.work), final);
    t.deepEqual(followed, [...reader.events({ run: id })]);
    t.like(await t.throwsAsync(client.cancel('0'.repeat(16)), { instanceOf: TritiumError }), {
      kind: 'input',
    });
  },
);

test.serial(
  'connected calls outlive a daemon that dies between them, and let the next one exit when idle',
  async (t) => {
    const box = given(t, GATED);
    await box.daemon();
    const client = new Client({ home: box.home });

    const { state, daemon } = await client.connected(async () => {
      const { status } = await client.submit(planSubmission(box.path('plan.yaml')), { environment: box.env });
      await box.killDaemon();
      box.write('go', '');
      const daemon = await box.daemon({ args: ['--on-demand', '5s'] });
      return { ...(await client.follow(status.id)), daemon };
    });

    t.is(state, 'completed');
    t.regex((await daemon.done).stderr, /shutting down: it is idle/);
  },
);

test.serial('a repeated request is applied once, even by the next daemon', async (t) => {
  const box = given(t, { stages: { a: { run: 'echo >> starts; false' } } });
  await box.daemon();
  const submission = () => planSubmission(box.path('plan.yaml'));
  const send = async (request) => {
    const connection = await Connection.open(new Home(box.home));
    const result = await connection.request(request).finally(() => connection.close());
    await new Client({ home: box.home }).follow(result.status.id);
    return result;
  };
  const submit = { id: 'one', verb: 'submit', submission: submission(), environment: box.env, fresh: true };
  const { id: run } = (await send(submit)).status;
  await box.killDaemon();
  await box.daemon();

  t.is((await send(submit)).status.id, run);
  t.is(box.lines('starts').length, 1);

  box.write('plan.yaml', { stages: { a: { run: 'true' } } });
  const amend = { id: 'two', verb: 'amend', run, submission: submission(), reason: 'fixed' };
  t.deepEqual(await send(amend), await send(amend));
  t.is(box.events('run.amended').length, 1);
});

test.serial('the daemon names itself, and checks a submission that a program made up', async (t) => {
  const box = given(t, { stages: { a: { run: 'true', outputs: ['out'] } } });
  const { child } = await box.daemon();
  const submission = planSubmission(box.path('plan.yaml'));
  submission.plan.stages[0].outputs[0].path = '../out';

  t.like(await box.greeting(), { greeting: { home: box.home, version: packageVersion(), pid: child.pid } });
  await t.throwsAsync(new Client({ home: box.home }).submit(submission), { message: /is not inside/ });
  t.deepEqual(box.events('run.created'), []);
});
