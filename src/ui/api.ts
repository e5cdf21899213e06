/** What the routes of `tritium ui` answer. */
import type { Verification } from '../audit/findings.js';
import type { Lineage } from '../audit/lineage.js';
import type { Failure } from '../errors.js';
import type { Evidence } from '../events/values.js';
import type { LedgerEvent } from '../events/vocabulary.js';
import type { NoPatchReason, SourceChange } from '../projections/comparing/changes.js';
import type { Param } from '../projections/comparing/params.js';
import type { RunSummary, Totals } from '../projections/comparing/rows.js';
import type { Forecast } from '../projections/history/forecast.js';
import type { RunStatus, StageStatus } from '../projections/status.js';
import type { NextStep } from '../views/next-steps.js';

export * from './routes.js';

export interface Answers {
  runs: RunsAnswer;
  compare: CompareAnswer;
  run: RunAnswer;
  logs: LogsAnswer;
  sources: SourcesAnswer;
  outputs: OutputsAnswer;
  events: EventsAnswer;
}

/** What any route answers with a status of 400 or more. */
export interface Refusal {
  error: Pick<Failure, 'kind' | 'message'>;
}

export interface Paging {
  page: number;
  pages: number;
  /** How many items all the pages have. */
  matching: number;
}

export interface Row extends RunSummary {
  /** Names it in a comparison: the id, and for a member a colon and the member's name. */
  key: string;
  /** The state to show, which says how a closed run was closed. */
  shown_state: string;
  /** How many members the run has. */
  members: number;
  /** The text of each of the table's `columns`. */
  cells: string[];
  budget: RunStatus['budget'];
  stages: { sealed: number; total: number; running: Pick<StageStatus, 'name' | 'progress'>[] };
  forecast: ForecastNote | null;
  /** Whether a sealed output was seen altered, or the run's last verification found a problem. */
  altered: boolean;
}

export interface ForecastNote extends Forecast {
  text: string;
}

/** Something about a run that a person should know. Commands in `text` are between backticks. */
export interface Note {
  text: string;
  tone?: 'warning' | 'bad';
}

export interface Overview {
  home: string;
  daemon: boolean;
  /** Set if the ledger is not signed, or disagrees with its anchor. A run's `notes` then say so too. */
  ledger_problem: string | null;
  running: Row[];
  waiting: { row: Row; reason: string }[];
  gpus: { gpu: string; run: string; name: string; stage: string }[];
  /** The newest few runs that need a person, and how many do. */
  attention: { row: Row; notes: Note[]; steps: NextStep[] }[];
  needing_attention: number;
}

export interface RunsAnswer extends Paging {
  overview: Overview;
  /** The parameters and metrics to show. `sort` takes a title, or id, name, state, date, time or gpu_hours. */
  columns: { kind: 'column' | 'param' | 'metric'; title: string }[];
  rows: Row[];
  totals: Totals;
  in_home: number;
  states: readonly string[];
  /** Why the query was not understood. There are then no rows. */
  problem: string | null;
}

/** What every view of one run has. */
export interface RunHead {
  status: RunStatus;
  forecast: ForecastNote | null;
  notes: Note[];
  steps: NextStep[];
  /** The seqs of its first and newest event. */
  first: number;
  last: number;
  /** Only for a run as it stood earlier: the last event that counts. */
  at: Pick<LedgerEvent, 'seq' | 'at' | 'type'> | null;
  /** The newest events that began or ended an attempt, settled a stage or amended the run, oldest first. */
  milestones: { seq: number; at: number; text: string }[];
  verifying: Verifying;
  /** The outputs that differ on disk, apart from those that the daemon has recorded as altered. */
  changed: ChangedOutput[];
}

export interface ChangedOutput {
  path: string;
  /** False if that is not known: it is too large to read unasked, or the run's folder is gone. */
  altered: boolean;
  text: string;
}

export type Verifying =
  | { state: 'unasked' }
  /** `share` is from 0 to 1 within the phase. */
  | { state: 'running'; phase: 'waiting' | 'ledger' | 'files'; share: number; detail: string }
  /** `events_since` counts the run's events that it did not cover. */
  | { state: 'done'; at: number; events_since: number; verification: Verification }
  | { state: 'failed'; at: number; message: string };

export interface CurveAnswer {
  /** The `key` of its row. */
  run: string;
  metric: string;
  stage: string;
  /** How many points were reported. */
  reported: number;
  x: number[];
  /** Null stands for NaN and the infinities. */
  y: (number | null)[];
}

export interface Curves {
  curves: CurveAnswer[];
  /** Under 1 while a long history is being read. The curves then have only a sample of the points. */
  share_read: number;
}

export type RunAnswer = RunHead & Curves;

export interface LogsAnswer extends RunHead {
  launches: { launch: number; name: string; running: boolean }[];
  /** Null if nothing has been launched. */
  launch: number | null;
  /** Oldest first, masked, and as a terminal would leave them. `offset` is where a line starts in the file. */
  lines: { offset: number; text: string }[];
  /** The `before` that gives earlier lines, unless the start was reached. A search may stop early, with few lines. */
  earlier: number | null;
  bytes: number;
  /** Why the log cannot be shown. */
  problem: string | null;
}

export interface SourceFile {
  path: string;
  /** A secret file has none. */
  digest: string | null;
  /** Why its text is not shown. */
  reason: NoPatchReason | null;
}

export interface SourcesAnswer extends RunHead, Paging {
  /** The plan file, then code and config, then the rest. */
  files: SourceFile[];
  /** The file at `path`, or by default the first. */
  file: (SourceFile & { text: string | null }) | null;
}

export interface OutputsAnswer extends RunHead {
  outputs: (Evidence & { stage: string; altered: boolean })[];
  /** The one at `path`, or else an altered one, or the last. Its `lineage` is null while that is being traced. */
  chosen:
    (Paging & { path: string; files: { path: string; digest: string }[]; lineage: Lineage | null }) | null;
}

export interface EventsAnswer extends RunHead {
  /** Newest first. `text` is the data as `tritium log` prints it. */
  events: (Pick<LedgerEvent, 'seq' | 'at' | 'type'> & { text: string })[];
  earlier: number | null;
}

export interface CompareAnswer extends Curves {
  rows: (Row & { label: string })[];
  /** The parameters that differ, with each row's value. Null where it has none. */
  params: { name: string; values: Param[] }[];
  /** How the sources of each other run differ from those of the first. */
  sources: { from: string; to: string; changes: SourceChange[]; more: number }[];
  scatter: {
    params: string[];
    metrics: string[];
    param: string | null;
    metric: string | null;
    /** `row` is an index into `rows`. */
    points: { row: number; x: Param; y: number }[];
  };
}
