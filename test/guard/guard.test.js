import { chmodSync, closeSync } from 'node:fs';
import test from 'ava';
import { systemClock } from '../../dist/platform/clock.js';
import { isLocked, tryLock } from '../../dist/platform/files/locks.js';
import { guard, shell, words } from '../support/guard.js';
import { waitFor } from '../support/plans.js';
import { Sandbox, until } from '../support/sandbox.js';

const STUBBORN = `trap '' TERM; setsid sh -c "setsid sleep 600 & sleep 600" & touch up; sleep 600`;

const ENDINGS = {
  'a success': [shell('--run', 'true'), { version: 1, cause: 'exit', phase: 'run', code: 0, signal: null }],
  'an exit status': [shell('--run', 'exit 42'), { cause: 'exit', code: 42 }],
  'a signal': [shell('--run', 'kill -USR1 $$'), { cause: 'exit', code: null, signal: 10 }],
  "a script's `kill 0`": [shell('--run', 'kill 0'), { cause: 'exit', signal: 15 }],
  'a command that signals its guard, as no shutdown': [
    shell('--run', 'kill $PPID; sleep 600'),
    { cause: 'lost' },
  ],
  'a missing program': [words('--run', ['./absent']), { code: 127 }],
  'a program that may not be run': [words('--run', ['./launch/lock']), { code: 126 }],
  'a failed check': [[...shell('--run', 'true'), ...shell('--check', 'exit 3')], { phase: 'check', code: 3 }],
  'a failure, which skips the check': [
    [...shell('--run', 'exit 1'), ...shell('--check', 'true')],
    { phase: 'run', code: 1 },
  ],
  'a deadline that passed before the start': [
    [...shell('--run', 'true'), '--deadline-ms', 1],
    { cause: 'deadline', code: null, signal: null },
  ],
};

for (const [ending, [flags, expected]] of Object.entries(ENDINGS)) {
  test(`it records ${ending}`, async (t) => {
    t.like(await guard(new Sandbox(t), flags).record(), expected);
  });
}

test('at the deadline it sends SIGTERM, and SIGKILL after the grace, to a tree of several sessions', async (t) => {
  const box = new Sandbox(t);
  const deadline = systemClock().mono_ms + 3000;

  const record = await guard(box, [
    ...shell('--run', STUBBORN),
    ...['--deadline-ms', deadline, '--grace-ms', 1000],
  ]).record();

  t.like(record, { cause: 'deadline', signal: 9 });
  t.true(record.ended_mono_ms >= deadline - 100, 'the tree had its grace');
  t.deepEqual(box.processes(), []);
});

test('the check shares the deadline', async (t) => {
  const flags = [...shell('--run', 'true'), ...shell('--check', 'sleep 600')];

  const { record } = guard(new Sandbox(t), [...flags, '--deadline-ms', systemClock().mono_ms + 3000]);

  t.like(await record(), { cause: 'deadline', phase: 'check' });
});

test('a stop lets even a suspended command save, and is not mistaken for its success', async (t) => {
  const box = new Sandbox(t);
  const polite = `trap 'touch saved; exit 0' TERM; touch up; kill -STOP $$; sleep 600 & wait`;
  const { record } = guard(box, [...shell('--run', polite), '--grace-ms', 60_000]);
  await until(() => box.exists('up') && box.processes().some(({ state }) => state === 'T'));

  process.kill(JSON.parse(box.read('launch/start.json')).pid, 'SIGTERM');

  t.like(await record(), { cause: 'stopped', code: 0 });
  t.true(box.exists('saved'));
});

test('what a successful command leaves behind is ended before the record', async (t) => {
  const box = new Sandbox(t);

  const { record } = guard(box, [...shell('--run', `(${STUBBORN}) & ${waitFor('up')}`), '--grace-ms', 50]);

  t.like(await record(), { cause: 'exit', code: 0 });
  t.deepEqual(box.processes(), []);
});

test("it holds the launch's lock, which the command's children do not inherit", async (t) => {
  const box = new Sandbox(t);
  guard(box, shell('--run', STUBBORN));
  await until(() => box.exists('up'));
  t.true(isLocked(box.path('launch/lock')));

  await box.killGuards();

  t.false(isLocked(box.path('launch/lock')));
  t.true(box.processes().length > 0, 'so a free lock does not prove that nothing lives');
  t.false(box.exists('launch/exit.json'));
});

test('a service ends when the last holder of its need lock lets go', async (t) => {
  const box = new Sandbox(t);
  const need = tryLock(box.path('need'), 'shared');
  const { record } = guard(box, [...shell('--run', 'touch up; sleep 600'), '--while-locked', 'need']);
  await until(() => box.exists('up'));

  closeSync(need);

  t.like(await record(), { cause: 'unneeded' });
});

test('SIGURG stops a stage, but leaves a service up for the grace of its stages', async (t) => {
  const [stageBox, serviceBox] = [new Sandbox(t), new Sandbox(t)];
  const need = tryLock(serviceBox.path('need'), 'shared');
  const flags = shell('--run', 'touch up; sleep 600');
  const [stage, service] = [guard(stageBox, flags), guard(serviceBox, [...flags, '--while-locked', 'need'])];
  await until(() => stageBox.exists('up') && serviceBox.exists('up'));

  service.signal('SIGURG');
  stage.signal('SIGURG');

  t.like(await stage.record(), { cause: 'stopped' });
  closeSync(need);
  t.like(await service.record(), { cause: 'unneeded' });
});

test('one launch is never run twice', async (t) => {
  const box = new Sandbox(t);
  const flags = shell('--run', 'echo >> starts');
  await guard(box, flags).done;

  t.is((await guard(box, flags).done).status, 1);
  t.is(box.lines('starts').length, 1);
});

const JOB = ['--job', 7, '--allowance-ms', 600_000];

test("a job's guard ends by the fence, less the reserve, though its allowance is longer", async (t) => {
  const box = new Sandbox(t);
  const fence = Date.now() + 60_500;
  const flags = [...JOB, '--fence', box.write('fence', `${fence}\n`), '--reserve-ms', 60_000];

  const record = await guard(box, [...shell('--run', 'sleep 600'), ...flags]).record();

  const { wall, allowance_ms, job } = JSON.parse(box.read('launch/start.json'));
  t.deepEqual([record.cause, job, allowance_ms], ['deadline', '7', Math.max(0, fence - 60_000 - wall)]);
});

test("a job's guard runs nothing once the start record is taken", async (t) => {
  const box = new Sandbox(t);
  box.write('launch/start.json', { version: 1, withdrawn: true });

  const { status, stderr } = await guard(box, [...shell('--run', 'touch ran'), ...JOB]).done;

  t.deepEqual([status, box.exists('ran'), box.exists('launch/exit.json')], [1, false, false]);
  t.regex(stderr, /job 7 runs nothing/);
});

const SQUEUE_ANSWERS = {
  'echo N/A': { cause: 'exit', preemption_unknown: undefined },
  'echo 2027-01-01T10:00:00': { cause: 'stopped', code: 0 },
  'echo "Socket timed out" >&2; exit 1': { cause: 'exit', preemption_unknown: true },
};

for (const [answer, expected] of Object.entries(SQUEUE_ANSWERS)) {
  test(`a job's guard asks whether it is preempted, and squeue does: ${answer}`, async (t) => {
    const box = new Sandbox(t);
    chmodSync(box.write('bin/squeue', `#!/bin/sh\necho "$*$SQUEUE_STATES" > asked\n${answer}\n`), 0o755);
    const env = { PATH: `${box.path('bin')}:${process.env.PATH}`, SQUEUE_STATES: 'PENDING' };

    t.like(await guard(box, [...shell('--run', 'true'), ...JOB], { env }).record(), expected);

    t.is(box.read('asked'), '--noheader --jobs=7 --Format=PreemptTime\n');
  });
}
