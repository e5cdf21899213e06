/** Folds a campaign's events into facts, whose size does not grow with the number of steps. */
import type { FrozenPlan } from '../../../events/frozen-plan.js';
import type { LedgerEvent } from '../../../events/vocabulary.js';
import type { RunHistory } from '../../recipe.js';
import type { CampaignParams } from './params.js';
import { evidenceIn, type MemorySample } from './ranks.js';
import type { CampaignRecord, Evaluation, RecordKind, StepValues, ValidationValues } from './records.js';

/** The steps that one launch trained. */
export interface Segment extends CampaignRecord<'segment'> {
  readonly launch: number;
  readonly attempt: number;
  /** The last checkpointed step. Later steps stay in the ledger, but are left out of the report. */
  completed_step: number;
  peak_resident_bytes: number;
  /** Memory samples of rank 0's GPU during these steps. */
  seen?: { readonly latest: MemorySample; readonly nvmlPeak: number };
}

interface ScoreTally {
  windows: number;
  total: number;
  /** The first window that did not follow the one before it. */
  misplaced?: { readonly found: number; readonly expected: number };
  score?: CampaignRecord<'score'>;
}

interface StageFacts {
  prepared?: CampaignRecord<'prepared'>;
  generated?: CampaignRecord<'generated'>;
  calibrated?: CampaignRecord<'calibrated'>;
  artifact?: CampaignRecord<'artifact'>;
  tallies: Map<Evaluation, ScoreTally>;
  comparisons: CampaignRecord<'comparison'>[];
  segments: Segment[];
  /** The step of each checkpoint that is neither pruned nor rewound, by the seq that saved it. */
  readonly checkpoints: Map<number, number>;
  readonly outputs: Map<string, { readonly digest: string; readonly bytes: number }>;
  sealed: boolean;
  /** The stage finished in doubt, and an amendment that keeps it will seal it. */
  held?: boolean;
  /** The scores when the stage's inputs were last seen unchanged. */
  checked?: Pick<StageFacts, 'tallies' | 'comparisons'>;
}

interface CampaignFacts {
  configDigest: string;
  attempt: number;
  /** The step that was checkpointed when the latest attempt began. */
  resumedFromStep: number;
  readonly inputDigests: Map<string, string>;
  readonly stages: Map<string, StageFacts>;
  /** The facts that each reset discarded, by the reset's seq. */
  readonly voided: Map<number, StageFacts>;
}

export const SCORING_STAGES = {
  'source-fp': 'score-source',
  'grown-fp': 'score-grown',
  'naive-salt-ptq': 'score-naive',
  calibrated: 'score-calibrated',
  'training-salt-artifact': 'score-artifact',
} as const satisfies Record<Evaluation, string>;

export type StageName =
  | 'prepare'
  | 'generate-text'
  | 'calibrate'
  | 'train'
  | 'export'
  | 'compare'
  | (typeof SCORING_STAGES)[Evaluation];

/** With this flag, `compare` also scores the source and the student before training, which then have no stages. */
export const SCORES_FLAG = '--scores';

export function hasStage({ stages }: Pick<FrozenPlan, 'stages'>, name: StageName): boolean {
  return stages.some((stage) => stage.name === name);
}

/** Names the stage that makes a score. */
export function scoringStage(plan: Pick<FrozenPlan, 'stages'>, evaluation: Evaluation): StageName {
  const isEarly = ['source-fp', 'grown-fp', 'calibrated'].includes(evaluation);
  const isInCompare = isEarly && plan.stages.some(({ run }) => [run].flat().includes(SCORES_FLAG));
  return isInCompare ? 'compare' : SCORING_STAGES[evaluation];
}

function getOrCreate<Key, Value>(map: Map<Key, Value>, key: Key, empty: () => Value): Value {
  const value = map.get(key) ?? empty();
  map.set(key, value);
  return value;
}

export function stageFacts(facts: CampaignFacts, name: string): StageFacts {
  return getOrCreate(facts.stages, name, () => ({
    tallies: new Map(),
    comparisons: [],
    segments: [],
    checkpoints: new Map(),
    outputs: new Map(),
    sealed: false,
  }));
}

export function tallyOf(
  { facts, history }: PreparedCampaign,
  evaluation: Evaluation,
): ScoreTally | undefined {
  return stageFacts(facts, scoringStage(history.plan, evaluation)).tallies.get(evaluation);
}

export function completedStep(facts: CampaignFacts): number {
  return [...stageFacts(facts, 'train').checkpoints.values()].reduce((a, b) => Math.max(a, b), 0);
}

/** The segments that have a step in the report. */
export function committedSegments(facts: CampaignFacts): Segment[] {
  return stageFacts(facts, 'train').segments.filter((each) => each.completed_step > each.resumed_from_step);
}

/** A record whose kind tells the type of its data. */
type TypedRecord = { [Kind in RecordKind]: { kind: Kind; data: CampaignRecord<Kind> } }[RecordKind];

function addRecord(facts: CampaignFacts, { data: record }: LedgerEvent<'stage.record'>): void {
  const stage = stageFacts(facts, record.stage);
  const { kind, data } = record as unknown as TypedRecord;
  const tally = (evaluation: Evaluation) =>
    getOrCreate(stage.tallies, evaluation, (): ScoreTally => ({ windows: 0, total: 0 }));
  if (kind === 'prepared') stage.prepared = data;
  if (kind === 'generated') stage.generated = data;
  if (kind === 'calibrated') stage.calibrated = data;
  if (kind === 'artifact') stage.artifact = data;
  if (kind === 'comparison') stage.comparisons.push(data);
  if (kind === 'score') tally(data.evaluation).score = data;
  if (kind === 'segment') {
    stage.segments.push({
      ...data,
      launch: record.launch,
      attempt: facts.attempt,
      completed_step: data.resumed_from_step,
      peak_resident_bytes: 0,
    });
  }
  if (kind === 'window') {
    const soFar = tally(data.evaluation);
    if (data.index !== soFar.windows) soFar.misplaced ??= { found: data.index, expected: soFar.windows };
    soFar.windows++;
    soFar.total += data.negative_log_likelihood;
  }
}

function rewind(facts: CampaignFacts): void {
  const step = completedStep(facts);
  facts.resumedFromStep = Math.min(facts.resumedFromStep, step);
  for (const segment of stageFacts(facts, 'train').segments) {
    segment.completed_step = Math.min(segment.completed_step, step);
  }
}

function openSegment(facts: CampaignFacts, of: { stage: string; launch: number }): Segment | undefined {
  const segment = facts.stages.get(of.stage)?.segments.at(-1);
  return segment?.launch === of.launch ? segment : undefined;
}

function evolve(facts: CampaignFacts, event: LedgerEvent): void {
  switch (event.type) {
    case 'run.created':
    case 'run.amended':
      facts.configDigest = event.data.source_digest;
      break;
    case 'input.frozen':
      facts.inputDigests.set(event.data.path, event.data.digest);
      break;
    case 'attempt.started':
      facts.attempt = event.data.attempt;
      facts.resumedFromStep = completedStep(facts);
      break;
    case 'stage.record':
      addRecord(facts, event);
      break;
    case 'stage.metric': {
      const segment = openSegment(facts, event.data);
      const peak = event.data.values.peak_resident_bytes;
      if (segment && typeof peak === 'number') {
        segment.peak_resident_bytes = Math.max(segment.peak_resident_bytes, peak);
      }
      const latest = evidenceIn(event.data.values)[0]?.memory;
      if (segment && latest)
        segment.seen = { latest, nvmlPeak: Math.max(segment.seen?.nvmlPeak ?? 0, latest.nvml_used ?? 0) };
      break;
    }
    case 'checkpoint.saved': {
      const step = event.data.step ?? 0;
      stageFacts(facts, event.data.stage).checkpoints.set(event.seq, step);
      const segment = openSegment(facts, event.data);
      if (segment) segment.completed_step = step;
      break;
    }
    case 'checkpoint.dropped': {
      const stage = stageFacts(facts, event.data.stage);
      const isDiscarded = event.data.as === 'discarded';
      // `--fresh` and `gc` delete a finished run's checkpoints, which undoes none of its steps.
      if (stage.sealed) break;
      stage.checkpoints.delete(event.data.checkpoint);
      if (isDiscarded) rewind(facts);
      break;
    }
    case 'launch.started':
    case 'launch.checked': {
      const stage = stageFacts(facts, event.type === 'launch.started' ? event.data.name : event.data.stage);
      stage.checked = { tallies: structuredClone(stage.tallies), comparisons: [...stage.comparisons] };
      break;
    }
    case 'stage.held':
      stageFacts(facts, event.data.stage).held = true;
      break;
    case 'stage.kept': {
      const stage = stageFacts(facts, event.data.stage);
      stage.sealed ||= stage.held === true;
      break;
    }
    case 'doubt.discarded': {
      const stage = stageFacts(facts, event.data.stage);
      Object.assign(stage, { held: false }, stage.checked);
      stage.outputs.clear();
      break;
    }
    case 'output.held':
    case 'evidence.recorded':
      stageFacts(facts, event.data.stage).outputs.set(event.data.path, event.data);
      break;
    case 'stage.sealed':
      stageFacts(facts, event.data.stage).sealed = true;
      break;
    case 'stage.reset':
      facts.voided.set(event.seq, stageFacts(facts, event.data.stage));
      facts.stages.delete(event.data.stage);
      rewind(facts);
      break;
    case 'stage.restored':
      facts.stages.set(
        event.data.stage,
        facts.voided.get(event.data.reset) ?? stageFacts(facts, event.data.stage),
      );
      break;
    default:
  }
}

export function campaignFacts(events: Iterable<LedgerEvent>): CampaignFacts {
  const facts: CampaignFacts = {
    configDigest: '',
    attempt: 0,
    resumedFromStep: 0,
    inputDigests: new Map(),
    stages: new Map(),
    voided: new Map(),
  };
  for (const event of events) evolve(facts, event);
  return facts;
}

/** A campaign that has been prepared, as the report and the validator see it. */
export interface PreparedCampaign {
  readonly history: RunHistory;
  readonly params: CampaignParams;
  readonly facts: CampaignFacts;
  readonly prepared: CampaignRecord<'prepared'>;
}

export interface Committed<Values> {
  readonly step: number;
  readonly segment: Segment;
  readonly values: Values;
}

function* committedMetrics({ facts, history }: PreparedCampaign): Generator<Committed<object>> {
  const byLaunch = new Map(stageFacts(facts, 'train').segments.map((segment) => [segment.launch, segment]));
  for (const event of history.events()) {
    if (event.type !== 'stage.metric') continue;
    const { launch, step, values } = event.data;
    const segment = byLaunch.get(launch);
    if (segment && step !== null && step <= segment.completed_step) yield { step, segment, values };
  }
}

/** Yields the steps that the final weights came from, leaving out those lost to a crash or a rewind. */
export function* committedSteps(campaign: PreparedCampaign): Generator<Committed<StepValues>> {
  for (const metric of committedMetrics(campaign)) {
    if (!('validation_perplexity' in metric.values)) yield metric as Committed<StepValues>;
  }
}

/** Yields each validation once. A launch that resumes at a validation step repeats it, and the first one counts. */
export function* committedValidations(campaign: PreparedCampaign): Generator<Committed<ValidationValues>> {
  let previous: number | undefined;
  for (const metric of committedMetrics(campaign)) {
    const { step, segment, values } = metric;
    if (!('validation_perplexity' in values)) continue;
    if (step === previous && step === segment.resumed_from_step) continue;
    previous = step;
    yield metric as Committed<ValidationValues>;
  }
}
