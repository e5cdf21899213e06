/** When a launch with no exit record is taken to have ended. Its spend is counted to 100 s on the clock of boot `a`. */
import test from 'ava';
import { unclosedEndMonoMs } from '../../dist/projections/run/budget.js';

const HOUR = 3_600_000;
const COUNTED = { boot: 'a', mono_ms: 100_000, wall: 50 * HOUR };
const rebootedAfter = (ms) => ({ boot: 'b', mono_ms: 5000, wall: COUNTED.wall + ms });
const beat = (mono_ms, boot = 'a') => ({ boot, mono_ms, bound_ms: 50_000 });
const [DEADLINE, NIGHT] = [8 * HOUR, rebootedAfter(10 * HOUR)];

const CASES = {
  'at the bound after a long downtime': [DEADLINE, NIGHT, beat(102_000), 152_000],
  'at the recovery, if that is sooner': [DEADLINE, rebootedAfter(20_000), beat(102_000), 120_000],
  'at the deadline, if that is sooner': [110_000, NIGHT, beat(102_000), 110_000],
  'no sooner than the ticks show': [DEADLINE, NIGHT, beat(10_000), 100_000],
  'no sooner than its heartbeat, though the wall clock says so': [
    DEADLINE,
    rebootedAfter(0),
    beat(HOUR),
    HOUR,
  ],
  'past a deadline that its heartbeat outlived': [110_000, NIGHT, beat(HOUR), HOUR + 50_000],
  'at the deadline with no heartbeat': [DEADLINE, NIGHT, undefined, DEADLINE],
  "at the deadline with another boot's heartbeat": [DEADLINE, NIGHT, beat(102_000, 'z'), DEADLINE],
};

for (const [when, [deadline, now, heartbeat, expected]] of Object.entries(CASES)) {
  test(`an unclosed launch ends ${when}`, (t) => {
    t.is(unclosedEndMonoMs(COUNTED, deadline, now, heartbeat), expected);
  });
}
