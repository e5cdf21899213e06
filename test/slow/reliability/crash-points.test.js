/** A sample of the crash points. scripts/crash-points.js tries them all. */
import test from 'ava';
import { script } from '../../support/scripts.js';

for (const [subject, every] of Object.entries({ plan: '25', variant: '28', campaign: '58' })) {
  test.serial(
    `a ${subject} that is killed or failed at a write, sync or rename ends as if undisturbed`,
    async (t) => {
      const sample = ['--fault', 'in-turn', '--from', '5', '--every', every];

      const { status, stdout, stderr } = await script('crash-points', '--subject', subject, ...sample);

      t.is(status, 0, stdout + stderr);
      const { struck } = JSON.parse(stdout)[subject];
      t.log(JSON.stringify(struck));
      t.true(struck.kill > 0 && struck.ENOSPC > 0 && struck.EIO > 0);
    },
  );
}
