/** A campaign whose stages are jobs on a real Slurm, with one gloo rank on each of two nodes. */
import test from 'ava';
import { familyCampaign } from '../../../recipes/campaign/campaign-folder.js';
import { until } from '../../../support/sandbox.js';
import { Cluster } from '../../executors/slurm-cluster.js';
import { ON_LOOPBACK, variablesOf } from './torch/support.js';

const STEPS = 200;
const PATIENCE_MS = 480_000;

const cluster = new Cluster();
test.before(() => cluster.start());
test.after.always(() => cluster.stop());

test('a campaign trains on two nodes, and continues from its checkpoint after scancel', async (t) => {
  const config = {
    steps: STEPS,
    checkpoint_every: 20,
    adam: { lr: 1e-4 },
    distributed: { devices: ['cpu'], nodes: 2 },
    slurm: { partition: 'main' },
  };
  const campaign = await familyCampaign(t, 'llama', config);
  Object.assign(campaign.env, ON_LOOPBACK, cluster.env, { GLOO_SOCKET_IFNAME: 'lo' });
  const { child, done, output } = campaign.start(['campaign', 'run', '--config', 'campaign.json']);
  const isTraining = () => {
    if (child.exitCode !== null) throw new Error(output.stderr);
    return campaign.spooled('checkpoint') > 0;
  };
  await until(isTraining, 'a checkpoint', PATIENCE_MS);
  const ranks = campaign
    .processes()
    .map(({ pid }) => variablesOf(pid).filter((entry) => /^(RANK|SLURMD_NODENAME)=/.test(entry)))
    .filter((entries) => entries.length === 2);
  const { SLURM_JOB_ID: job } = Object.fromEntries(
    variablesOf(campaign.processes().find(({ isGuard }) => isGuard).pid).map((entry) => entry.split('=')),
  );

  await cluster.call('scancel', job);

  t.is((await done).status, 0, output.stderr);
  t.deepEqual(ranks.map((entries) => entries.sort().join(' ')).sort(), [
    'RANK=0 SLURMD_NODENAME=n1',
    'RANK=1 SLURMD_NODENAME=n2',
  ]);
  t.like(campaign.recorded('stage.interrupted'), [{ stage: 'train', by: 'scheduler' }]);
  t.deepEqual(campaign.recorded('stage.failed'), []);
  t.like(campaign.report(), { world_size: 2, completed_step: STEPS, step_losses: { length: STEPS } });
  t.true(campaign.report().resumed_from_step > 0);
  t.like(await campaign.tritium('verify'), { status: 0 });
  const { replays } = await campaign.json('audit', 'replay', campaign.status().id, '--to', String(STEPS));
  t.like(replays, [{ verdict: 'reproduced' }]);
});
