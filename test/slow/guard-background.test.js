/** What a stage leaves running in the background: writers are waited for, and helpers are ended and named. */
import { chmodSync } from 'node:fs';
import test from 'ava';
import { systemClock } from '../../dist/platform/clock.js';
import { guard, shell } from '../support/guard.js';
import { GATED, given, living, run, stageStates, started } from '../support/plans.js';
import { Sandbox } from '../support/sandbox.js';

const FIVE_LINES = ['1', '2', '3', '4', '5'];
const eachLine = (command) => `for line in 1 2 3 4 5; do ${command}; sleep 0.5; done`;

const WRITERS = {
  'keeps the output open': `(${eachLine('echo $line')}) > out/model`,
  'opens the output for each line': `(${eachLine('echo $line >> out/model')})`,
  'renames a temporary file at the end': `(${eachLine('echo $line >> part')}; mv part out/model)`,
};

for (const [how, writer] of Object.entries(WRITERS)) {
  test(`a background writer that ${how} is waited for, before the check too`, async (t) => {
    const train = { run: `mkdir out; ${writer} & sleep 1`, check: 'cp out/model checked', outputs: ['out'] };
    const box = given(t, { stages: { train } });

    t.like(await run(box), { status: 0 });

    t.deepEqual([box.lines('out/model'), box.lines('checked')], [FIVE_LINES, FIVE_LINES]);
    t.deepEqual(box.events('launch.killed'), []);
    t.like(await box.json('verify'), { ok: true });
  });
}

test('a writer that the limit cuts short is not sealed', async (t) => {
  const endless = '(while :; do echo >> model; sleep 0.1; done) & sleep 0.3';
  const box = given(t, { stages: { train: { run: endless, outputs: ['model'], limit: '4s' } } });

  const { status, stderr } = await run(box);

  t.is(status, 1);
  t.regex(stderr, /reached its `limit`/);
  t.deepEqual(stageStates(box), { train: 'failed' });
});

test('monitors are ended and named without their arguments, even one that logs into the output', async (t) => {
  const helpers = './tensorboard --logdir out --token hunter2 & ./nvidia-smi -l > out/gpu.log &';
  const loop = '#!/bin/sh\nwhile :; do echo 50%; sleep 0.1; done\n';
  const box = given(
    t,
    { stages: { train: { run: `mkdir out; ${helpers} echo > out/model`, outputs: ['out'] } } },
    { tensorboard: loop, 'nvidia-smi': loop },
  );
  for (const name of ['tensorboard', 'nvidia-smi']) chmodSync(box.path(name), 0o755);

  const { status, stdout, stderr } = await run(box);

  t.is(status, 0, stderr);
  const [killed, ended] = box.events().filter(({ type }) => /^launch\.(killed|ended)$/.test(type));
  t.is(ended.type, 'launch.ended');
  t.deepEqual(
    killed.data.processes.filter((name) => name !== 'sleep'),
    ['nvidia-smi', 'tensorboard'],
  );
  const named = /ended what was left running in the background: nvidia-smi, .*tensorboard/;
  t.regex(stdout + stderr, named);
  t.regex((await box.tritium('logs', 'work', 'train')).stdout, named);
  t.deepEqual(living(box), []);
});

test('an unknown helper that leaves the outputs alone is ended, and the stage succeeds', async (t) => {
  const helper = '(while :; do date >> helper.log; sleep 1; done) &';

  const launch = guard(new Sandbox(t), [...shell('--run', `${helper} echo > model`), '--output', 'model']);

  const record = await launch.record();
  t.like(record, { cause: 'exit', code: 0 });
  t.true(record.killed.includes('sh'));
});

test('a writer that stalls with the output open is given up on, and the stage fails', async (t) => {
  const box = given(t, GATED);
  const id = await started(box);
  await box.killEverything();
  const stalled = shell('--run', '(echo half; while :; do sleep 600; done) > model &');
  // Its clock runs fast, so that its ten minutes take three seconds.
  const under = ['faketime', '-f', '+0 x200'];

  const flags = [...stalled, '--output', 'model', '--heartbeat-bound-ms', 1e9, '--grace-ms', 0];
  const record = await guard(box, flags, { under }).record();

  t.like(record, { code: null, writer_stalled: true });
  box.write(`.tritium/${id}/1/exit.json`, { ...record, ended_mono_ms: systemClock().mono_ms });
  t.regex((await run(box)).stderr, /train left an output open and unfinished .* end its command with `wait`/);
  t.deepEqual(stageStates(box), { train: 'failed' });
});

test('nothing is waited for after a failure', async (t) => {
  const flags = [...shell('--run', 'sleep 600 > model & exit 3'), '--output', 'model'];

  t.like(await guard(new Sandbox(t), flags).record(), { cause: 'exit', code: 3, killed: ['sleep'] });
});
