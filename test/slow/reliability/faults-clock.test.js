/** Clocks that jump, by faketime, and reboots, by a daemon that reads another boot id. */
import { execFileSync } from 'node:child_process';
import { rmSync } from 'node:fs';
import test from 'ava';
import { systemClock } from '../../../dist/platform/clock.js';
import { GATED, given, run, started } from '../../support/plans.js';
import { until } from '../../support/sandbox.js';

const LIBRARY = execFileSync('faketime', ['-m', 'now', 'printenv', 'LD_PRELOAD'], {
  encoding: 'utf8',
}).trim();
const ANOTHER_BOOT = `
  const fs = require('node:fs');
  const read = fs.readFileSync;
  fs.readFileSync = (path, ...rest) => (path === '/proc/sys/kernel/random/boot_id' ? 'another' : read(path, ...rest));
  require('node:module').syncBuiltinESMExports();`;

/** The environment of a program whose wall clock is off by what `../clock` says at each moment. */
function clockAt(box, offset, { rebooted = false } = {}) {
  return {
    LD_PRELOAD: LIBRARY,
    FAKETIME_TIMESTAMP_FILE: box.write('../clock', offset),
    FAKETIME_NO_CACHE: '1',
    FAKETIME_DONT_FAKE_MONOTONIC: '1',
    NO_FAKE_STAT: '1',
    NODE_OPTIONS: rebooted ? `--require ${box.write('../boot.cjs', ANOTHER_BOOT)}` : '',
  };
}

const daemonAt = (box, offset, options) => box.daemon({ env: clockAt(box, offset, options) });

/** Without a `heartbeat`, the launch is as an older guard would leave it. */
async function givenPowerCut(t, budget, { heartbeat = true } = {}) {
  const box = given(t, { ...GATED, budget });
  const id = await started(box);
  await box.killEverything();
  if (!heartbeat) rmSync(box.path(`.tritium/${id}/1/heartbeat.json`));
  box.write('go', '');
  return box;
}

for (const jump of ['-1d', '+1d']) {
  test.serial(`a clock that jumps ${jump} during a stage changes no spend`, async (t) => {
    const box = given(t, { ...GATED, budget: '1h' });
    await daemonAt(box, '+0');
    await started(box);

    box.write('../clock', jump);
    box.write('go', '');

    const { budget } = await box.json('run', 'plan.yaml');
    const [[start], [end]] = [box.events('launch.started'), box.events('launch.ended')];
    t.true(Math.abs(end.at - start.at) > 80_000_000, 'the daemon saw the jump');
    t.is(Math.round(budget.spent_seconds * 1000), end.data.duration_ms);
  });
}

const livedMs = (box) => systemClock().mono_ms - box.events('launch.started')[0].data.clock.mono_ms;

test.serial('ten hours of downtime cost less than a minute, whatever the grace', async (t) => {
  const box = await givenPowerCut(t, { wall: '8h', grace: '10m' });
  const truthMs = livedMs(box);
  await daemonAt(box, '+10h', { rebooted: true });

  t.like(await run(box), { status: 0 });

  const { cause, duration_ms } = box.events('launch.ended')[0].data;
  t.is(cause, 'lost');
  t.true(duration_ms >= truthMs && duration_ms < truthMs + 60_000, `${duration_ms} ms for ${truthMs}`);
  t.like(await box.json('verify'), { ok: true });
});

test.serial('a ledger that is lost in the power cut is not charged the downtime either', async (t) => {
  const box = await givenPowerCut(t, '8h');
  const truthMs = livedMs(box);
  for (const suffix of ['', '-wal', '-shm']) rmSync(`${box.home}/ledger.db${suffix}`, { force: true });

  const env = clockAt(box, '+10h', { rebooted: true });
  const { stdout, stderr } = await box.start(['recover', '.', '--reason', 'lost', '--json'], { env }).done;

  const spentMs = JSON.parse(stdout).runs[0].spent_seconds * 1000;
  t.true(spentMs >= truthMs && spentMs < truthMs + 60_000, `${spentMs} ms for ${truthMs}: ${stderr}`);
});

test.serial('after a reboot, an unclosed launch with no heartbeat is charged its downtime', async (t) => {
  const box = await givenPowerCut(t, '1h', { heartbeat: false });
  await daemonAt(box, '+20m', { rebooted: true });

  const { budget } = await box.json('run', 'plan.yaml');

  t.true(budget.spent_seconds >= 1200 && budget.spent_seconds < 1400, `${budget.spent_seconds} s`);
});

test.serial('with no heartbeat, downtime can spend the whole budget, and no more', async (t) => {
  const box = await givenPowerCut(t, '1h', { heartbeat: false });
  await daemonAt(box, '+1d', { rebooted: true });

  t.is((await run(box)).status, 4);

  t.is(box.status().budget.spent_seconds, 3600);
  t.is(box.lines('starts').length, 1);
});

test.serial(
  'after a reboot, a backwards clock is exit 6 and changes nothing until it is corrected',
  async (t) => {
    const box = await givenPowerCut(t, '1h');
    const before = box.events().length;
    await daemonAt(box, '-1h', { rebooted: true });

    const { status, stderr } = await run(box);

    t.is(status, 6);
    t.regex(stderr, /the clock went backwards/);
    t.is(box.events().length, before);
    box.write('../clock', '+0');
    t.is((await run(box)).status, 0);
  },
);

test.serial('a deadline ends a paused run, and setting the clock back does not revive it', async (t) => {
  const deadline = new Date(Date.now() + 3_600_000).toISOString();
  const box = given(t, { ...GATED, budget: { deadline } });
  await daemonAt(box, '+0');
  await box.json('pause', await started(box));
  box.write('go', '');

  box.write('../clock', '-1h');
  t.is((await run(box)).status, 6);
  box.write('../clock', '+2h');
  t.is((await run(box)).status, 4);
  box.write('../clock', '+0');
  t.is((await run(box)).status, 4);

  t.is(box.lines('starts').length, 1);
});

test.serial('the guard keeps a deadline whatever the clock does, with the daemon dead', async (t) => {
  const deadline = new Date(Date.now() + 86_400_000 + 20_000).toISOString();
  const box = given(t, { ...GATED, budget: { deadline } });
  await daemonAt(box, '+1d');
  await started(box);

  await box.killDaemon();

  await until(() => box.processes().length === 0);
  await daemonAt(box, '+1d');
  t.is((await run(box)).status, 4);
  t.like(box.events('launch.ended')[0].data, { cause: 'deadline' });
});
