import { readdirSync, readFileSync, rmSync, statSync } from 'node:fs';
import test from 'ava';
import { familyCampaign, flipByte } from '../../../recipes/campaign/campaign-folder.js';

test.serial(
  'verify names an edited value, and a changed byte of the artifact, a checkpoint or the plan',
  async (t) => {
    const campaign = await familyCampaign(t, 'llama');
    await campaign.complete();
    const text = readFileSync(campaign.path('report.json'), 'utf8');

    for (const field of [
      'recovery_vs_naive_salt_ptq',
      'packed_code_bytes',
      'training_elapsed_ms_excluding_checkpoint',
    ]) {
      campaign.write('report.json', text.replace(`"${field}": `, `"${field}": 1`));
      campaign.failed(await campaign.tritium('verify'), 3, new RegExp(field));
    }
    const report = JSON.parse(text);
    report.evaluation.naive_salt_ptq.perplexity++;
    campaign.write('report.json', JSON.stringify(report));
    campaign.failed(await campaign.tritium('verify'), 3, /at evaluation\.naive_salt_ptq\.perplexity it has/);
    campaign.write('report.json', text);
    for (const name of [
      'model.gguf',
      'checkpoints/step_8_shard_0000.tdcp',
      'checkpoints/campaign-plan.json',
    ]) {
      flipByte(campaign.path(name));
      campaign.failed(await campaign.tritium('verify'), 3, new RegExp(name.split('/').at(-1)));
      flipByte(campaign.path(name));
    }
    t.like(await campaign.tritium('verify'), { status: 0 });
  },
);

test.serial(
  'a deleted report comes back with the same bytes, and a finished campaign does no more work',
  async (t) => {
    const campaign = await familyCampaign(t, 'llama');
    await campaign.complete();
    const text = readFileSync(campaign.path('report.json'), 'utf8');
    const launches = campaign.recorded('launch.started').length;

    for (const subcommand of ['report', 'run']) {
      rmSync(campaign.path('report.json'));
      const { stdout } = await campaign.tritium('campaign', subcommand, '--config', 'campaign.json');
      t.deepEqual([readFileSync(campaign.path('report.json'), 'utf8'), stdout], [text, `${text}\n`]);
    }
    t.is(campaign.recorded('launch.started').length, launches);
  },
);

test.serial('a campaign resumes only with the plan that it began with', async (t) => {
  const campaign = await familyCampaign(t, 'llama');
  await campaign.complete();
  const sidecar = campaign.path('checkpoints/campaign-plan.json');

  flipByte(sidecar);
  campaign.failed(await campaign.run(), 3, /campaign-plan\.json/);
  flipByte(sidecar);
  campaign.configure({ adam: { lr: 1e-3 } });
  campaign.failed(await campaign.run(), 3, /`adam` changed/);
  rmSync(campaign.path('checkpoints/.tritium'), { recursive: true });
  campaign.failed(await campaign.run(), 2, /has lost the \.tritium folder/);
});

test.serial('an existing artifact is verified and never replaced', async (t) => {
  const campaign = await familyCampaign(t, 'llama');
  const { artifact } = await campaign.complete();
  const { ino } = statSync(artifact.path);

  // A fresh start that the artifact would stop leaves the old run and its checkpoints as they were.
  const [before, files] = [campaign.status(), readdirSync(campaign.path('checkpoints'))];
  campaign.configure({ steps: 11 });
  campaign.failed(await campaign.run('--fresh'), 2, /model\.gguf exists and is not this plan's/);
  t.deepEqual(campaign.status(), before);
  t.deepEqual(readdirSync(campaign.path('checkpoints')), files);
  campaign.configure({ steps: 10, budget: '1h' });

  t.deepEqual((await campaign.complete('--fresh')).artifact, artifact);
  t.is(statSync(artifact.path).ino, ino);
  t.like(await campaign.tritium('verify'), { status: 0 });

  flipByte(artifact.path);
  const damaged = readFileSync(artifact.path);
  campaign.failed(
    await campaign.run('--fresh'),
    3,
    /model\.gguf exists and differs from the trained student/,
  );
  t.deepEqual(readFileSync(artifact.path), damaged);
});
