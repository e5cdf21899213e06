/** Every type of event, with the schema of its current version. docs/ledger-format.md explains them. */
import { z } from 'zod';
import { environmentRecorded } from './environment.js';
import { REPORT_DATA } from './reports.js';
import { isolation, sourcesRead } from './sources.js';
import { usageSample, usageTotals } from './usage.js';
import {
  budget,
  count,
  digest,
  evidence,
  failure,
  fileDigest,
  instant,
  json,
  measurement,
  milliseconds,
  positive,
  runId,
  runMarks,
  text,
} from './values.js';

const object = z.strictObject;

/** Launches count from 1 within a run, stages and services together. */
const launch = positive;
const ofStage = { stage: text, launch };
/** `offset` is where the line ends in the launch's spool, so that no line is read twice. */
const fromSpool = { ...ofStage, offset: positive };

const candidateValues = z.array(z.number().nullable());

const frozenBy = { plan: digest, source: text, source_digest: digest, budget, request: text };
const location = { folder: text, folder_id: text };

const outcome = z.enum(['completed', 'failed', 'exhausted', 'paused', 'cancelled', 'interrupted']);
export type Outcome = z.infer<typeof outcome>;

/** The triggers of the home's hook. `budget` means that the budget is nearly spent, and `stall` that a stage has stalled. */
export const occasion = z.enum([...outcome.options, 'budget', 'stall']);

/** What sets a launch's allowance. */
const bound = z.enum(['budget', 'deadline', 'reserve', 'limit']);
export type Bound = z.infer<typeof bound>;

/** Why the outputs of a launch that exited 0 may be incomplete, and how to avoid that next time. */
const exitDoubt = object({ reason: text, remedy: text });
export type ExitDoubt = z.infer<typeof exitDoubt>;

export const EVENT_DATA = {
  'ledger.created': object({
    ledger: text,
    public_key: text,
    /** `head` is the last signed head that was left of the ledger before, and `cause` what showed its loss. */
    succeeds: object({
      ledger: text.nullable(),
      head: text.nullable(),
      reason: text,
      cause: text,
    }).nullable(),
  }),
  /** `endorsement` is the old key's signed note that names the new one. */
  'key.rotated': object({ public_key: text, endorsement: text, reason: text }),
  'anchor.superseded': object({ anchor: digest, ledger: text, reason: text, marks: runMarks }),

  'run.created': object({
    name: text,
    key: text,
    ...location,
    ...frozenBy,
    carry: object({ id: text, ledger: text, run: runId, spent_ms: milliseconds, note: digest }).nullable(),
  }),
  'run.amended': object({ reason: text, changes: z.array(text), ...frozenBy }),
  'run.moved': object(location),
  'run.closed': object({ as: z.enum(['cancelled', 'superseded', 'carried']), reason: text }),
  'input.frozen': evidence,
  'input.released': object({ path: text }),
  /** `manifest` is the blob that lists which input files the content store holds. */
  'sources.stored': object({ manifest: digest }),

  'attempt.started': object({
    attempt: positive,
    host: text,
    processor: text,
    version: text,
    request: text.nullable(),
  }),
  'attempt.waiting': object({ stage: text, gpus: positive }),
  'attempt.halting': object({ outcome, failure }),
  'attempt.ended': object({ attempt: positive, outcome, failure: failure.nullable() }),
  'environment.recorded': environmentRecorded,
  'budget.tick': object({ spent_ms: milliseconds, clock: instant }),
  'budget.rebased': object({ clock: instant }),

  'launch.started': object({
    launch,
    role: z.enum(['stage', 'service']),
    name: text,
    clock: instant,
    allowance_ms: positive.nullable(),
    grace_ms: milliseconds,
    bound: bound.nullable(),
    gpus: z.array(text),
    port: positive.nullable(),
    /** The blob of the inputs' inode numbers and change times, which shows a change that was undone. */
    stamps: digest.nullable(),
    /** If `stamps` is a blob that several launches share: the stamps that add to it, or replace some of it. */
    touched: digest.nullish(),
    reads: sourcesRead.optional(),
    /** A job that is to be isolated has this in `job.started`, since only its node can say. */
    isolation: isolation.optional(),
    /** The blob that identifies the files that are mounted over or hidden, which shows if one is replaced. */
    mount_points: digest.optional(),
    /** The trees that a checkout came from which the launch may still read, and which are therefore watched. */
    origins: z.array(text).optional(),
  }),
  /** The launch's inputs were unchanged up to here. `touched` is the blob of the stamps that have changed without a write. */
  'launch.checked': object({ ...ofStage, touched: digest.nullable() }),
  /** A file that the launch could read has changed. `since` is the wall time at which all were last seen unchanged. */
  'input.changed': object({ ...ofStage, path: text, since: count }),
  'launch.adopted': object({ launch }),
  'launch.stopping': object({ launch, failure: failure.nullable() }),
  /** The programs that were still alive after the command had exited, and that the guard had to end. */
  'launch.killed': object({ launch, processes: z.array(text).min(1) }),
  /** `offset` is where the sample ends in the guard's file, so that none is read twice. */
  'launch.sampled': usageSample.extend({ launch, offset: positive }),
  'launch.ended': object({
    launch,
    /** `lost` means that the guard left no record. `stall` and `memory` name the stage's key that stopped it. */
    cause: z.enum(['exit', 'deadline', 'stopped', 'unneeded', 'lost', 'stall', 'memory']),
    phase: z.enum(['run', 'check', 'sync']),
    code: count.nullable(),
    signal: positive.nullable(),
    duration_ms: milliseconds,
    /** If present, the outputs are held in doubt instead of being sealed. */
    doubt: exitDoubt.optional(),
    usage: usageTotals.optional(),
  }),
  'service.ready': object({ launch, answer: digest.nullable() }),

  /** What the executor says of a job. A null `state` means that it lists no such job, or could not be asked. */
  'job.reported': object({
    launch,
    job: text.nullable(),
    /** `state` and `reason` are in the executor's own terms, and only shown. */
    state: text.nullable(),
    reason: text.nullable(),
    /** What `state` means to tritium, if anything. `evicted` is a job that was ended from outside. */
    meaning: z.enum(['queued', 'running', 'finished', 'evicted', 'out of memory']).optional(),
    remedy: text.optional(),
  }),
  /** `clock` and `started_at` place the start on the daemon's clocks. `allowance_ms` is what the guard took. */
  'job.started': object({
    launch,
    job: text,
    node: text,
    clock: instant,
    started_at: count,
    allowance_ms: milliseconds.nullable(),
    bound: bound.nullable(),
    isolation: isolation.optional(),
  }),
  /** The job's executor started a part of it outside its sandbox, so the launch counts as not isolated. */
  'job.unisolated': object({ launch, reason: text }),
  'job.ended': object({ launch, duration_ms: milliseconds }),

  ...REPORT_DATA,
  'stage.record': object({ ...fromSpool, kind: text, data: json }),
  'stage.refusal': object({ ...fromSpool, kind: z.enum(['input', 'altered']), message: text }),
  'spool.rejected': object({ ...fromSpool, reason: text }),
  'checkpoint.saved': object({
    ...fromSpool,
    step: count.nullable(),
    /** The files, or the digest of a blob that lists them when they are too many for an event. */
    files: z.union([z.array(fileDigest).min(1), digest]),
  }),
  /** The stage has no more use for its checkpoints with a file at or under that path, so they are pruned. */
  'checkpoint.released': object({ ...fromSpool, path: text }),
  /** `checkpoint` is the seq of its `checkpoint.saved`. A pruned one is deleted, a discarded one moved aside. */
  'checkpoint.dropped': object({ stage: text, checkpoint: positive, as: z.enum(['pruned', 'discarded']) }),

  /** The values are in the order of the rule's candidates. A value that was not finite is null. */
  'selection.made': object({
    ...ofStage,
    chosen: text,
    accepted: z.boolean(),
    scores: candidateValues,
    seconds: candidateValues.nullable(),
    baseline: z.number().nullable(),
    prior_looks: count,
  }),
  /** Recorded just before its launch starts. `selection` is the seq of the run's newest `selection.made`. */
  'holdout.used': evidence.extend({ ...ofStage, selection: positive }),
  /** A holdout was replaced while it was hidden from this launch, which could then read the new file. */
  'holdout.exposed': object({ launch, path: text }),

  'evidence.recorded': evidence.extend(ofStage),
  /** A launch finished, but its work is in doubt. These stand in for its evidence and seal until the user decides. */
  'output.held': evidence.extend(ofStage),
  'stage.held': object(ofStage),
  'doubt.discarded': object({ stage: text }),
  'stage.sealed': object(ofStage),
  /** A copy of another stage's sealed output. These come just before their `stage.reused`. */
  'output.reused': evidence.extend({ stage: text }),
  /** Seals a stage without a launch. `copied_from` is `made_by`, or a stage that has reused its outputs too. */
  'stage.reused': object({
    stage: text,
    made_by: object({ run: runId, name: text, stage: text }),
    copied_from: object({ run: runId, stage: text }),
    /** The weakest isolation of the launches that made the outputs, and the last metrics that they reported. */
    isolation: isolation.shape.method,
    metrics: z.record(text, measurement),
  }),
  'stage.failed': object({ ...ofStage, failure }),
  'stage.interrupted': object({
    ...ofStage,
    by: z.enum(['request', 'crash', 'budget', 'scheduler', 'shutdown']),
  }),
  /** An amendment voids all that the stage had sealed, saved or recorded. */
  /** Part of an amendment, unless it is `outdated`: the work was done without a stage that has sealed since. */
  'stage.reset': object({ stage: text, outdated: z.literal(true).optional() }),
  /** Between attempts, an `optional` stage that was passed over gets its tries back. */
  'stage.retried': object({ stage: text }),

  /** An amendment keeps the stage's seal or checkpoints, in doubt or not, although it affects the stage. */
  'stage.kept': object({ stage: text }),
  /** The work that the event `reset` voided counts again. `keep` lists the paths that came back with it. */
  'stage.restored': object({ stage: text, reset: positive, keep: z.array(text) }),
  /** While a run is under way, an input that no running stage reads differs at `file`. Null means that it was restored. */
  'input.edited': object({ path: text, file: text.nullable() }),
  'evidence.altered': object({ path: text, expected: digest, found: digest.nullable() }),
  'evidence.restored': object({ path: text }),
  /** What a launch that did not seal left at an output path. It is no evidence, but shows `gc` whose bytes those are. */
  'output.abandoned': evidence.extend(ofStage),
  'recovery.moved': object({ path: text, to: text }),
  'recovery.returned': object({ path: text, from: text }),
  'report.written': object({ path: text, digest, through: positive }),

  /** What is pruned between these two is deleted before the second. `bytes` is its size. */
  'gc.started': object({ bytes: count }),
  'gc.finished': object({}),
  /** A `cache` is a frozen input that a recipe can make again, and `sources` a closed run's tree of copies. */
  'file.pruned': object({
    path: text,
    kind: z.enum(['cache', 'bytecode', 'sources', 'recovery']),
    bytes: count,
  }),
  /** The run gives up its stored copies of at least `min_bytes` each. `bytes` is their size. */
  'copies.pruned': object({ min_bytes: count, bytes: count }),

  /** A `stall` has the failure of the stage that stalled. */
  'hook.due': object({ on: z.enum([...occasion.options, 'test']), failure: failure.optional() }),
  /** `due` is the seq of its `hook.due`. */
  'hook.started': object({ due: positive }),
  /** After `lost`, the hook is still due. */
  'hook.ended': object({
    due: positive,
    outcome: z.enum(['succeeded', 'failed', 'lost', 'unwanted']),
    message: text.nullable(),
  }),

  /** `envelope` is the blob of the signed provenance of a sealed output. */
  'run.attested': object({ stage: text, path: text, digest, envelope: digest }),
  /** `signature` is the blob of an OpenSSF signature of `path`, which is the sealed `output` or inside it. `public_key` is PEM. */
  'model.signed': object({
    stage: text,
    output: text,
    digest,
    path: text,
    public_key: text,
    signature: digest,
  }),
  /** The files with these digests hold the value of one of the plan's `secrets`. */
  'secret.found': object({ digests: z.array(digest).min(1) }),
  /** Recorded just before a `run.exported`. `files` is the blob that lists the evidence left out of that bundle. */
  'evidence.withheld': object({ files: digest }),
  /** A bundle ends in this event, so that a truncated one is detected. Each of its `ancestors` gets one just before. */
  'run.exported': object({
    evidence: z.boolean(),
    ancestors: z.array(runId).min(1).optional(),
    /** The run's ancestors that the bundle does not hold. */
    left_out: z.array(runId).min(1).optional(),
  }),
} as const;

export type EventType = keyof typeof EVENT_DATA;
export type EventData<Type extends EventType> = z.infer<(typeof EVENT_DATA)[Type]>;

/** An event before the ledger has appended it. */
export type Draft<Type extends EventType = EventType> = {
  [T in Type]: { readonly type: T; readonly data: EventData<T> };
}[Type];

export interface Envelope {
  readonly seq: number;
  readonly prev: string;
  readonly run: string | null;
  readonly n: number;
  readonly v: number;
  readonly at: number;
}

export type LedgerEvent<Type extends EventType = EventType> = Envelope & Draft<Type>;
