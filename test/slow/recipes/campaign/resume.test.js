import { readdirSync, readFileSync, renameSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { scratchFolder } from '../../../formats/helpers.js';
import { familyCampaign, flipByte, randomTokens } from '../../../recipes/campaign/campaign-folder.js';
import { until } from '../../../support/sandbox.js';

const STEPS = 400;
const HELD_OUT_WINDOWS = 300;
const SETTINGS = {
  steps: STEPS,
  checkpoint_every: 20,
  checkpoint_shards: 2,
  growth: { intermediate_size: 400, seed: 7 },
};

const begin = (t, changes) =>
  familyCampaign(t, 'qwen3', { ...SETTINGS, ...changes }, { heldOut: randomTokens(12 * HELD_OUT_WINDOWS) });
const checkpointFiles = (campaign) =>
  readdirSync(campaign.path('checkpoints'))
    .filter((name) => name.includes('tdcp'))
    .sort();
const pastStep = (campaign, step) => () => campaign.spooled('metric') > step;

let undisturbed;

/** Whatever happened on the way, the result is that of a run in another folder and home which nothing disturbed. */
async function finishesAsUndisturbed(t, campaign, ...flags) {
  const report = await campaign.complete(...flags);
  t.is(report.artifact.package_id, undisturbed.artifact.package_id);
  t.deepEqual(report.step_losses, undisturbed.step_losses);
  t.deepEqual({ ...report.evaluation, corpus_path: '' }, { ...undisturbed.evaluation, corpus_path: '' });
  t.like(await campaign.tritium('verify'), { status: 0 });
  return report;
}

test.serial('an undisturbed run keeps its newest two checkpoints, and records the pruning', async (t) => {
  const campaign = await begin(t);

  undisturbed = await campaign.complete();

  const ofStep = (step) =>
    ['manifest', 'shard_0000', 'shard_0001'].map((name) => `step_${step}_${name}.tdcp`);
  t.deepEqual(checkpointFiles(campaign), ['manifest.tdcp', ...ofStep(380), ...ofStep(400)]);
  t.deepEqual(
    ...['manifest.tdcp', 'step_400_manifest.tdcp'].map((name) =>
      readFileSync(campaign.path(`checkpoints/${name}`)),
    ),
  );
  t.is(campaign.recorded('checkpoint.dropped').length, STEPS / 20 - 2);
  t.is(undisturbed.step_losses.length, STEPS);
});

test.serial(
  'a worker killed while scoring, inside a checkpoint and between two repeats no window',
  async (t) => {
    const campaign = await begin(t, { recompute_activations: 'always' });
    const isSaving = () =>
      pastStep(campaign, 50)() && checkpointFiles(campaign).some((name) => name.includes('.tmp-'));

    await campaign.interrupt(
      'score-naive',
      'SIGKILL',
      () => campaign.spooled('window') > 2 * HELD_OUT_WINDOWS + 5,
    );
    t.true(campaign.spooled('window') < 3 * HELD_OUT_WINDOWS);
    await campaign.interrupt('train', 'SIGKILL', isSaving);
    await campaign.interrupt('train', 'SIGKILL', pastStep(campaign, 150));

    const { segments } = await finishesAsUndisturbed(t, campaign);
    t.is(segments.length, 3);
    t.is(
      campaign.recorded('stage.record').filter(({ kind }) => kind === 'window').length,
      4 * HELD_OUT_WINDOWS,
    );
    t.true(campaign.recorded('stage.metric').length > STEPS, 'the lost steps stay in the ledger');
    t.is(checkpointFiles(campaign).length, 7);
  },
);

test.serial(
  'after daemon and worker are both killed, a checkpoint that the ledger lacks is not loaded',
  async (t) => {
    const campaign = await begin(t);
    await campaign.interrupt('train', 'SIGKILL', pastStep(campaign, 50), { daemonToo: true });

    for (const name of ['step_390_manifest', 'step_390_shard_0000', 'step_390_shard_0001', 'manifest']) {
      campaign.write(`checkpoints/${name}.tdcp`, 'not what the ledger says');
    }

    await finishesAsUndisturbed(t, campaign);
    t.is(checkpointFiles(campaign).length, 7);
  },
);

test.serial('a worker outlives a killed daemon, and no step is taken twice', async (t) => {
  const campaign = await begin(t);
  campaign.start(['campaign', 'run', '--config', 'campaign.json']);
  await until(pastStep(campaign, 50));

  t.is(await campaign.killDaemon(), 1);

  await finishesAsUndisturbed(t, campaign);
  t.is(campaign.recorded('stage.metric').length, STEPS);
});

test.serial('a worker that is told to stop loses no step, and the folder may then move', async (t) => {
  const campaign = await begin(t);
  await campaign.interrupt('train', 'SIGTERM', pastStep(campaign, 50));
  t.is(campaign.report().completed_step, campaign.recorded('stage.metric').length);

  const moved = join(scratchFolder(t), 'elsewhere');
  renameSync(campaign.work, moved);
  campaign.work = moved;

  const { artifact } = await finishesAsUndisturbed(t, campaign);
  t.is(artifact.path, join(moved, 'model.gguf'));
  t.is(campaign.recorded('stage.metric').length, STEPS);
});

test.serial('a damaged newest checkpoint is named, and the one before is offered', async (t) => {
  const campaign = await begin(t);
  await campaign.interrupt('train', 'SIGTERM', pastStep(campaign, 50));
  const [before, newest] = campaign
    .recorded('checkpoint.saved')
    .slice(-2)
    .map(({ step }) => step);
  const shard = `step_${newest}_shard_0001.tdcp`;
  flipByte(campaign.path(`checkpoints/${shard}`));

  campaign.failed(await campaign.tritium('verify'), 3, new RegExp(shard));
  campaign.failed(await campaign.run(), 3, new RegExp(`${shard}.* is damaged; .*--rewind ${before}`));

  const report = await finishesAsUndisturbed(t, campaign, '--rewind', String(before));
  t.is(report.resumed_from_step, before);
});

test.serial('a spent budget is raised by an amendment, with no step taken twice', async (t) => {
  const campaign = await begin(t, { budget: '1500ms' });
  campaign.failed(await campaign.run(), 4, /budget/);

  campaign.configure({ budget: '1h' });
  t.like(await campaign.tritium('amend', 'checkpoints', '--reason', 'more time'), { status: 0 });

  await finishesAsUndisturbed(t, campaign);
  t.deepEqual(campaign.recorded('stage.reset'), []);
});

test.serial('a teacher window that changes during training stops it before the update', async (t) => {
  const campaign = await begin(t);
  const spoil = () => pastStep(campaign, 50)() && flipByte(campaign.path('teacher.ttpr'));

  const result = await campaign.interrupt('train', 'SIGCONT', spoil);

  campaign.failed(result, 3, /teacher\.ttpr/);
  t.regex(campaign.recorded('stage.refusal')[0].message, /step \d+/);
  t.true(campaign.recorded('stage.metric').length < STEPS);
});

test.serial('amending a setting back restores the training, after other training has run', async (t) => {
  const campaign = await begin(t);
  await campaign.interrupt('train', 'SIGTERM', pastStep(campaign, 50));
  const reached = campaign.recorded('stage.metric').length;
  const amend = (...flags) => campaign.tritium('amend', 'checkpoints', '--reason', 'other steps', ...flags);

  campaign.configure({ steps: 60 });
  campaign.failed(await amend('--keep', 'train'), 2, /cannot be kept: the campaign recipe cannot go on/);
  t.like(await amend(), { status: 0 });
  await campaign.complete();
  campaign.configure({ steps: STEPS });
  t.regex((await amend()).stdout, /get back the work .*: prepare, .*train/);
  rmSync(campaign.path('model.gguf'));

  await finishesAsUndisturbed(t, campaign);
  t.is(campaign.recorded('stage.metric').length, STEPS + 60, `the first ${reached} steps were not repeated`);
});

const scoredWindows = (campaign) =>
  campaign.recorded('stage.record').filter(({ kind }) => kind === 'window').length;

/** The held-out text is saved again, unchanged, while a stage scores it. */
async function inDoubtWhileScoring(t) {
  const campaign = await begin(t);
  const resave = () => campaign.write('held-out.json', campaign.read('held-out.json'));
  const isDue = () => campaign.spooled('window') > 2 * HELD_OUT_WINDOWS + 5 && resave();
  campaign.failed(
    await campaign.interrupt('score-naive', 'SIGCONT', isDue),
    3,
    /held-out\.json changed .* in doubt/,
  );
  return campaign;
}

test.serial('scores in doubt are made again when discarded', async (t) => {
  const campaign = await inDoubtWhileScoring(t);
  await campaign.json('discard', 'checkpoints');
  await finishesAsUndisturbed(t, campaign);
  t.true(scoredWindows(campaign) > 4 * HELD_OUT_WINDOWS);
});

test.serial('scores in doubt stand when accepted', async (t) => {
  const campaign = await inDoubtWhileScoring(t);
  await campaign.json('amend', 'checkpoints', '--keep', 'score-naive', '--reason', 'saved by mistake');
  await finishesAsUndisturbed(t, campaign);
  t.is(scoredWindows(campaign), 4 * HELD_OUT_WINDOWS);
});
