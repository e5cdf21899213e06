import { mkdirSync, statSync } from 'node:fs';
import { connect } from 'node:net';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import test from 'ava';
import { GATED, given, run, started, stopped, waitFor } from '../../support/plans.js';
import { TRITIUMD, until } from '../../support/sandbox.js';

test.serial('several `tritium run` of one plan at once give one execution, on one daemon', async (t) => {
  const box = given(t, GATED);

  const all = [1, 2, 3].map(() => box.start(['run', 'plan.yaml']));
  await until(() => all.every(({ output }) => output.stderr.includes('is running')));
  box.write('go', '');

  t.deepEqual(await Promise.all(all.map(async ({ done }) => (await done).status)), [0, 0, 0]);
  t.is(box.lines('starts').length, 1);
  t.is(box.events('run.created').length, 1);
});

test.serial(
  'of two plans that claim one output, the second exits 5 until the first is cancelled',
  async (t) => {
    const box = given(t, GATED, {
      'other.yaml': { stages: { a: { run: 'mkdir -p model; echo other > model/x', outputs: ['model/x'] } } },
    });
    const id = await started(box);

    const whileRunning = await box.tritium('run', 'other.yaml', '--fresh');
    box.write('go', '');
    await stopped(box, id);
    const afterwards = await box.tritium('run', 'other.yaml');

    t.deepEqual([whileRunning.status, afterwards.status], [5, 5]);
    t.regex(afterwards.stderr, new RegExp(`model/x is claimed by run ${id}`));
    t.is(box.read('model'), 'half\nrest\n');

    box.write('other.yaml', { stages: { a: { run: 'echo other > model', outputs: ['model'] } } });
    await box.json('cancel', id);
    t.is((await box.tritium('run', 'other.yaml')).status, 0);
    t.is((await box.tritium('verify')).status, 0, 'superseded evidence is not missing');
  },
);

test.serial('a folder in use by another home gives exit 5, even while that daemon is dead', async (t) => {
  const box = given(t, GATED);
  await started(box);
  await box.killDaemon();

  const { status, stderr } = await box.start(['run', 'plan.yaml', '--fresh'], {
    env: { TRITIUM_HOME: join(box.root, 'second') },
  }).done;

  t.is(status, 5);
  t.true(stderr.includes(`in use by another home (${box.home}`));
  t.is(box.lines('starts').length, 1);
});

test.serial('runs queue for exclusive devices, and waiting costs no budget', async (t) => {
  const plan = (gpus) => ({
    budget: '1h',
    stages: { a: { run: `echo $CUDA_VISIBLE_DEVICES >> ../devices; ${waitFor('go')}`, gpus } },
  });
  const box = given(t, '', {
    'one/plan.yaml': plan(1),
    'two/plan.yaml': plan(2),
    'three/plan.yaml': plan(1),
    'greedy/plan.yaml': plan(3),
  });
  box.env.CUDA_VISIBLE_DEVICES = '4,7';
  for (const name of ['one', 'two', 'three']) {
    await box.json('run', `${name}/plan.yaml`, '--detach');
    await until(() => box.status(name).waiting ?? box.status(name).stages[0].launches);
  }

  t.deepEqual(
    ['one', 'two', 'three'].map((name) => box.status(name).state),
    ['running', 'queued', 'queued'],
    'none jumps the queue',
  );
  t.is(box.status('two').budget.spent_seconds, 0);
  for (const name of ['three', 'two', 'one']) box.write(`${name}/go`, '');
  await stopped(box, 'three');

  t.deepEqual(box.lines('devices'), ['4', '4,7', '4']);
  const refused = await box.tritium('run', 'greedy/plan.yaml');
  t.is(refused.status, 2);
  t.regex(refused.stderr, /`gpus: 3`, but 2 can be seen/);
});

test.serial('a home has one daemon, on a socket of its own user, however long its path is', async (t) => {
  const box = given(t, { stages: { a: { run: 'true' } } });
  box.home = box.env.TRITIUM_HOME = join(box.root, 'h'.repeat(200));
  await box.daemon();

  const second = await box.spawn(process.execPath, [TRITIUMD]).done;

  t.is(second.status, 5);
  t.is(statSync(box.home).mode & 0o777, 0o700);
  t.is(statSync(join(box.home, 'tritiumd.sock')).mode & 0o777, 0o600);
  t.is((await run(box)).status, 0);
});

test.serial('the daemon answers no request of a peer that lacks the token in its home', async (t) => {
  const box = given(t, '');
  await box.daemon();
  const token = box.read('../home/tritiumd.token');
  const request = { id: 'asked', verb: 'follow', run: 'none', after: 0 };
  const repliesTo = (...lines) =>
    text(
      connect(join(box.home, 'tritiumd.sock')).end(lines.map((line) => `${JSON.stringify(line)}\n`).join('')),
    );

  for (const first of [request, { token: '' }, { token: '0'.repeat(token.length) }]) {
    const replies = await repliesTo(first, { token }, request);
    t.regex(replies, /lacks the token/);
    t.notRegex(replies, /asked/);
  }
  t.regex(await repliesTo({ token }, request), /"id":"asked"/);
  t.is(statSync(join(box.home, 'tritiumd.token')).mode & 0o777, 0o600);
});

test.serial('a daemon that a client started exits when idle', async (t) => {
  const box = given(t, '');

  const daemon = await box.daemon({ args: ['--on-demand', '1ms'] });

  t.like(await daemon.done, { status: 0 });
  t.regex(daemon.output.stderr, /it is idle/);
});

test.serial('a daemon with work folders refuses another folder with the remedy', async (t) => {
  const box = given(t, { stages: { a: { run: 'true' } } });
  mkdirSync(box.path('../allowed'));
  await box.daemon({ args: ['--folder', box.path('../allowed')] });

  const { status, stderr } = await run(box);

  t.is(status, 2);
  t.regex(stderr, /outside this service's work folders.*tritium units --folder/);
  t.false(box.exists('.tritium'));
});
