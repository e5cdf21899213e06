// It needs systemd-tmpfiles, which is given a rule for the test's own folder and no other.
import { execFileSync } from 'node:child_process';
import { mkdtempSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import test from 'ava';
import { temporaryHomeWarning } from '../../../dist/platform/home-safety.js';
import { given } from '../../support/plans.js';

for (const signal of ['SIGTERM', 'SIGKILL']) {
  test(`cleaning by age spares a home under /var/tmp whose daemon got ${signal}`, async (t) => {
    const box = given(t, { stages: { train: { run: 'mkdir model; touch model/a', outputs: ['model'] } } });
    const cleaned = mkdtempSync('/var/tmp/tritium-test-');
    t.teardown(() => rmSync(cleaned, { recursive: true }));
    box.env.TRITIUM_HOME = `${cleaned}/home`;
    await box.json('run', 'plan.yaml');
    await box.killDaemon(signal);
    writeFileSync(`${cleaned}/old`, '');

    execFileSync('systemd-tmpfiles', ['--clean', box.write('rule.conf', `e ${cleaned} - - - 0\n`)]);

    t.deepEqual(readdirSync(cleaned), ['home']);
    t.like(await box.json('run', 'plan.yaml', '--fresh'), { state: 'completed' });
    t.like(await box.json('verify'), { ok: true, runs: { length: 2 } });
  });
}

test('a home that a reboot may empty is warned of, unless the run goes with it', (t) => {
  t.regex(temporaryHomeWarning({ path: '/tmp/home' }, '/data/project'), /a reboot may empty/);
  t.is(temporaryHomeWarning({ path: '/tmp/home' }, '/tmp/project'), undefined);
  t.is(temporaryHomeWarning({ path: '/var/tmp/home' }, '/data/project'), undefined);
  t.is(temporaryHomeWarning({ path: '/tmpfs-not/home' }), undefined);
});
