/**
 * `audit replay` for a campaign. It repeats a range of steps and, without `--to`, the export and the scores, by
 * running the campaign's own worker in a scratch folder. No engine is loaded here.
 */
import { mkdtempSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import {
  replaySubmission,
  type Comparison,
  type RecordedRun,
  type Reexecution,
  type Workplace,
} from '../../audit/replay/reexecution.js';
import { cannotReplay } from '../../audit/replay/stored-inputs.js';
import type { LedgerReader } from '../../client/ledger-reader.js';
import { TritiumError } from '../../errors.js';
import { canonicalJson } from '../../events/canonical.js';
import { stageWithDefaults, type Submission } from '../../events/frozen-plan.js';
import type { ResumeFile, StageMemory } from '../../events/spool.js';
import type { FileDigest, Measurement } from '../../events/values.js';
import type { LedgerEvent } from '../../events/vocabulary.js';
import { describeDifference } from '../../evidence/comparison.js';
import { displayPath } from '../../platform/files/names.js';
import { contains, entryExists } from '../../platform/files/paths.js';
import { digestFile } from '../../platform/hashing/digest.js';
import { checkpointFiles } from '../../projections/run/listings.js';
import { placementKeys, placementOf, runsAsJob } from '../../projections/run/placement.js';
import { plannedStage, stageState } from '../../projections/run/rules.js';
import type { Checkpoint } from '../../projections/run/state.js';
import { readStageMemory } from '../../protocol/resume-file.js';
import { withPathsResolved } from './config/paths.js';
import { COMPARED_TEXTS, type CampaignRecord, type RecordKind } from './rules/records.js';
import { closenessOn } from './rules/comparison.js';
import { SCORES_FLAG, scoringStage, type StageName } from './rules/facts.js';
import { campaignParams, type CampaignParams } from './rules/params.js';

interface ReplayTask {
  readonly stage: StageName;
  readonly flags?: readonly string[];
  readonly params?: Partial<CampaignParams>;
  readonly checkpoints?: StageMemory['checkpoints'];
  /** Files of the run's folder that the stage reads, which are linked into the scratch folder. */
  readonly linkedFiles?: readonly FileDigest[];
}

function buildResumeFile({ store, run, plan }: RecordedRun, task: ReplayTask, folder: string): ResumeFile {
  const params = withPathsResolved(campaignParams.parse(plan.params), folder);
  const needs = plannedStage(plan, task.stage).needs.map(
    (name) =>
      [name, { ...readStageMemory(store, run, name), outputs: stageState(run, name).outputs }] as const,
  );
  return {
    version: 1,
    run: run.id,
    folder,
    stage: task.stage,
    attempt: 1,
    params: { ...params, ...task.params },
    keep: [],
    inputs: [],
    holdouts: [],
    checkpoints: task.checkpoints ?? [],
    records: [],
    needs: Object.fromEntries(needs),
  };
}

/** Returns the calibrated student's file, if the run has one. */
function calibrationOutputs({ run }: RecordedRun): readonly FileDigest[] {
  return run.stages.get('calibrate')?.outputs ?? [];
}

/** Returns the file of the teacher's own text, if the run has one. */
function generationOutputs({ run }: RecordedRun): readonly FileDigest[] {
  return run.stages.get('generate-text')?.outputs ?? [];
}

async function workerPlan(
  original: RecordedRun,
  task: ReplayTask,
  { folder, root }: Workplace,
): Promise<Submission> {
  const scratch = mkdtempSync(join(root, 'campaign-'));
  // A bundle's paths are a stranger's, and this runs outside the jail. So the links come last, and stay in `scratch`.
  writeFileSync(join(scratch, 'resume.json'), JSON.stringify(buildResumeFile(original, task, folder)));
  for (const { path, digest: expected } of task.linkedFiles ?? []) {
    if (!contains(scratch, join(scratch, path)))
      throw new TritiumError(
        'unestablished',
        `the run names ${displayPath(path)}, outside its folder, which no campaign does; ask for another export`,
      );
    const source = join(folder, path);
    const found = entryExists(source) ? await digestFile(source) : null;
    if (found !== expected) throw cannotReplay(describeDifference({ path: source, expected, found }));
    symlinkSync(source, join(scratch, path));
  }
  const command = ['{{tritium}}', 'campaign', 'stage', task.stage, ...(task.flags ?? [])];
  const worker = ['env', 'TRITIUM_RESUME=resume.json', ...command];
  const stage = plannedStage(original.plan, task.stage);
  const { gpus } = stage;
  const placement = placementOf(stage);
  // The auditor's machine cannot stand in for a cluster's GPUs or nodes.
  const job = runsAsJob(stage) && (gpus || placement.settings.nodes > 1) ? placementKeys(placement) : {};
  return replaySubmission(scratch, stageWithDefaults({ name: task.stage, run: worker, gpus, ...job }));
}

function workOf(original: RecordedRun, task: ReplayTask): Omit<Reexecution, 'what' | 'compare'> {
  return {
    stage: plannedStage(original.plan, task.stage),
    checkpoint: task.linkedFiles,
    remakesOutputs: false,
    submissionIn: (place) => workerPlan(original, task, place),
  };
}

function instructionSetsIn(records: StageMemory['records']): string[] {
  return records.flatMap(({ kind, data }) =>
    kind === 'segment' ? [(data as CampaignRecord<'segment'>).instruction_set] : [],
  );
}

/** Says if the run used other kernels than this machine has. Only the same kernels must give the same bits. */
function otherKernels({ store, run }: RecordedRun, here: string | undefined): string | null {
  const { records } = readStageMemory(store, run, 'train');
  const other = instructionSetsIn(records).find((each) => each !== here);
  return other === undefined ? null : `it ran with ${other} kernels, and this machine has ${String(here)}`;
}

interface StepRange {
  /** Undefined means step 0, the untrained student. */
  readonly from: Checkpoint | undefined;
  readonly to: Checkpoint & { readonly step: number };
}

type StepFlags = Partial<Record<'from' | 'to', number>>;

function chooseRange({ run }: RecordedRun, flags: StepFlags): StepRange {
  const kept = stageState(run, 'train').checkpoints.map((each) => ({ ...each, step: each.step ?? 0 }));
  if (kept.length === 0) {
    const when = stageState(run, 'train').state === 'sealed' ? 'left, after `tritium gc`,' : 'yet';
    throw new TritiumError('unestablished', `run ${run.id} has no checkpoint ${when} to compare with`);
  }
  const to = kept.findLast(({ step }) => step === (flags.to ?? step));
  const from = kept.findLast(({ step }) => step < (to?.step ?? 0) && step === (flags.from ?? step));
  if (to && (from || !flags.from)) return { from, to };
  const steps = [0, ...kept.map(({ step }) => step)].join(', ');
  throw new TritiumError('input', `--from and --to must be two of the kept steps, in order: ${steps}`);
}

/** Returns the last recorded loss of each step. After a crash, some steps are recorded twice. */
function lossesIn(events: Iterable<LedgerEvent>, { from, to }: StepRange): Map<number, Measurement> {
  const losses = new Map<number, Measurement>();
  for (const { type, data } of events) {
    if (type !== 'stage.metric' || data.stage !== 'train' || data.step === null) continue;
    const { loss } = data.values;
    if (loss !== undefined && data.step > (from?.step ?? 0) && data.step <= to.step)
      losses.set(data.step, loss);
  }
  return losses;
}

function savedFiles(again: LedgerReader, id: string): FileDigest[] {
  const saved = [...again.events({ run: id })].findLast((event) => event.type === 'checkpoint.saved');
  return saved ? checkpointFiles(saved.data, (digest) => JSON.parse(again.blob(digest))) : [];
}

function compare({ store, run }: RecordedRun, range: StepRange, again: LedgerReader, id: string): Comparison {
  const { to } = range;
  const recorded = lossesIn(store.events({ run: run.id, through: to.seq }), range);
  const repeated = [...lossesIn(again.events({ run: id }), range)];
  const digests = new Map(savedFiles(again, id).map(({ path, digest }) => [path, digest]));
  const firstDiverged = repeated.filter(([step, loss]) => recorded.get(step) !== loss).slice(0, 1);
  const differences = [
    ...firstDiverged.map(
      ([step, loss]) =>
        `the loss of step ${step} came out as ${String(loss)}, but the ledger has ${String(recorded.get(step))}`,
    ),
    ...to.files
      .filter(({ path, digest }) => digests.get(path) !== digest)
      .map(
        ({ path, digest }) =>
          `${path} came out as ${digests.get(path) ?? 'nothing'}, but the ledger has ${digest}`,
      ),
  ];
  return { compared: repeated.length + to.files.length, differences, other_conditions: null };
}

function stepsReexecution(original: RecordedRun, flags: StepFlags): Reexecution {
  const range = chooseRange(original, flags);
  const { from, to } = range;
  const task: ReplayTask = {
    stage: 'train',
    params: { last_step: to.step, checkpoint_every: to.step, validate_every: undefined },
    checkpoints: from ? [{ step: from.step, files: from.files }] : [],
    linkedFiles: [
      ...stageState(original.run, 'prepare').outputs,
      ...generationOutputs(original),
      ...calibrationOutputs(original),
      ...(from?.files ?? []),
    ],
  };
  return {
    what: `steps ${(from?.step ?? 0) + 1} to ${to.step}`,
    ...workOf(original, task),
    compare: (again, id) => Promise.resolve(compare(original, range, again, id)),
  };
}

const RESULT_STAGES: readonly StageName[] = [
  'export',
  'generate-text',
  'score-source',
  'score-grown',
  'score-naive',
  'calibrate',
  'score-calibrated',
  'score-artifact',
  'compare',
];

function stageRecords(again: LedgerReader, id: string): StageMemory['records'] {
  return [...again.events({ run: id })].flatMap(({ type, data }) => (type === 'stage.record' ? [data] : []));
}

function taskForStage(original: RecordedRun, stage: StageName): ReplayTask {
  const start = calibrationOutputs(original);
  if (stage === 'calibrate') return { stage, linkedFiles: generationOutputs(original) };
  if (stage === 'compare' && scoringStage(original.plan, 'calibrated') === stage)
    return { stage, flags: [SCORES_FLAG], linkedFiles: start };
  if (stage !== 'export') return { stage, linkedFiles: stage === 'score-calibrated' ? start : [] };
  const state = stageState(original.run, 'train').checkpoints.at(-1)?.files ?? [];
  return { stage, params: { artifact: 'model.gguf' }, linkedFiles: [...start, ...state] };
}

/** A stage's last record is its result, such as a file's digest. `compare` has one for each text and score. */
function resultIn(records: StageMemory['records'], stage: StageName): Record<string, unknown> {
  if (stage !== 'compare') return (records.at(-1)?.data ?? {}) as Record<string, unknown>;
  const ofKind = <Kind extends RecordKind>(kind: Kind) =>
    records.filter((record) => record.kind === kind).map(({ data }) => data as CampaignRecord<Kind>);
  return Object.fromEntries<unknown>([
    ...COMPARED_TEXTS.map((text) => [text, closenessOn(text, ofKind('comparison')) ?? null] as const),
    ...ofKind('score').map((score) => [score.evaluation, score] as const),
  ]);
}

function resultReexecution(original: RecordedRun, stage: StageName): Reexecution {
  const { store, run } = original;
  const task = taskForStage(original, stage);
  return {
    what: `stage ${stage}`,
    ...workOf(original, task),
    compare(again, id) {
      const recorded = resultIn(readStageMemory(store, run, stage).records, stage);
      const repeated = Object.entries(resultIn(stageRecords(again, id), stage));
      const differences = repeated
        .map(([key, value]) => [key, canonicalJson(value), canonicalJson(recorded[key] ?? null)] as const)
        .filter(([, now, then]) => now !== then)
        .map(([key, now, then]) => `${key} came out as ${now}, but the ledger has ${then}`);
      return Promise.resolve({ compared: repeated.length, differences, other_conditions: null });
    },
  };
}

export function campaignReexecutions(original: RecordedRun, flags: StepFlags): Reexecution[] {
  const { run } = original;
  const steps = stepsReexecution(original, flags);
  const results = RESULT_STAGES.filter(
    (name) => flags.to === undefined && run.stages.get(name)?.state === 'sealed',
  );
  // Only training records this machine's kernels, and it is replayed first.
  let here: string | undefined;
  return [steps, ...results.map((stage) => resultReexecution(original, stage))].map((work) => ({
    ...work,
    async compare(again, id, folder) {
      here ??= instructionSetsIn(stageRecords(again, id))[0];
      return { ...(await work.compare(again, id, folder)), other_conditions: otherKernels(original, here) };
    },
  }));
}
