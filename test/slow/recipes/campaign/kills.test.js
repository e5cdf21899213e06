// Kills a campaign before each thing that its workers do to the disk, in turn, and resumes it.
import { mkdirSync, readdirSync } from 'node:fs';
import test from 'ava';
import { familyCampaign, flipByte, STOCK } from '../../../recipes/campaign/campaign-folder.js';
import { IS_LONG } from '../../../support/long-form.js';

const SETTINGS = {
  steps: 6,
  checkpoint_every: 2,
  checkpoint_shards: 2,
  growth: { intermediate_size: 50, seed: 7 },
};
const STAGES = [
  'compare',
  'export',
  'prepare',
  'score-artifact',
  'score-grown',
  'score-naive',
  'score-source',
  'train',
];
const MAX_ATTEMPTS = 200;
/** The long form gives each write both kinds of kill. The short one gives every fourth write one, in turn. */
const VICTIMS = IS_LONG
  ? { worker: {}, 'worker, guard and daemon': { KILL_ALL_EVERY: '1' } }
  : { 'worker, and every other time its guard and daemon,': { KILL_ALL_EVERY: '2', KILL_STRIDE: '4' } };

async function doomedCampaign(t, variables) {
  const campaign = await familyCampaign(t, 'qwen2', SETTINGS);
  mkdirSync(campaign.path('kills'));
  Object.assign(campaign.env, {
    NODE_OPTIONS: `--import ${new URL('../../../recipes/campaign/kill-worker.js', import.meta.url)}`,
    KILLS: campaign.path('kills'),
    ...variables,
  });
  return campaign;
}

const lasting = ({ artifact, evaluation, step_losses }) => [
  artifact.package_id,
  evaluation.perplexity,
  step_losses,
];
const filesOf = (campaign) =>
  readdirSync(campaign.work, { recursive: true })
    .filter((name) => !/^kills|\.tritium|recovery/.test(name))
    .sort();

let undisturbed;

test.before(async () => {
  const campaign = await familyCampaign({ teardown: () => {} }, 'qwen2', SETTINGS);
  undisturbed = { result: lasting(await campaign.complete()), files: filesOf(campaign) };
  await campaign.remove();
});

for (const [victims, variables] of Object.entries(VICTIMS)) {
  test.serial(
    `with the ${victims} killed at ${IS_LONG ? 'every' : 'every fourth'} write, the result is the same`,
    async (t) => {
      const campaign = await doomedCampaign(t, variables);

      let result;
      for (let attempt = 0; attempt < MAX_ATTEMPTS && result?.status !== 0; attempt++) {
        result = await campaign.run();
        if (campaign.lines('kills/victims').at(-1) === 'worker' && result.status !== 0)
          campaign.failed(result, 1, /ended by SIGKILL/);
      }

      const kills = Object.fromEntries(STAGES.map((stage) => [stage, campaign.lines(`kills/${stage}`)]));
      t.log(STAGES.map((stage) => `${stage}: ${kills[stage].length} kills`).join(', '));
      t.is(result.status, 0, result.stderr);
      t.true(STAGES.every((stage) => kills[stage].length > 0));
      const calls = ['fsyncSync', 'appendFileSync', ...(IS_LONG ? ['renameSync'] : [])];
      t.true(
        calls.every((call) => kills.train.includes(call)),
        kills.train.join(),
      );
      t.regex(kills.export.join(), /linkSync,rmSync/, 'the artifact is left hard-linked to its temporary');
      t.deepEqual(lasting(campaign.report()), undisturbed.result);
      t.deepEqual(filesOf(campaign), undisturbed.files);
      const windows = campaign.recorded('stage.record').filter(({ kind }) => kind === 'window');
      t.is(windows.length, (4 * STOCK.held_out.length) / STOCK.seq_len);
      t.like(await campaign.tritium('verify'), { status: 0 });
    },
  );
}

test.serial('a last checkpoint that is damaged before training is sealed can be rewound', async (t) => {
  const campaign = await doomedCampaign(t, { KILL_AFTER: `"type":"checkpoint","step":${SETTINGS.steps}` });
  campaign.failed(await campaign.run(), 1, /train was ended by SIGKILL/);
  t.is(campaign.report().completed_step, SETTINGS.steps);
  delete campaign.env.NODE_OPTIONS;
  flipByte(campaign.path('checkpoints/step_6_shard_0000.tdcp'));

  campaign.failed(await campaign.run(), 3, /step_6_shard_0000\.tdcp.* is damaged; .*--rewind 4/);

  t.deepEqual(lasting(await campaign.complete('--rewind', '4')), undisturbed.result);
});
