/** Clocks that jump, by faketime, and reboots, by a daemon that reads another boot id. */
import { execFileSync } from 'node:child_process';
import test from 'ava';
import { GATED, given, run, started } from '../support/plans.js';
import { until } from '../support/sandbox.js';

const LIBRARY = execFileSync('faketime', ['-m', 'now', 'printenv', 'LD_PRELOAD'], {
  encoding: 'utf8',
}).trim();
const ANOTHER_BOOT = `
  const fs = require('node:fs');
  const read = fs.readFileSync;
  fs.readFileSync = (path, ...rest) => (path === '/proc/sys/kernel/random/boot_id' ? 'another' : read(path, ...rest));
  require('node:module').syncBuiltinESMExports();`;

/** Starts a daemon whose wall clock is off by what `../clock` says at each moment. */
function daemonAt(box, offset, { rebooted = false } = {}) {
  return box.daemon({
    env: {
      LD_PRELOAD: LIBRARY,
      FAKETIME_TIMESTAMP_FILE: box.write('../clock', offset),
      FAKETIME_NO_CACHE: '1',
      FAKETIME_DONT_FAKE_MONOTONIC: '1',
      NO_FAKE_STAT: '1',
      NODE_OPTIONS: rebooted ? `--require ${box.write('../boot.cjs', ANOTHER_BOOT)}` : '',
    },
  });
}

async function givenPowerCut(t, budget) {
  const box = given(t, { ...GATED, budget });
  await started(box);
  await box.killEverything();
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

test.serial('after a reboot, an unclosed launch is charged its downtime', async (t) => {
  const box = await givenPowerCut(t, '1h');
  await daemonAt(box, '+20m', { rebooted: true });

  const { budget } = await box.json('run', 'plan.yaml');

  t.true(budget.spent_seconds >= 1200 && budget.spent_seconds < 1400, `${budget.spent_seconds} s`);
});

test.serial('downtime can spend the whole budget, and no more', async (t) => {
  const box = await givenPowerCut(t, '1h');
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
  const deadline = new Date(Date.now() + 86_400_000 + 8000).toISOString();
  const box = given(t, { ...GATED, budget: { deadline } });
  await daemonAt(box, '+1d');
  await started(box);

  await box.killDaemon();

  await until(() => box.processes().length === 0);
  await daemonAt(box, '+1d');
  t.is((await run(box)).status, 4);
  t.like(box.events('launch.ended')[0].data, { cause: 'deadline' });
});
