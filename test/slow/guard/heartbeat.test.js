/** The heartbeat's promise: nothing of a launch lives past the last synced record and its bound. */
import test from 'ava';
import { systemClock } from '../../../dist/platform/clock.js';
import { guard, shell } from '../../support/guard.js';
import { waitFor } from '../../support/plans.js';
import { isAlive, Sandbox, until } from '../../support/sandbox.js';

const BOUND_MS = 4000;
const BOUND = ['--heartbeat-bound-ms', BOUND_MS];
const lastBeatMs = (box) => JSON.parse(box.read('launch/heartbeat.json')).mono_ms;
const writerOf = (box) => box.processes().find(({ command }) => command.trim() === 'heartbeat');

async function running(t, command = `touch up; ${waitFor('go')}`) {
  const box = new Sandbox(t);
  const launch = guard(box, [...shell('--run', command), ...BOUND], { env: { TRITIUM_LAUNCH: box.root } });
  await until(() => box.exists('up') && writerOf(box));
  return { box, launch };
}

function beatsAfter(box, ms = 0) {
  const fromMs = systemClock().mono_ms + ms;
  return until(() => lastBeatMs(box) > fromMs);
}

for (const [how, fault] of Object.entries({ fails: 'error=EIO', hangs: 'delay_enter=22s' })) {
  test(`when the heartbeat's sync ${how}, a stubborn launch ends within the bound, whatever its grace`, async (t) => {
    const box = new Sandbox(t);
    const stubborn = `trap 'echo >> asked' TERM; while :; do sleep 600; done`;
    const under = ['strace', '-f', '--seccomp-bpf', '-qq', '-o', 'trace', '-e', 'trace=fdatasync'];
    const beatMs = systemClock().mono_ms + 3000;
    const flags = ['--last-heartbeat-ms', beatMs, '--heartbeat-bound-ms', 12_000, '--grace-ms', 3_600_000];

    const launch = guard(box, [...shell('--run', stubborn), ...flags], {
      under: [...under, '-e', `inject=fdatasync:${fault}`],
    });

    const record = await launch.record();
    t.like(record, { cause: 'lost', signal: 9 });
    // The slack is for an overloaded machine. A sync that held up the guard would take 22 s.
    t.true(record.ended_mono_ms - beatMs < 12_000 + 5000, `it lived ${record.ended_mono_ms - beatMs} ms`);
    t.is(box.lines('asked').length, 1);
    t.regex(launch.output.stderr, /the heartbeat could not be written/);
  });
}

test('the heartbeat goes on for as long as processes outlive their killed guard', async (t) => {
  const { box } = await running(t, `(touch up; ${waitFor('go')}) & wait`);

  await box.killGuards();

  await beatsAfter(box, 1500);
  box.write('go', '');
  await until(() => box.processes().length === 0);
  t.false(box.exists('launch/exit.json'));
});

test('the heartbeat goes on while the guard is frozen, and the launch is not stopped for that', async (t) => {
  const { box, launch } = await running(t);

  launch.signal('SIGSTOP');
  await beatsAfter(box, BOUND_MS);
  launch.signal('SIGCONT');

  box.write('go', '');
  t.like(await launch.record(), { cause: 'exit', code: 0 });
});

test('a launch that was suspended whole for longer than the bound carries on', async (t) => {
  const { box, launch } = await running(t);
  const pids = [launch.child.pid, writerOf(box).pid];

  for (const pid of pids) process.kill(pid, 'SIGSTOP');
  await until(() => systemClock().mono_ms > lastBeatMs(box) + BOUND_MS);
  for (const pid of pids) process.kill(pid, 'SIGCONT');

  await beatsAfter(box);
  box.write('go', '');
  t.like(await launch.record(), { cause: 'exit', code: 0 });
});

test('a writer that is killed is replaced', async (t) => {
  const { box, launch } = await running(t);
  const { pid } = writerOf(box);

  process.kill(pid, 'SIGKILL');
  await until(() => !isAlive(pid));

  await beatsAfter(box);
  box.write('go', '');
  t.like(await launch.record(), { cause: 'exit', code: 0 });
});
