/** What a stage leaves running in the background: helpers are killed and named, and anything else is waited for or puts the outputs in doubt. */
import { chmodSync, readdirSync } from 'node:fs';
import { setTimeout } from 'node:timers/promises';
import test from 'ava';
import { throughShell } from '../../../dist/plan/shell/shell.js';
import { guard, shell, words } from '../../support/guard.js';
import { given, living, run, say, sha256, stageStates, waitFor } from '../../support/plans.js';
import { Sandbox, until } from '../../support/sandbox.js';

const FIVE_LINES = ['1', '2', '3', '4', '5'];
const AFTER_COMMAND = 'while test -e /proc/$$; do sleep 0.05; done; sleep 1';
const READY = waitFor('ready');
const python = (...lines) =>
  `python3 -c 'import os, signal, socket, subprocess, sys, time\n${lines.join('\n')}'`;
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

/** Its first launch appends a line, closes the file and idles, so that nothing shows it to be a writer. */
const IDLE_WRITER = `test -e ready && { echo whole > model; exit; }
${python('open("model", "a").write("half\\n")', 'open("ready", "w"); time.sleep(600)')} & ${READY}`;
const KILLED = /exited 0, but python3 was still running in the background and had to be killed/;

test('an idle writer that outlasts the budget leaves its output in doubt, which the user can accept', async (t) => {
  const train = { run: IDLE_WRITER, outputs: ['model'], retries: 2 };
  const box = given(t, { budget: { wall: '8s', grace: '2s' }, stages: { train } });

  const { status, stderr } = await run(box);

  t.is(status, 6);
  t.regex(stderr, KILLED);
  t.regex(stderr, /--keep train.*tritium discard.*`wait`.*`kill \$!`/);
  t.is((await run(box)).status, 6);
  t.deepEqual([box.lines('model'), box.events('launch.started').length], [['half'], 1]);
  t.regex((await box.tritium('status', '.')).stdout.replace(/\s+/g, ' '), KILLED);
  t.regex((await box.tritium('verify')).stdout, /Not established:[^]*python3 was still .* in doubt/);
  t.regex((await box.tritium('audit', 'why', 'model')).stdout, /unsealed output[^]*in doubt: .*python3 was/);

  t.like(await box.json('amend', '.', '--keep', 'train', '--reason', 'half will do'), { kept: ['train'] });
  t.like(await run(box), { status: 0 });
  t.deepEqual(box.lines('model'), ['half']);
  t.regex((await box.tritium('verify')).stdout, /python3 was still .* accepted \("half will do"\)/);
  t.regex((await box.tritium('audit', 'why', 'model')).stdout, /accepted by an amendment: .*python3 was/);
});

test('a pause during the wait leaves the output in doubt, and a discard keeps the checkpoints', async (t) => {
  const files = [{ path: 'ck/1', digest: sha256('1\n') }];
  const save = `mkdir -p ck; echo 1 > ck/1; ${say({ type: 'checkpoint', step: 1, files })}`;
  const train = {
    run: `test -e ready || { ${save}; }\n${IDLE_WRITER}`,
    check: 'true',
    outputs: ['model'],
    keep: ['ck'],
  };
  const box = given(t, { stages: { train } });
  const { id } = await box.json('run', 'plan.yaml', '--detach');
  await until(() => box.exists('ready') && box.read(`.tritium/${id}/1/output.log`).includes('has exited'));
  await setTimeout(1000);

  await box.tritium('pause', '.');

  t.regex(box.status().stages[0].doubt.reason, /^python3 was .* before the stage's `check` could run$/);
  t.deepEqual(box.lines('model'), ['half']);
  await box.json('discard', '.');
  t.like(box.status().stages[0], { checkpoints: [1], doubt: undefined });
  const recovered = readdirSync(box.path('recovery'), { recursive: true }).filter((path) =>
    path.endsWith('/model'),
  );
  t.deepEqual(
    recovered.map((path) => box.lines(`recovery/${path}`)),
    [['half']],
  );
  t.like(await run(box), { status: 0 });
  t.deepEqual(box.lines('model'), ['whole']);
  t.like(await box.json('verify'), { ok: true, runs: [{ in_doubt: [], kept: [] }] });
});

test('an endless loop that appends to a file in the output folder is killed, and the stage seals', async (t) => {
  const script = 'mkdir out; while true; do echo >> out/gpu.csv; sleep 5; done & echo > out/model';
  const box = given(t, { budget: '40s', stages: { train: { run: script, outputs: ['out'] } } });

  t.like(await run(box), { status: 0 });
  t.deepEqual(box.events('launch.killed')[0].data.processes, ['monitor-loop', 'sleep']);
});

test('an endless loop that copies to an output gets one more iteration after the work has ended', async (t) => {
  const copying = `touch scratch; while true; do cp scratch model; sleep 3; done & ${waitFor('model')}`;
  const box = given(t, { stages: { train: { run: `${copying}; seq 5 > scratch`, outputs: ['model'] } } });

  t.like(await run(box), { status: 0 });
  t.deepEqual(box.lines('model'), FIVE_LINES);
});

test("a `sleep` in a script that an endless loop calls does not end the loop's last iteration", async (t) => {
  const sync = `cp scratch model; test -e slept || { touch slept; ${waitFor('done')}; sleep 2; }`;
  const copying = `touch scratch; while true; do sh sync.sh; sleep 2; done & ${waitFor('slept')}`;
  const train = { run: `${copying}; seq 5 > scratch; touch done`, outputs: ['model'] };
  const box = given(t, { stages: { train } }, { 'sync.sh': sync });

  t.like(await run(box), { status: 0 });
  t.deepEqual(box.lines('model'), FIVE_LINES);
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

test('a writer that fails after the command has exited fails the stage, and is named', async (t) => {
  const writer = `(echo half; ${AFTER_COMMAND}; false; echo whole) > model &`;
  const box = given(t, { stages: { train: { run: writer, outputs: ['model'] } } });

  const { status, stderr } = await run(box);

  t.is(status, 1);
  t.regex(stderr, /train left bash running in the background, which then exited with status 1/);
  t.deepEqual(stageStates(box), { train: 'failed' });
});

/** Gives the exit record of a command that has first written `out/model`. `waiting` appears once the guard waits. */
function recordOf(t, script) {
  const box = new Sandbox(t);
  const launch = guard(box, [
    ...shell('--run', `mkdir out; echo 1 > out/model; ${script}`),
    '--output',
    'out',
  ]);
  launch.child.stderr.on(
    'data',
    () => launch.output.stderr.includes('has exited') && box.write('waiting', ''),
  );
  return launch.record();
}

const CRASHES = {
  'fails before its rename': [`(${AFTER_COMMAND}; exit 3; mv part out/more) &`, { code: 3 }],
  'is killed': [`(${AFTER_COMMAND}; exec sh -c 'kill -9 $$') >> out/model &`, { code: null, signal: 9 }],
  'has no shell for a parent': [
    python(`subprocess.Popen("${waitFor('waiting')}; exit 4", shell=True, stdout=open("out/model", "a"))`),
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
    'signal.signal(signal.SIGTERM, lambda *_: (time.sleep(1), os._exit(1)))',
    'open("ready", "w")',
    'for _ in range(600): time.sleep(0.1)',
    'os.abort()',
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
    t.like(await recordOf(t, script), {
      cause: 'exit',
      code: 0,
      crashed: undefined,
      crashed_early: undefined,
    });
  });
}

test('a job that outlives its shell and fails while the command runs leaves the output in doubt', async (t) => {
  const job = `sh -c '(echo half; ${waitFor('go')}; exit 3) > model & echo $! > pid'; touch go`;
  const script = `${job}; while test -e /proc/$(cat pid); do sleep 0.05; done`;
  const box = given(t, { stages: { train: { run: script, outputs: ['model'] } } });

  const { status, stderr } = await run(box);

  t.is(status, 6);
  t.regex(stderr, /train exited 0, but sh had failed in the background/);
});

const GONE = 'while test -e /proc/$!; do sleep 0.05; done';
const EXITS_1_IF_KILLED = `${python(
  'signal.signal(signal.SIGTERM, lambda *_: os._exit(1))',
  'open("ready", "w"); time.sleep(600)',
)}`;

/** Gives the exit record of a command in the default shell, which may call `./called`. */
function recordOfCall(t, command, interpreter, script) {
  const box = new Sandbox(t);
  box.write('called', `#!/usr/bin/env ${interpreter}\nset -e\n${script}\n`);
  box.write('gpustat', '#!/bin/sh\nexit 9\n');
  for (const name of ['called', 'gpustat']) chmodSync(box.path(name), 0o755);
  const argv = throughShell({ shell: 'strict' }, `echo > model; ${command}`, () => 'bash');
  return guard(box, [...words('--run', argv), '--output', 'model']).record();
}

for (const interpreter of ['bash', 'sh']) {
  test(`a job whose failure a ${interpreter} script swallows leaves the output in doubt`, async (t) => {
    for (const [command, script, name] of [
      ['./called', 'ls missing & true & wait', 'ls'],
      [`timeout 1h ${interpreter} called & wait`, `timeout 1h false & ${GONE}`, 'timeout'],
      ['./called', 'sleep 600 & kill $!; (false; true) & wait', interpreter],
      ['./called', 'mistyped-program & wait', interpreter],
    ])
      t.like(await recordOfCall(t, command, interpreter, script), { code: 0, crashed_early: name }, script);
  });

  test(`monitors, killed jobs and foreground failures in a ${interpreter} script leave no doubt`, async (t) => {
    const script = [
      'PATH=. nvidia-smi -l & nohup ./gpustat & wait',
      `${EXITS_1_IF_KILLED} & ${READY}; kill $!; wait; rm ready`,
      `(${EXITS_1_IF_KILLED}; true) & ${READY}; pkill -P $!; wait`,
      'false || (false) || sh -c false || echo "$(false)" | grep x || true',
      '( (false) || false || true ) & wait; (trap "" INT; false) || true',
      // Ordinary programs, and the script itself, have neither the library nor its pipe.
      'test -z "$LD_PRELOAD$(printenv LD_PRELOAD; ls /proc/self/fd | grep 247)"',
    ].join('\n');

    for (const command of ['./called', './called & wait', '(exit 3) & wait $! || true'])
      t.like(await recordOfCall(t, command, interpreter, script), { code: 0, crashed_early: undefined });
  });
}

test('a `kill` excuses only the job that it names', async (t) => {
  const failing = `(${AFTER_COMMAND}; exit 3) & sleep 600 & kill $!`;
  const handling = `(trap 'exit 0' TERM; ${AFTER_COMMAND}; exit 3) &`;

  for (const script of [failing, handling])
    t.like(await recordOf(t, script), { code: 0, crashed_early: 'sh' }, script);
});

/** Runs a script in the default shell, under a guard whose clock is `speed` times as fast as the script's. */
function hurried(t, script, speed) {
  const command = throughShell({ shell: 'strict' }, `mkdir out; echo 1 > out/model; ${script}`, () => 'bash');
  const runFlags = words('--run', ['env', '-u', 'LD_PRELOAD', ...command]);
  const flags = [...runFlags, '--output', 'out', '--heartbeat-bound-ms', 1e9, '--grace-ms', 0];
  return guard(new Sandbox(t), flags, { under: ['faketime', '-f', `+0 x${speed}`] }).record();
}

const listener = (...lines) =>
  python('s = socket.create_server(("127.0.0.1", 0))', ...lines, 'open("ready", "w"); time.sleep(600)');
const server = (...lines) => listener('open("/proc/self/comm", "w").write("redis-server")', ...lines);

const HELPERS = {
  'a bare sleep': 'sleep 600 &',
  'a server that logs into the output folder': `${server()} > out/server.log & ${READY}`,
  'a server behind `cd` and a pipe': `cd . && ${server()} | tee out/server.log & ${READY}`,
  "git's credential cache": `echo url=https://a:b@example.invalid | git credential-cache --socket "$PWD/s/socket" store`,
  'an endless loop behind a pipe': 'while true; do date; sleep 600; done | tee out/gpu.csv &',
};

for (const [what, script] of Object.entries(HELPERS)) {
  test(`${what} is killed as a helper`, async (t) => {
    const record = await hurried(t, script, 20);

    t.like(record, { cause: 'exit', code: 0, unfinished: undefined });
    t.true(record.killed.length > 0);
  });
}

test('a server that has long been detached, and that the last line kills, fails nothing', async (t) => {
  const stopping = 'signal.signal(signal.SIGTERM, lambda *_: (time.sleep(0.2), os._exit(143)))';
  // The short orphan wakes the guard, which then sees the server early.
  const script = `(${server(stopping, 'open("pid", "w").write(str(os.getpid()))')} &); ${READY}; (sleep 0.1 &); sleep 2; kill $(cat pid)`;

  t.like(await hurried(t, script, 20), { cause: 'exit', code: 0, crashed: undefined });
});

const NOT_HELPERS = {
  'an idle program': [`${python('open("ready", "w"); time.sleep(600)')} & ${READY}`, ['python3']],
  'a shell that sleeps before it writes': ['(sleep 600; echo 2 >> out/model) &', ['bash']],
  'a loop that can end': ['while true; do test -e stop && break; sleep 600; done &', ['bash']],
  'an endless loop that is never between turns': [
    `while true; do ${python('open("ready", "w"); time.sleep(600)')}; done & ${READY}`,
    ['endless-loop', 'python3'],
  ],
  'a server that has an output open': [
    `${server('f = open("out/model", "a")')} & ${READY}`,
    ['redis-server'],
  ],
  'an unknown program that listens, and has yet to write': [`${listener()} & ${READY}`, ['python3']],
  'an srun that listens for its tasks': [
    `${listener('open("/proc/self/comm", "w").write("srun")')} & ${READY}`,
    ['srun'],
  ],
  'a program that never stops writing': [
    `${python('open("ready", "w")', 'while True: open("out/model", "a").write("1"); time.sleep(0.05)')} & ${READY}`,
    ['python3'],
  ],
};

for (const [what, [script, unfinished]] of Object.entries(NOT_HELPERS)) {
  test(`${what} is killed in the end, and puts the outputs in doubt`, async (t) => {
    t.like(await hurried(t, script, 500), { cause: 'exit', code: 0, unfinished });
  });
}

test('a server that was seen changing an output is no helper', async (t) => {
  const writes = [
    'open("ready", "w")',
    'for _ in range(20): open("out/model", "a").write("1"); time.sleep(0.1)',
  ];

  t.like(await hurried(t, `${server(...writes)} & ${READY}`, 100), { code: 0, unfinished: ['redis-server'] });
});

test('nothing is waited for after a failure', async (t) => {
  const flags = [...shell('--run', 'sleep 600 > model & exit 3'), '--output', 'model'];

  t.like(await guard(new Sandbox(t), flags).record(), { cause: 'exit', code: 3, killed: ['sleep'] });
});
