// Whole campaigns on the torch engine, through the daemon.
import { readFileSync } from 'node:fs';
import test from 'ava';
import { assertNear } from '../../../../engine/support/driving.js';
import { CampaignFolder, familyCampaign } from '../../../../recipes/campaign/campaign-folder.js';
import { TEACHER, TEXT } from '../../../../recipes/campaign/tiny-example.js';
import { until } from '../../../../support/sandbox.js';
import { ON_LOOPBACK, variablesOf } from './support.js';

const LENGTH = { steps: 200, checkpoint_every: 10, adam: { lr: 1e-4 } };
const RUN = ['campaign', 'run', '--config', 'campaign.json'];
const PATIENCE_MS = 600_000;

async function campaignWith(t, config) {
  const campaign = await familyCampaign(t, 'qwen2', { ...LENGTH, ...config });
  Object.assign(campaign.env, ON_LOOPBACK);
  return campaign;
}

const engineProcesses = (campaign) =>
  campaign.processes().filter(({ command }) => command.includes('tritium_engine'));

/** Waits until training has gone beyond a checkpoint that this launch made. */
async function midTraining(campaign, { child, output }) {
  const target = campaign.spooled('checkpoint') + 1;
  await until(
    () => child.exitCode !== null || campaign.spooled('checkpoint') >= target,
    'a checkpoint',
    PATIENCE_MS,
  );
  if (child.exitCode !== null) throw new Error(`the campaign ended early: ${output.stderr}`);
}

function assertSameResults(t, found, expected, steps) {
  expected.step_losses
    .slice(0, steps)
    .forEach((loss, index) => assertNear(t, found.step_losses[index], loss, 1e-4, `loss ${index + 1}`));
  for (const perplexityOf of [(each) => each.source_fp_perplexity, (each) => each.naive_salt_ptq.perplexity])
    assertNear(t, perplexityOf(found.evaluation) / perplexityOf(expected.evaluation), 1, 1e-5);
  // A master that rounds the other way moves a whole weight, so the runs drift a little.
  assertNear(t, found.evaluation.perplexity / expected.evaluation.perplexity, 1, 0.02);
}

test.serial(
  'a torch campaign that is paused and killed gives the package of an undisturbed one',
  async (t) => {
    const undisturbed = await (await campaignWith(t, { engine: 'torch' })).complete();
    const campaign = await campaignWith(t, { engine: 'torch' });

    // A pause ends in a checkpoint of the last step taken.
    const first = campaign.start(RUN);
    await midTraining(campaign, first);
    first.child.kill('SIGTERM');
    campaign.failed(await first.done, 7, /engine: torch, on the CPU/);
    t.is(campaign.report().completed_step, campaign.recorded('stage.metric').at(-1).step);

    // With the key gone, `auto` would take the native engine here, but the run keeps its own.
    campaign.configure({ engine: undefined });
    const second = campaign.start(RUN);
    await midTraining(campaign, second);
    // The guard would end the engine anyway, so it is held still while the worker dies.
    const guard = campaign.processes().find(({ isGuard }) => isGuard);
    process.kill(guard.pid, 'SIGSTOP');
    t.is(engineProcesses(campaign).length, 1);
    await campaign.kill(({ command, isGuard }) => !isGuard && command.includes('campaign stage train'));
    await until(() => engineProcesses(campaign).length === 0, 'the engine to end with its worker');
    await campaign.killEverything();

    const report = await campaign.complete();
    t.is(report.artifact.package_id, undisturbed.artifact.package_id);
    t.deepEqual(report.step_losses, undisturbed.step_losses);
    t.like(report, { engine: { name: 'torch' }, world_size: 1, hardware: [], segments: { length: 3 } });
    t.is((await campaign.tritium('verify')).status, 0);
    const replay = await campaign.tritium(
      'audit',
      'replay',
      campaign.status().id,
      '--to',
      String(LENGTH.steps),
    );
    t.is(replay.status, 0, replay.stdout + replay.stderr);
    assertSameResults(t, report, await (await campaignWith(t, { engine: 'native' })).complete(), 10);
  },
);

test.serial("distill's own method gives much the same model on either engine", async (t) => {
  const box = new CampaignFolder(t);
  Object.assign(box.env, ON_LOOPBACK);
  const distill = async (engine) => {
    await box.json(
      'distill',
      TEACHER,
      '--text',
      TEXT,
      '--steps',
      '16',
      '--engine',
      engine,
      '--output',
      engine,
    );
    return JSON.parse(box.read(`${engine}/report.json`));
  };

  const [found, expected] = await Promise.all(['torch', 'native'].map(distill));

  t.like(found, { engine: { name: 'torch' }, generated: { window_count: 12 } });
  // In f32, a draw only rarely falls between the two engines' sums.
  const [own, other] = ['torch', 'native'].map((engine) =>
    readFileSync(box.path(engine, 'checkpoints/teacher-text.ttxt')).subarray(52),
  );
  t.true(own.filter((byte, index) => byte === other[index]).length > 0.8 * own.length);
  assertNear(t, found.evaluation.perplexity / expected.evaluation.perplexity, 1, 0.02);
  t.like(await box.tritium('verify'), { status: 0 });

  // On this engine `compare` makes the early scores, which spares two starts of Python.
  const sourceOf = ({ evaluation }) => evaluation.source_fp_perplexity;
  const startOf = ({ quantisation }) => quantisation.calibration.perplexity;
  assertNear(t, sourceOf(found) / sourceOf(expected), 1, 1e-5);
  assertNear(t, startOf(found) / startOf(expected), 1, 0.02);
  const { replays } = await box.json('audit', 'replay', 'torch');
  t.like(
    replays.slice(1),
    ['export', 'generate-text', 'calibrate', 'score-artifact', 'compare'].map((name) => ({
      what: `stage ${name}`,
      verdict: 'reproduced',
    })),
  );
  // Two texts and two scores.
  t.is(replays.at(-1).compared, 4);
});

test.serial('a campaign whose second node reads another plan takes no step', async (t) => {
  const campaign = await campaignWith(t, { distributed: { devices: ['cpu'], nodes: 2 } });
  campaign.write('elsewhere/campaign-plan.json', {});
  campaign.env.TRITIUM_NODE_COMMAND = `env -C ${campaign.path('elsewhere')}`;
  campaign.env.GLOO_SOCKET_IFNAME = 'lo';

  campaign.failed(await campaign.run(), 3, /rank 1 disagrees on the plan/);

  t.deepEqual(campaign.recorded('stage.metric'), []);
});

test.serial('two ranks resume by themselves after one is killed and one hangs', async (t) => {
  const distributed = { devices: ['cpu', 'cpu'], worker_timeout_seconds: 10 };
  const campaign = await campaignWith(t, { distributed, steps: 80, state_policy: 'host-offload' });
  const rank = (index) =>
    engineProcesses(campaign).find(({ pid }) => variablesOf(pid).includes(`RANK=${index}`));
  const running = campaign.start(RUN);

  for (const [failures, signal] of ['SIGKILL', 'SIGSTOP'].entries()) {
    await midTraining(campaign, running);
    const victims = engineProcesses(campaign).map(({ pid }) => pid);
    process.kill(rank(1).pid, signal);
    await until(() => campaign.recorded('stage.failed').length > failures, 'the launch to fail', PATIENCE_MS);
    t.false(engineProcesses(campaign).some(({ pid }) => victims.includes(pid)));
  }

  t.is((await running.done).status, 0, running.output.stderr);
  t.regex(running.output.stderr, /rank 1 died[^]*no answer came from rank .* in 10 s/);
  const report = campaign.report();
  t.like(report, { world_size: 2, segments: { length: 3 } });
  t.is(report.memory.fleet_host_optimizer_bytes, 2 * report.memory.host_optimizer_bytes);
  const { windows, step_layout } = campaign
    .recorded('stage.record')
    .find(({ kind }) => kind === 'prepared').data;
  t.deepEqual(step_layout, { overlaps_averaging: true });
  t.deepEqual(JSON.parse(campaign.read('checkpoints/campaign-plan.json')).step_layout, step_layout);
  for (const { step, rank_evidence: evidence } of report.step_timings) {
    const expected = [0, 1].map((index) => ({
      rank: index,
      window_index: ((step - 1) * 2 + index) % windows,
    }));
    t.like(evidence, expected);
  }
  t.is((await campaign.tritium('verify')).status, 0);
  assertSameResults(
    t,
    report,
    await (await campaignWith(t, { windows_per_step: 2, steps: 80 })).complete(),
    10,
  );
});
