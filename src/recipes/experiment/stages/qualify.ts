/** Resume qualification: a continuous run must equal one that was stopped and resumed, bit for bit. */
import { setTimeout as sleep } from 'node:timers/promises';
import { TritiumError } from '../../../errors.js';
import { writeJson } from '../files.js';
import { PREFIX_FILE, PROOF_FILE, qualificationCheckpoint } from '../rules/layout.js';
import { QUALIFICATION_ONLY_VARIABLE } from '../submission.js';
import { ADAPTER_WEIGHTS, EVIDENCE_FILE, readSeal, unequalParts, type Seal } from './checkpoints.js';
import { trainSegment } from './train.js';
import type { ExperimentWorker } from './worker.js';

export async function qualifyingRun(
  worker: ExperimentWorker,
  part: 'continuous' | 'stopped' | 'resumed',
): Promise<void> {
  const { plan, training } = worker.params;
  const { steps, stop_step, seed, dataset } = plan.resume_qualification;
  const mode = part === 'continuous' ? part : 'resumed';
  const checkpoints = trainSegment(worker, {
    config: { ...training, seed, dataset, training: { ...training.training, max_steps: steps } },
    from: part === 'resumed' ? qualificationCheckpoint(mode, stop_step) : undefined,
    stopStep: part === 'stopped' ? stop_step : steps,
    interval: stop_step,
    checkpointPath: (step) => qualificationCheckpoint(mode, step),
  });
  for await (const { path } of checkpoints) console.error(`sealed ${path}`);
}

function equalSeals(step: number, meaning: string): [Seal, Seal] {
  const continuous = readSeal(qualificationCheckpoint('continuous', step));
  const resumed = readSeal(qualificationCheckpoint('resumed', step));
  const unequal = unequalParts(continuous, resumed);
  if (unequal.length === 0) return [continuous, resumed];
  throw new TritiumError(
    'stage',
    `resume qualification failed: at step ${step} the two runs differ in ${unequal.join(', ')}, so ${meaning}; check the runtime with \`tritium doctor\`, then prepare a new experiment`,
  );
}

/** Compares the two runs before either has resumed, so that nondeterminism is not blamed on resuming. */
export function comparePrefix({ params }: ExperimentWorker): void {
  const step = params.plan.resume_qualification.stop_step;
  const [{ files_sha256 }] = equalSeals(step, 'training is not repeatable here');
  writeJson(PREFIX_FILE, {
    status: 'passed',
    optimizer_step: step,
    adapter_optimizer_scheduler_rng_equal: true,
    exact_rollout_prefix_equal: true,
    evidence_sha256: files_sha256[EVIDENCE_FILE],
  });
}

export function prove(worker: ExperimentWorker): void {
  const { plan, plan_sha256, training } = worker.params;
  const { steps, stop_step } = plan.resume_qualification;
  const seals = equalSeals(steps, 'a checkpoint does not hold all of the state');
  const [{ runtime, files_sha256 }] = seals;
  const atStop = readSeal(qualificationCheckpoint('resumed', stop_step));
  const proof_sha256 = writeJson(PROOF_FILE, {
    status: 'passed',
    method: `${steps} continuous steps against ${stop_step} + ${steps - stop_step}, each run in a process of its own`,
    adapter_optimizer_scheduler_equal: true,
    exact_rollout_evidence_equal: true,
    rng_state_equal: true,
    // If no reward varied within a group, nothing was learned, and equal adapters show little.
    adapter_changed_after_resume: files_sha256[ADAPTER_WEIGHTS] !== atStop.files_sha256[ADAPTER_WEIGHTS],
    evidence_sha256: files_sha256[EVIDENCE_FILE],
    experiment_plan_sha256: plan_sha256,
    base_model: training.model,
    gpu: runtime.device.type === 'cuda' ? runtime.device.name : null,
    runtime_binding: runtime,
    checkpoints: seals,
    source_sha256: plan.source_sha256,
    limitation: 'It shows that resuming is exact on this runtime. It says nothing about the model.',
  });
  worker.record('qualification', { proof_sha256, runtime });
}

const DAEMON_TIMEOUT_MS = 30_000;

/** The stage after resume qualification. With --qualification-only it pauses the run, even with no client attached. */
export async function goAhead(worker: ExperimentWorker): Promise<void> {
  if (!process.env[QUALIFICATION_ONLY_VARIABLE]) return;
  worker.record('pause', {});
  // The pause ends this process.
  await sleep(DAEMON_TIMEOUT_MS);
  throw new TritiumError(
    'stage',
    'no daemon accepted the request to pause; repeat the command with --resume',
  );
}
