/** Sets the campaign's own worker to one stage in a scratch folder, from what the ledger holds. It imports no engine. */
import { symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { planFor, unfitToReplay, type Original } from '../../../audit/reexecution/reexecution.js';
import { stageOf, type Submission } from '../../../events/frozen-plan.js';
import type { ResumeFile, StageMemory } from '../../../events/spool.js';
import type { FileDigest } from '../../../events/values.js';
import { describeDifference } from '../../../evidence/comparison.js';
import { entryExists } from '../../../platform/files/paths.js';
import { digestFile } from '../../../platform/hashing/digest.js';
import { placementKeys, placementOf, runsAsJob } from '../../../projections/run/placement.js';
import { plannedStage, stageState } from '../../../projections/run/rules.js';
import { memoryOf } from '../../../protocol/resume-file.js';
import { withPathsResolved } from '../paths.js';
import type { StageName } from '../rules/facts.js';
import { campaignParams, type CampaignParams } from '../rules/params.js';
import type { CampaignRecord } from '../rules/records.js';

export interface Errand {
  readonly stage: StageName;
  readonly params?: Partial<CampaignParams>;
  readonly checkpoints?: StageMemory['checkpoints'];
  /** Files of the run's folder that the stage reads from its own. */
  readonly borrows?: readonly FileDigest[];
}

function resumeFileFor({ store, run, plan }: Original, errand: Errand): ResumeFile {
  const params = withPathsResolved(campaignParams.parse(plan.params), run.folder);
  const needs = plannedStage(plan, errand.stage).needs.map(
    (name) => [name, { ...memoryOf(store, run, name), outputs: stageState(run, name).outputs }] as const,
  );
  return {
    version: 1,
    run: run.id,
    folder: run.folder,
    stage: errand.stage,
    attempt: 1,
    params: { ...params, ...errand.params },
    keep: [],
    inputs: [],
    holdouts: [],
    checkpoints: errand.checkpoints ?? [],
    records: [],
    needs: Object.fromEntries(needs),
  };
}

/** The ladder student's start, if the run has one. */
export function calibrationOf({ run }: Original): readonly FileDigest[] {
  return run.stages.get('calibrate')?.outputs ?? [];
}

export async function workerPlan(original: Original, errand: Errand, scratch: string): Promise<Submission> {
  for (const { path, digest: expected } of errand.borrows ?? []) {
    const source = join(original.run.folder, path);
    const found = entryExists(source) ? await digestFile(source) : null;
    if (found !== expected) throw unfitToReplay(describeDifference({ path: source, expected, found }));
    symlinkSync(source, join(scratch, path));
  }
  writeFileSync(join(scratch, 'resume.json'), JSON.stringify(resumeFileFor(original, errand)));
  const worker = ['env', 'TRITIUM_RESUME=resume.json', '{{tritium}}', 'campaign', 'stage', errand.stage];
  const stage = plannedStage(original.plan, errand.stage);
  const { gpus } = stage;
  const placement = placementOf(stage);
  // The auditor's machine cannot stand in for a cluster's GPUs or nodes.
  const job = runsAsJob(stage) && (gpus || placement.settings.nodes > 1) ? placementKeys(placement) : {};
  return planFor(scratch, stageOf({ name: errand.stage, run: worker, gpus, ...job }));
}

export function instructionSetsIn({ records }: Pick<StageMemory, 'records'>): string[] {
  return records.flatMap(({ kind, data }) =>
    kind === 'segment' ? [(data as CampaignRecord<'segment'>).instruction_set] : [],
  );
}

/** The kernels are meant to give the same bits everywhere, but only the same ones are held to that. */
export function otherKernels({ store, run }: Original, here: string | undefined): string | null {
  const elsewhere = instructionSetsIn(memoryOf(store, run, 'train')).find((each) => each !== here);
  return elsewhere === undefined
    ? null
    : `it ran with ${elsewhere} kernels, and this machine has ${String(here)}`;
}
