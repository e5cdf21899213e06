import { readFileSync } from 'node:fs';
import test from 'ava';
import { configure, played, submitted } from '../../daemon/upkeep.js';
import { given, waitFor } from '../../support/plans.js';
import { isAlive, until } from '../../support/sandbox.js';

const QUICK = { name: 'tune', stages: { train: { run: 'true' } } };
const endings = (box) => box.events('hook.ended').map(({ data }) => data.outcome);
const ended = (box, count) => until(() => endings(box).length >= count);

test('the hook gets the facts of each end and of a budget that runs low, and follows its settings', async (t) => {
  const box = given(t, QUICK, {
    'bad.yaml': { stages: { train: { run: 'exit 3' } } },
    'slow.yaml': { budget: '600ms', stages: { train: { run: 'sleep 60' } } },
  });
  const note = `cat >> ${box.path('facts')}; echo "$TRITIUM_HOOK_EVENT|$TRITIUM_RUN_NAME|$TRITIUM_HOOK_TEXT" >> ${box.path('said')}`;
  await played(box, 'bad.yaml');
  configure(box, { hook: { run: note } });

  const { id } = await played(box);
  await ended(box, 1);
  await played(box);
  await played(box, 'bad.yaml');
  await ended(box, 2);
  await played(box, 'slow.yaml');
  await ended(box, 4);

  const facts = box.lines('facts').map((line) => JSON.parse(line));
  t.deepEqual(
    facts.map(({ event }) => event),
    ['completed', 'failed', 'budget', 'exhausted'],
  );
  t.is(box.lines('said')[0], `completed|tune|run tune (${id}) completed`);
  t.like(facts[1], { attempt: 2, failure: { kind: 'stage' }, run: { state: 'failed', folder: box.work } });
  t.regex(facts[1].text, /failed: stage train exited with status 3/);
  t.regex(facts[2].text, /nearing the end of its budget: \d+% is spent/);
});

test('a hook that hangs holds up no run, is ended with its children, and is reported', async (t) => {
  const box = given(t, QUICK);
  configure(box, {
    hook: { run: `echo no route; setsid sleep 600 & echo $! > ${box.path('child')}; wait`, limit: '2s' },
  });

  t.like(await played(box), { state: 'completed' });
  await ended(box, 1);

  t.false(isAlive(Number(box.read('child'))));
  const [{ data }] = box.events('hook.ended');
  const [, log] = /^was stopped at its `limit`; see (.*)$/.exec(data.message);
  t.is(readFileSync(log, 'utf8'), 'no route\n');
  t.like(await submitted(box), {
    status: { state: 'completed' },
    notices: [
      'nothing ran, since it has finished and nothing that it froze has changed (--fresh runs it again)',
      `when it was last run, the hook ${data.message}`,
    ],
  });
  t.regex((await box.tritium('hook')).stdout, /tune .* on completed, it was stopped at its `limit`/);
  t.is(box.status().hook_failure, data.message);
  t.regex((await box.tritium('status')).stdout, /^the hook was stopped at its `limit`/m);
});

test("a daemon's crash neither loses nor repeats the hook, and one that is cut off gets three starts", async (t) => {
  const box = given(t, QUICK, { 'second.yaml': QUICK });
  const gated = (gate) => ({
    hook: { run: `cd ${box.work}; echo $TRITIUM_HOOK_ID >> starts; ${waitFor(gate)}` },
  });
  const started = (count) => until(() => box.lines('starts').length === count);
  configure(box, gated('go'));
  await played(box);
  await started(1);

  await box.killDaemon();
  box.write('go', '');
  await box.daemon();
  await ended(box, 1);
  configure(box, gated('never'));
  await played(box, 'second.yaml');
  for (const count of [2, 3, 4]) {
    await started(count);
    await box.killGuards();
  }
  await ended(box, 4);

  t.deepEqual(endings(box), ['succeeded', 'lost', 'lost', 'failed']);
  t.is(new Set(box.lines('starts').slice(1)).size, 1);
  t.deepEqual(
    box.processes().filter(({ inLaunch }) => inLaunch),
    [],
  );
});

test('settings that cannot be read stop no run, and the hook is run once they are fixed', async (t) => {
  const box = given(t, QUICK);
  configure(box, 'hook:\n  run: "true"\n  limt: 5s\n');

  t.regex((await submitted(box)).notices[0], /settings.yaml: unknown key "hook.limt"; did you mean .?limit/);
  t.like(await played(box), { state: 'completed' });
  t.deepEqual(endings(box), []);
  configure(box, {
    hook: { run: ['sh', '-c', 'echo $TRITIUM_HOOK_EVENT; [ $TRITIUM_HOOK_EVENT = completed ]'] },
  });
  const tried = await box.tritium('hook', '--test');

  t.deepEqual(endings(box), ['succeeded', 'failed']);
  t.is(tried.status, 1);
  t.regex(tried.stderr, /the hook exited with status 1.*\| test/s);
});
