// Campaigns that an earlier version was training must resume in this one. scripts/store-campaigns.js made each archive.
import { execFileSync } from 'node:child_process';
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { verifyHome } from '../../dist/audit/verify.js';
import { Home } from '../../dist/platform/home.js';
import { campaignRules } from '../../dist/recipes/campaign/rules/index.js';
import { near } from '../formats/helpers.js';
import { Sandbox } from '../support/sandbox.js';

const FOLDER = join(import.meta.dirname, 'unfinished');

/** Builds a stored campaign's report again from its events. */
function renderReport(box, name) {
  return box.reading((reader) => {
    const { id, folder } = reader.status().runs.find((run) => run.name === name);
    const history = { plan: reader.planOf(id), folder, events: () => reader.events({ run: id }) };
    return [...campaignRules.report.render(history)].join('');
  });
}

for (const archive of readdirSync(FOLDER)) {
  test(`${archive}: each campaign continues from its checkpoint, to the result that it was to have`, async (t) => {
    const box = new Sandbox(t);
    execFileSync('tar', ['-xzf', join(FOLDER, archive), '-C', box.root]);

    for (const name of ['absmean', 'ladder']) {
      t.is(renderReport(box, name), box.read(`${name}/report.json`));

      const report = await box.json('campaign', 'run', '--config', `${name}/campaign.json`);

      const expected = JSON.parse(box.read(`${name}/expected.json`));
      t.true(report.resumed_from_step > 0);
      t.like(report, {
        schema_version: expected.schema_version,
        memory: expected.memory,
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
