// Campaigns that an earlier version was training must go on in this one. scripts/store-campaigns.js made each archive.
import { execFileSync } from 'node:child_process';
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { verifyHome } from '../../dist/audit/verify.js';
import { Home } from '../../dist/platform/home.js';
import { near } from '../formats/helpers.js';
import { Sandbox } from '../support/sandbox.js';

const FOLDER = join(import.meta.dirname, 'unfinished');

for (const archive of readdirSync(FOLDER)) {
  test(`${archive}: each campaign goes on from its checkpoint, to the result that it was to have`, async (t) => {
    const box = new Sandbox(t);
    execFileSync('tar', ['-xzf', join(FOLDER, archive), '-C', box.root]);

    for (const name of ['absmean', 'ladder']) {
      const report = await box.json('campaign', 'run', '--config', `${name}/campaign.json`);

      const expected = JSON.parse(box.read(`${name}/expected.json`));
      t.true(report.resumed_from_step > 0);
      t.like(report, {
        resumed_from_step: expected.resumed_from_step,
        plan_fingerprint: expected.plan_fingerprint,
      });
      expected.step_losses.forEach((loss, index) => near(t, report.step_losses[index], loss, 1e-5));
      near(t, report.evaluation.perplexity, expected.evaluation.perplexity, 1e-5);
    }
    t.like(await verifyHome(new Home(box.home, {}), {}), {
      ok: true,
      runs: [{ evidence: 'checked' }, { evidence: 'checked' }],
    });
  });
}
