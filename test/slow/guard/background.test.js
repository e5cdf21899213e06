/** What a stage leaves running in the background: writers are waited for, and helpers are ended and named. */
import { chmodSync } from 'node:fs';
import test from 'ava';
import { systemClock } from '../../../dist/platform/clock.js';
import { guard, shell } from '../../support/guard.js';
import { GATED, given, living, run, stageStates, started } from '../../support/plans.js';
import { Sandbox } from '../../support/sandbox.js';

const FIVE_LINES = ['1', '2', '3', '4', '5'];
const AFTER_COMMAND = 'while test -e /proc/$$; do sleep 0.05; done; sleep 1';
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

test('a writer that fails after the command has exited fails the stage, and is named', async (t) => {
  const writer = `(echo half; ${AFTER_COMMAND}; false; echo whole) > model &`;
  const box = given(t, { stages: { train: { run: writer, outputs: ['model'] } } });

  const { status, stderr } = await run(box);

  t.is(status, 1);
  t.regex(stderr, /train left bash running in the background, which then exited with status 1/);
  t.deepEqual(stageStates(box), { train: 'failed' });
});

/** Gives the exit record of a command that has first written `out/model`. */
function recordOf(t, script, { flags = [], under } = {}) {
  const command = shell('--run', `mkdir out; echo 1 > out/model; ${script}`);
  return guard(new Sandbox(t), [...command, '--output', 'out', ...flags], { under }).record();
}

const python = (...lines) => `python3 -c 'import os, signal, subprocess, sys, time\n${lines.join('\n')}'`;
const READY = 'until test -e ready; do sleep 0.05; done';

const CRASHES = {
  'fails before its rename': [`(${AFTER_COMMAND}; exit 3; mv part out/more) &`, { code: 3 }],
  'is killed': [`(${AFTER_COMMAND}; exec sh -c 'kill -9 $$') >> out/model &`, { code: null, signal: 9 }],
  'has no shell for a parent': [
    python('subprocess.Popen("sleep 2; exit 4", shell=True, stdout=open("out/model", "a"))'),
    { code: 4 },
  ],
};

for (const [how, [script, ending]] of Object.entries(CRASHES)) {
  test(`a writer that ${how} fails the launch with its status`, async (t) => {
    t.like(await recordOf(t, script), { cause: 'exit', crashed: 'sh', ...ending });
  });
}

const HARMLESS = {
  'a process that the script has just killed': 'cat /dev/zero > /dev/null & kill -9 $!',
  'a server that exits 1 when the script kills it': `${python(
    'signal.signal(signal.SIGTERM, lambda *_: (time.sleep(1), sys.exit(1)))',
    'open("ready", "w"); time.sleep(600)',
  )} & ${READY}; kill $!`,
  'a monitor': `printf '#!/bin/sh\\n: > ready; sleep 0.5; exit 9' > gpustat; chmod +x gpustat; ./gpustat & ${READY}`,
  'a worker that loses its parent': `${python(
    'held = open("out/model", "a"); parent = os.getpid()',
    'if os.fork(): sys.exit()',
    'while os.getppid() == parent: time.sleep(0.05)',
    'time.sleep(0.5); sys.exit(1)',
  )} & wait`,
  'a writer to a closed pipe': `(${AFTER_COMMAND}; exec yes) | true &`,
};

for (const [what, script] of Object.entries(HARMLESS)) {
  test(`the bad status of ${what} fails nothing`, async (t) => {
    t.like(await recordOf(t, script), { cause: 'exit', code: 0, crashed: undefined });
  });
}

/** The guard's hour takes 24 seconds. Its command keeps the true clock. */
const FAST = {
  under: ['faketime', '-f', '+0 x150'],
  flags: ['--heartbeat-bound-ms', 1e9, '--grace-ms', 0],
};
/** It holds the file open, so a busy machine's pauses are not taken for the end of its work. */
const appendingTo = (path) => `unset LD_PRELOAD; exec 3>> ${path}; while :; do date >&3; sleep 0.1; done &`;

const LOGGERS = {
  'appends to a log': 'while :; do date >> out/gpu.log; sleep 0.5; done &',
  'holds a log open': 'mkfifo requests; cat 3<> requests <&3 > out/server.log &',
};

for (const [how, script] of Object.entries(LOGGERS)) {
  test(`an unknown helper that ${how} in an output folder is ended, and the stage succeeds`, async (t) => {
    const flags = ['--deadline-ms', systemClock().mono_ms + 16_000, '--grace-ms', 0];

    const record = await recordOf(t, script, { flags });

    t.like(record, { cause: 'exit', code: 0 });
    t.true(record.killed.length > 0);
  });
}

const ENDLESS = {
  'a result': appendingTo('out/model'),
  'a log that is all there is': `rm out/model; ${appendingTo('out/train.log')}`,
};

for (const [what, script] of Object.entries(ENDLESS)) {
  test(`with no deadline, an endless writer of ${what} fails the launch in the end`, async (t) => {
    t.like(await recordOf(t, script, FAST), { cause: 'exit', code: null, writer_endless: true });
  });
}

test('nothing is waited for after a failure', async (t) => {
  const flags = [...shell('--run', 'sleep 600 > model & exit 3'), '--output', 'model'];

  t.like(await guard(new Sandbox(t), flags).record(), { cause: 'exit', code: 3, killed: ['sleep'] });
});
