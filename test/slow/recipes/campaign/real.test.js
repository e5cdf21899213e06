// Campaigns on SmolLM2-135M and its Instruct variant. They need the hub, 4 GB of memory, 6 GB of disk, and
// a folder that holds data/moby-dick-train.txt and data/alice-smollm2-tokens.json.
import { readFileSync } from 'node:fs';
import ava from 'ava';
import { locateModel } from '../../../../dist/recipes/campaign/model/hub.js';
import { near } from '../../../formats/helpers.js';
import { CampaignFolder } from '../../../recipes/campaign/campaign-folder.js';
import { dataFile } from '../../../support/data-folder.js';
import { inLongForm } from '../../../support/long-form.js';

const BASE = 'HuggingFaceTB/SmolLM2-135M';
const INSTRUCT = `${BASE}-Instruct`;
const PATIENCE_MS = 900_000;

// What scripts/campaign_reference.py prints with transformers 5.27.1, for each test's held-out.json.
const STOCK = {
  instructOnMobyDick: { source: 120.82256650659943, naive: 856254.8518928718 },
  baseOnAlice: { source: 17.11414184342979, naive: 608163.3704556 },
};

function test(title, body) {
  ava.serial(title, (t) => {
    t.timeout(PATIENCE_MS);
    const box = new CampaignFolder(t);
    // The sandbox leaves these out, but a mirror of the hub may need them.
    box.env.NODE_EXTRA_CA_CERTS = process.env.NODE_EXTRA_CA_CERTS;
    return body(t, box);
  });
}

const aliceTokens = () => JSON.parse(readFileSync(dataFile('alice-smollm2-tokens.json'), 'utf8'));

/** Caches the teacher for the first `steps` windows of upstream's tokens, and holds out its last 256. */
async function setUpOnAlice(campaign, name, config) {
  const { train_ids, eval_ids } = aliceTokens();
  const model = await locateModel(name, () => {});
  campaign.write('corpus.json', train_ids.slice(0, 32 * config.steps));
  campaign.write('held-out.json', eval_ids);
  campaign.configure({ model_dir: model, seq_len: 32, ...config });
  const flags = [
    '--model-dir',
    model,
    '--corpus',
    'corpus.json',
    '--seq-len',
    '32',
    '--output',
    'teacher.ttpr',
  ];
  await campaign.json('campaign', 'teacher-cache', ...flags);
}

test('distill finishes in under 4 GB, and agrees with transformers', async (t, box) => {
  const flags = [
    '--text',
    dataFile('moby-dick-train.txt'),
    '--planes',
    '2',
    '--steps',
    '40',
    '--output',
    '.',
  ];

  const { evaluation } = await box.json('distill', INSTRUCT, ...flags);

  t.log({ evaluation, peak: box.report().measured_peak_memory_bytes });
  near(t, evaluation.source_fp_perplexity, STOCK.instructOnMobyDick.source, 1e-4);
  near(t, evaluation.naive_salt_ptq.perplexity, STOCK.instructOnMobyDick.naive, 0.01);
  t.true(evaluation.perplexity < 10_000);
  t.true(box.report().measured_peak_memory_bytes < 4e9);
  t.like(await box.tritium('verify'), { status: 0 });
});

/** Scores the 256 held-out tokens as one window. */
async function score(campaign, ...subject) {
  campaign.write('held-out.json', aliceTokens().eval_ids);
  const flags = ['--corpus', 'held-out.json', '--seq-len', '256'];
  return (await campaign.json('campaign', 'score', ...subject, ...flags)).perplexity;
}

async function scoreAfter40Steps(t, campaign, model) {
  await setUpOnAlice(campaign, model, { steps: 40, checkpoint_every: 40 });
  await campaign.complete();
  const perplexity = await score(campaign, 'model.gguf');
  t.log({ perplexity });
  return perplexity;
}

// Upstream names the base model for this row, but the figures are the Instruct variant's, in transformers too.
test("upstream's published row is reproduced", async (t, campaign) => {
  const model = await locateModel(INSTRUCT, () => {});

  near(t, await score(campaign, model), 19.729, 1e-4);
  near(t, await score(campaign, model, '--naive', '2'), 2.125e6, 1e-3);
  // Training amplifies the last bits of each sum, so two correct implementations end a little apart.
  near(t, await scoreAfter40Steps(t, campaign, INSTRUCT), 2221, 0.1);
});

test('the same scores of the base model agree with transformers', async (t, campaign) => {
  const model = await locateModel(BASE, () => {});

  near(t, await score(campaign, model), STOCK.baseOnAlice.source, 1e-4);
  near(t, await score(campaign, model, '--naive', '2'), STOCK.baseOnAlice.naive, 1e-3);
});

// The published row checks the same training more closely, and kills.test.js kills a small grown campaign.
inLongForm(test)('the same training repairs the base model too', async (t, campaign) => {
  t.true((await scoreAfter40Steps(t, campaign, BASE)) < 10_000);
});

inLongForm(test)(
  'a grown campaign, killed in scoring and in training, repeats no scored window',
  async (t, campaign) => {
    await setUpOnAlice(campaign, BASE, {
      steps: 6,
      checkpoint_every: 3,
      growth: { intermediate_size: 2048, seed: 39 },
    });

    const inScoring = await campaign.interrupt(
      'score-grown',
      'SIGKILL',
      () => campaign.spooled('window') >= 8 + 3,
    );
    const inTraining = await campaign.interrupt('train', 'SIGKILL', () => campaign.spooled('metric') >= 4);
    const { evaluation, segments } = await campaign.complete();

    t.log({ evaluation, segments });
    campaign.failed(inScoring, 1, /score-grown was ended by SIGKILL/);
    campaign.failed(inTraining, 1, /train was ended by SIGKILL/);
    t.like(segments, [{ completed_step: 3 }, { resumed_from_step: 3, completed_step: 6 }]);
    t.is(campaign.recorded('stage.record').filter(({ kind }) => kind === 'window').length, 4 * 8);
    near(t, evaluation.grown_fp.perplexity, evaluation.source_fp_perplexity, 1e-4);
    t.like(await campaign.tritium('verify'), { status: 0 });
  },
);
