// Whole campaigns on a model of each family, against what stock transformers makes of the same folders.
import { readFileSync } from 'node:fs';
import test from 'ava';
import { Windows } from '../../../../dist/recipes/campaign/data/windows.js';
import { createNativeEngine } from '../../../../dist/recipes/campaign/engine/native.js';
import { layOutCheckpoint } from '../../../../dist/recipes/campaign/formats/checkpoint.js';
import { scoreWindows } from '../../../../dist/recipes/campaign/inference/perplexity.js';
import { readSource } from '../../../../dist/recipes/campaign/model/folder.js';
import { matrixLengths } from '../../../../dist/recipes/campaign/rules/tensors.js';
import { near } from '../../../formats/helpers.js';
import { familyCampaign, STOCK } from '../../../recipes/campaign/campaign-folder.js';
import { studentSettings } from '../../../recipes/campaign/golden-artifact.js';

/** Scores the last checkpoint through the planes that training uses, with no artifact involved. */
async function studentPerplexity(campaign) {
  const { steps, checkpoint_shards = 1, salt_planes, growth } = campaign.config;
  const source = readSource({ model_dir: campaign.path('model'), growth });
  const lengths = matrixLengths({ ...source.model.dimensions, intermediate: source.growth.new_width });
  const ranges = layOutCheckpoint({ step: steps, shards: checkpoint_shards, lengths }).shards.flatMap(
    (shard) => shard.ranges.map((range) => ({ ...range, path: campaign.path(`checkpoints/${shard.name}`) })),
  );
  const student = await createNativeEngine().loadStudent(
    source.student,
    studentSettings(STOCK.seq_len, salt_planes),
  );
  await student.restore(steps, ranges);
  const windows = new Windows(Uint32Array.from(STOCK.held_out), STOCK.seq_len);
  return (await scoreWindows({ windows, load: () => student, onWindow() {} })).perplexity;
}

for (const [family, config] of Object.entries({
  llama: { salt_planes: 2 },
  llama3: { salt_planes: 1, state_policy: 'host-offload' },
  qwen2: { salt_planes: 3, checkpoint_shards: 3 },
  qwen3: { salt_planes: 2, recompute_activations: 'always' },
})) {
  test(`${family} agrees with transformers, and its artifact with the trained student`, async (t) => {
    const stock = STOCK.families[family];
    const campaign = await familyCampaign(t, family, config);

    const { evaluation, step_losses: losses } = await campaign.complete();

    const lastWindow = readFileSync(campaign.path('teacher.ttpr')).subarray(
      -4 * stock.last_teacher_window.length,
    );
    const errors = stock.last_teacher_window.map((value, index) =>
      Math.abs(lastWindow.readFloatLE(4 * index) / value - 1),
    );
    t.true(Math.max(...errors) < 1e-4);
    near(t, evaluation.source_fp_perplexity, stock.source_perplexity, 1e-4);
    near(t, evaluation.naive_salt_ptq.perplexity, stock.naive_perplexities[config.salt_planes - 1], 2e-3);
    // All that sets them apart is the rounding of scales to f16.
    near(t, evaluation.perplexity, await studentPerplexity(campaign), 1e-3);
    t.true(losses[8] < losses[0], 'the same window has a lower loss two passes later');
  });
}

test('a grown model keeps its function, and its artifact scores the same from the command line', async (t) => {
  const campaign = await familyCampaign(t, 'qwen2', {
    salt_planes: 2,
    growth: { intermediate_size: 50, seed: 39 },
  });

  const { evaluation, artifact } = await campaign.complete();

  const { grown_fp: grown } = evaluation;
  near(t, grown.perplexity, STOCK.families.qwen2.source_perplexity, 1e-4);
  t.is(grown.grown_parameter_count - grown.source_parameter_count, 2 * 3 * 24 * (50 - 37));
  near(t, evaluation.perplexity, await studentPerplexity(campaign), 1e-3);
  const scored = await campaign.json(
    'campaign',
    'score',
    'model.gguf',
    '--corpus',
    'held-out.json',
    '--seq-len',
    '12',
  );
  t.like(scored, { perplexity: evaluation.perplexity, model_identity: artifact.package_id });
});
