/** The guard alone: what it measures, and how it holds `stall` and `memory`. */
import test from 'ava';
import { systemClock } from '../../../../dist/platform/clock.js';
import { guard, shell, words } from '../../../support/guard.js';
import { waitFor } from '../../../support/plans.js';
import { isAlive, Sandbox, until } from '../../../support/sandbox.js';
import { FIND_SAMPLER, GIB, HOLD, MIB, mockNvml, samplerOf } from './support.js';

const STALL_MS = 2000;
const STALL = ['--stall-ms', STALL_MS, '--watch-stream', 'log', '--watch-path', 'out'];

const samples = (box) => box.lines('launch/usage.jsonl').map((line) => JSON.parse(line));
const holding = (how, limitMib) => [
  ...words('--run', ['python3', HOLD, how]),
  '--memory-bytes',
  limitMib * MIB,
];

const SIGNS_OF_LIFE = {
  'its log': 'echo >> log',
  'an event file in a new folder': 'mkdir -p out/tb; echo >> out/tb/events.out.tfevents.1',
};

for (const [sign, write] of Object.entries(SIGNS_OF_LIFE)) {
  test(`a launch lives while it writes to ${sign}, and stalls after that though wandb goes on`, async (t) => {
    const box = new Sandbox(t);
    box.write('log', '');
    const work = `for step in $(seq 25); do ${write}; sleep 0.2; done; ${write}; touch worked`;
    const hang = `trap 'exit 0' TERM; mkdir -p out/wandb; while :; do echo >> out/wandb/run; sleep 0.2; done`;

    const record = await guard(box, [
      ...shell('--run', `${work}; ${hang}`),
      ...STALL,
      '--grace-ms',
      9000,
    ]).record();

    t.like(record, { cause: 'stall', code: 0 });
    t.true(box.exists('worked'));
    t.deepEqual(box.processes(), []);
  });
}

test('a finished command does not stall while its background process works, and a silent check does', async (t) => {
  const box = new Sandbox(t);
  const run = shell('--run', '(sleep 4; echo > model) & exit 0');
  const check = shell('--check', 'sleep 0.3; touch checking; sleep 600');

  const record = await guard(box, [...run, ...check, '--output', 'model', ...STALL]).record();

  t.like(record, { cause: 'stall', phase: 'check' });
  t.true(box.exists('model') && box.exists('checking'));
});

test('time in which a launch is suspended as a whole is no stall', async (t) => {
  const box = new Sandbox(t);
  box.write('log', '');
  const script = 'touch up; until [ -e go ]; do echo >> log; sleep 0.1; done';
  const { record } = guard(box, [...shell('--run', script), ...STALL]);
  await until(() => box.exists('up') && samplerOf(box));
  const frozen = box.processes().filter(({ command }) => !command.startsWith('sleep'));
  const [watchers, stage] = [false, true].map((is) =>
    frozen.filter(({ command }) => command.startsWith('/bin/sh') === is),
  );
  const send = (processes, name) => processes.forEach(({ pid }) => isAlive(pid) && process.kill(pid, name));
  const pass = (ms, from = Date.now()) => until(() => Date.now() > from + ms);

  send(stage, 'SIGSTOP');
  await pass(STALL_MS / 8);
  send(watchers, 'SIGSTOP');
  await pass(2 * STALL_MS);
  send(watchers, 'SIGCONT');
  await pass(STALL_MS / 8);
  box.write('go', '');
  send(stage, 'SIGCONT');

  t.like(await record(), { cause: 'exit', code: 0 });
});

test('pages that forks share count once and mapped files not at all, and CPU time is what the program saw', async (t) => {
  const box = new Sandbox(t);
  const { record } = guard(box, holding('shared', 120));
  await until(() => box.exists('up') || box.exists('launch/exit.json'));
  const earlier = samples(box).length;
  const sample = await until(() => samples(box)[earlier + 1] ?? box.exists('launch/exit.json'));
  box.write('go', '');

  const { cause, code, usage } = await record();

  t.deepEqual([cause, code], ['exit', 0]);
  for (const bytes of [sample.memory_bytes, usage.peak_memory_bytes])
    t.true(bytes > 60 * MIB && bytes < 90 * MIB, `${bytes / MIB} MiB`);
  const ownMs = 1000 * Number(box.read('cpu'));
  t.true(
    sample.cpu_ms >= 450 && usage.cpu_ms >= ownMs && usage.cpu_ms < ownMs + 400,
    `${usage.cpu_ms}, ${ownMs}`,
  );
});

test("a child that is slow to exec does not count its parent's memory again", async (t) => {
  const box = new Sandbox(t);
  const script = `mkfifo fifo; python3 ${HOLD} spawning & until [ -n "$(cat /proc/$!/task/$!/children)" ]; do sleep 0.1; done
    sleep 1.5; : > fifo; wait $!`;

  const { record } = guard(box, [...shell('--run', script), '--memory-bytes', 100 * MIB]);

  t.like(await record(), { cause: 'exit', code: 0 });
});

test('workers that are over the limit only together are stopped, with time to save', async (t) => {
  const box = new Sandbox(t);

  const { cause, usage } = await guard(box, [...holding('private', 120), '--grace-ms', 600_000]).record();

  t.is(cause, 'memory');
  t.true(usage.peak_memory_bytes > 120 * MIB && box.exists('saved'));
});

test('a launch that is far over its limit gets no grace, even after its sampler was killed', async (t) => {
  const box = new Sandbox(t);
  const script = `${waitFor('leak')}; exec python3 ${HOLD} leak`;
  const { record } = guard(box, [
    ...shell('--run', script),
    '--memory-bytes',
    100 * MIB,
    '--grace-ms',
    600_000,
  ]);
  const { pid } = await until(() => samplerOf(box));
  await box.kill((each) => each.pid === pid);

  box.write('leak', '');

  t.like(await record(), { cause: 'memory', signal: 9 });
});

test('a suspended guard is resumed for its deadline, with no daemon', async (t) => {
  const box = new Sandbox(t);
  const script = `${FIND_SAMPLER}; kill -STOP $PPID && touch suspended; sleep 600`;

  const { record } = guard(box, [...shell('--run', script), '--deadline-ms', systemClock().mono_ms + 8000]);

  t.like(await record(), { cause: 'deadline' });
  t.true(box.exists('suspended'));
});

test("GPU figures are those of the launch's own processes, or in a container of its visible devices", async (t) => {
  const library = await mockNvml(new Sandbox(t));
  const sampled = async (script, devices, under) => {
    const box = new Sandbox(t);
    const env = { ...library, CUDA_VISIBLE_DEVICES: devices };
    const { record } = guard(box, shell('--run', `${script}; ${waitFor('go')}`), { env, under });
    const { gpu_percent, gpu_memory_bytes } = await until(() => samples(box)[2]);
    box.write('go', '');
    const { peak_gpu_memory_bytes } = (await record()).usage;
    return [gpu_percent, gpu_memory_bytes, peak_gpu_memory_bytes, box.exists('nvml-started')];
  };

  const [own, contained, hidden, hung] = await Promise.all([
    sampled('echo $$ > gpu-user', '0,1,2'),
    sampled('true', '0,GPU-2000', ['unshare', '-Urpf', '--mount-proc']),
    sampled('echo $$ > gpu-user', ''),
    sampled('touch nvml-hangs', '0'),
  ]);

  t.deepEqual(own, [80, 6 * GIB, 6 * GIB, true]);
  t.deepEqual(contained, [50, 21 * GIB, 21 * GIB, true]);
  t.deepEqual(hidden, [undefined, undefined, undefined, false]);
  t.deepEqual(hung, [undefined, undefined, undefined, true]);
});
