// What an earlier version stored must open in this one. scripts/store-formats.js made each archive.
import { execFileSync } from 'node:child_process';
import { readdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { verifyHome } from '../../dist/audit/verify.js';
import { verifyBundle } from '../../dist/index.js';
import { Home } from '../../dist/platform/home.js';
import { Forger } from '../audit/forgery.js';
import { Sandbox } from '../support/sandbox.js';

function unpacked(t, archive) {
  const box = new Sandbox(t);
  execFileSync('tar', ['-xzf', join(import.meta.dirname, archive), '-C', box.root]);
  return { box, trust: { key: box.path('auditor/first.key'), anchor: [box.path('auditor/kept.head')] } };
}

for (const archive of readdirSync(import.meta.dirname).filter((name) => name.endsWith('.tar.gz'))) {
  test(`${archive}: the home and the bundles verify, with every file`, async (t) => {
    const { box, trust } = unpacked(t, archive);
    const checked = { evidence: 'checked' };

    t.like(await verifyHome(new Home(box.home, {}), { ...trust, dir: box.work }), {
      problems: { length: 0 },
      runs: [checked, checked],
    });
    t.like(await verifyBundle(box.path('auditor/campaign.bundle'), { ...trust, dir: box.work }), {
      ok: true,
      runs: [checked],
    });
    t.like(await verifyBundle(box.path('auditor/plan.bundle'), { key: trust.key }), {
      ok: true,
      runs: [checked],
    });
  });

  test(`${archive}: the bundles tell their models from altered ones`, async (t) => {
    const { box, trust } = unpacked(t, archive);
    const check = (bundle, subject) =>
      verifyBundle(box.path('auditor', bundle), { key: trust.key, subject: box.path(subject) });

    t.like(await check('campaign.bundle', 'model.gguf'), {
      ok: true,
      subject: { origin: { base_models: [{ name: '../model', weights: { length: 2 } }] } },
    });
    t.like(await check('plan.bundle', 'paused/dev-2'), { ok: true });
    box.write('paused/dev-2/out.json', '{}');
    t.like(await check('plan.bundle', 'paused/dev-2'), {
      problems: [{ path: box.path('paused/dev-2/out.json') }],
    });
  });

  test(`${archive}: an edited report is named by its field, from the home and from a bundle`, async (t) => {
    const { box } = unpacked(t, archive);
    box.write('report.json', box.read('report.json').replace('"seq_len": ', '"seq_len": 1'));
    const options = { dir: box.work };

    for (const { problems } of [
      await verifyHome(new Home(box.home, {}), options),
      await verifyBundle(box.path('auditor/campaign.bundle'), options),
    ]) {
      t.regex(problems[0].message, /report.json was altered: at \S*seq_len/);
    }
  });

  test(`${archive}: the paused run resumes, and the campaign gives its report and its score again`, async (t) => {
    const { box } = unpacked(t, archive);
    const report = box.read('report.json');
    rmSync(box.path('report.json'));
    box.write('paused/go', '');

    const resumed = await box.json('run', 'paused/plan.yaml');
    await box.json('campaign', 'run', '--config', 'campaign.json');
    const { seq_len } = JSON.parse(box.read('campaign.json'));
    const score = await box.json(
      'campaign',
      'score',
      'model.gguf',
      '--corpus',
      'held-out.json',
      '--seq-len',
      String(seq_len),
    );

    t.like(resumed, {
      state: 'completed',
      stages: [{ launches: 1 }, { launches: 1 }, { launches: 1 }, { launches: 2 }],
    });
    t.is(box.read('paused/result'), 'held out\n{"score": 2}\n');
    t.is(box.read('report.json'), report);
    const [best] = (await box.json('runs', '--sort', 'perplexity')).runs;
    t.is(best.metrics.perplexity, JSON.parse(report).evaluation.perplexity);
    t.true(Math.abs(score.perplexity / JSON.parse(report).evaluation.perplexity - 1) < 1e-5);
  });
}

test('a pruning of an input that is not a cache does not verify, even if it is validly signed', async (t) => {
  const { box } = unpacked(t, 'v3.tar.gz');
  const corpus = box.events('input.frozen').find(({ data }) => data.path.endsWith('corpus.json')).data.path;
  new Forger(box.home).resign((events) => {
    // The change of key is signed where it stands, so the forger's history ends before it, under the present key.
    events.splice(events.findIndex(({ type }) => type === 'gc.finished') + 1);
    events[0].data.public_key = new Forger(box.home).key().verifier;
    events.find(({ type, data }) => type === 'file.pruned' && data.kind === 'cache').data.path = corpus;
  });

  const { problems } = await verifyHome(new Home(box.home, {}), { evidence: false });

  t.regex(
    problems.map(({ message }) => message).join('\n'),
    /corpus.json was pruned, although it is not a cache/,
  );
});
