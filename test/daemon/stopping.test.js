import { once } from 'node:events';
import { connect } from 'node:net';
import { join } from 'node:path';
import test from 'ava';
import { GATED, given, living, run, stageStates, started, stopped, waitFor } from '../support/plans.js';
import { until } from '../support/sandbox.js';

/** Saves and exits 0 on SIGTERM, and goes on from what it saved. */
const POLITE_TRAINER = {
  stages: {
    train: {
      run: `mkdir -p state; trap 'echo saved >> state/log; echo early > model; exit 0' TERM; echo >> starts; ${waitFor('go')}; cp state/log model`,
      keep: ['state/'],
      outputs: ['model'],
    },
    score: { run: 'cp model score', outputs: ['score'] },
  },
};

test.serial('a trainer that saves and exits 0 on SIGTERM is paused, not sealed', async (t) => {
  const box = given(t, POLITE_TRAINER);
  const id = await started(box);

  const { state } = await box.json('pause', id);

  t.is(state, 'paused');
  t.deepEqual(living(box), []);
  t.like(box.events('launch.ended')[0].data, { cause: 'stopped', code: 0 });
  t.deepEqual(stageStates(box), { train: 'interrupted', score: 'pending' });
  t.false(box.exists('model'));

  box.write('go', '');
  t.is((await run(box)).status, 0, 'a pause uses no retry');
  t.is(box.read('score'), 'saved\n', 'its `keep` folder was left in place');
});

test.serial('a shutdown that signals every process seals nothing and uses no retry', async (t) => {
  const box = given(t, POLITE_TRAINER);
  await started(box);
  await box.killDaemon('SIGTERM');
  await box.kill(({ isGuard }) => isGuard, 'SIGTERM');
  box.write('go', '');

  await box.daemon();

  t.is((await stopped(box)).state, 'completed');
  t.is(box.read('score'), 'saved\n');
});

test.serial('a stop that nobody requested is a shutdown, and many in a row are no crash loop', async (t) => {
  const box = given(t, GATED);
  await started(box);

  for (let starts = 2; starts <= 4; starts++) {
    await box.kill(({ isGuard }) => isGuard, 'SIGTERM');
    await until(() => box.lines('starts').length === starts);
  }
  box.write('go', '');

  t.is((await stopped(box)).state, 'completed');
  t.deepEqual(
    box.events('stage.interrupted').map(({ data }) => data.by),
    ['shutdown', 'shutdown', 'shutdown'],
  );
});

test.serial(
  'a daemon that shuts down waits for a client to hang up, but not for ever, and its stage loses nothing',
  async (t) => {
    const box = given(t, GATED);
    const daemon = await box.daemon();
    await started(box);
    const client = connect({ path: join(box.home, 'tritiumd.sock'), allowHalfOpen: true });
    t.teardown(() => client.destroy());
    await once(client, 'data');
    const signalledAt = performance.now();

    daemon.child.kill('SIGTERM');
    await once(client, 'end');
    box.write('go', '');

    t.is((await daemon.done).status, 0, daemon.output.stderr);
    t.true(performance.now() - signalledAt > 900, 'it waited its second');
    t.is((await run(box)).status, 0);
    t.is(box.lines('starts').length, 1);
    t.is((await box.tritium('verify')).status, 0);
  },
);

for (const signal of ['SIGINT', 'SIGTERM']) {
  test.serial(`${signal} pauses the run being followed, with exit 7`, async (t) => {
    const box = given(t, GATED);
    const following = box.start(['run', 'plan.yaml']);
    await until(() => box.exists('starts'));

    following.child.kill(signal);

    t.is((await following.done).status, 7);
    t.is(box.status().state, 'paused');
    t.deepEqual(living(box), []);
  });
}

test.serial('a closed terminal does not pause the run', async (t) => {
  const box = given(t, GATED);
  const following = box.start(['run', 'plan.yaml']);
  await until(() => box.exists('starts'));

  following.child.kill('SIGHUP');
  await following.done;
  box.write('go', '');

  t.is((await stopped(box)).state, 'completed');
});

test.serial('cancel is final, and returns only once a stubborn tree is gone', async (t) => {
  const box = given(t, {
    budget: { wall: '1h', grace: '300ms' },
    stages: {
      train: { run: `trap '' TERM; setsid sleep 600 & echo >> starts; wait` },
      score: { run: 'true' },
    },
  });
  await started(box);

  await box.json('cancel', 'work');

  t.deepEqual(living(box), []);
  t.is(box.status().state, 'cancelled');
  t.deepEqual(stageStates(box), { train: 'interrupted', score: 'skipped' });
  const again = await run(box);
  t.is(again.status, 7);
  t.regex(again.stderr, /--fresh/);
});

test.serial('a pause that a crash cut short is finished by the next daemon', async (t) => {
  const slowToStop = `trap 'echo >> stopping; ${waitFor('go')}; exit 0' TERM; echo >> starts; sleep 600 & wait`;
  const box = given(t, { stages: { train: { run: slowToStop } } });
  box.start(['pause', await started(box)]);
  await until(() => box.exists('stopping'));
  await box.kill(({ inLaunch }) => !inLaunch);

  await box.daemon();
  box.write('go', '');

  t.is((await stopped(box)).state, 'paused');
  t.is(box.lines('starts').length, 1);
});
