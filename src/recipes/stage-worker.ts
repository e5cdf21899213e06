/** The worker's side of a recipe's stage: it reads the resume file, and reports by appending to the spool. */
import { appendFileSync, readFileSync } from 'node:fs';
import type { z } from 'zod';
import { expectedFailure, TritiumError } from '../errors.js';
import type { ResumeFile, SpoolLine } from '../events/spool.js';
import type { Json, Measurement } from '../events/values.js';

/** Progress is only for display, and more frequent lines would swell the ledger. */
const PROGRESS_INTERVAL_MS = 200;

/** Reads a variable that the daemon sets. `command` is what to use instead of starting the worker by hand. */
export function fromDaemon(variable: string, command: string): string {
  const value = process.env[variable];
  if (value) return value;
  throw new TritiumError('input', `only the daemon starts a stage; use \`${command}\``);
}

export interface StageLink {
  readonly resume: ResumeFile;
  /** The spool's path. */
  readonly spool: string;
}

export function openStageLink(command: string): StageLink {
  const [resumePath, spool] = [fromDaemon('TRITIUM_RESUME', command), fromDaemon('TRITIUM_EVENTS', command)];
  return { resume: JSON.parse(readFileSync(resumePath, 'utf8')) as ResumeFile, spool };
}

/** With `flush`, the line is on disk when this returns. */
export function appendToSpool(spool: string, line: SpoolLine, { flush = false } = {}): void {
  appendFileSync(spool, `${JSON.stringify(line)}\n`, { flush });
}

/** Runs `work`, and reports bad input or altered evidence as a refusal, which keeps its exit status and is not retried. */
export async function reportingRefusals(
  emit: (line: SpoolLine) => void,
  work: () => Promise<void>,
): Promise<void> {
  try {
    await work();
  } catch (error) {
    const failure = expectedFailure(error);
    if (failure?.kind === 'input' || failure?.kind === 'altered')
      emit({ type: 'refusal', kind: failure.kind, message: failure.message });
    throw error;
  }
}

/** Runs `work` with SIGINT and SIGTERM turned into an abort signal, so that it can stop at a safe point. */
export async function stoppable<Result>(work: (stop: AbortSignal) => Promise<Result>): Promise<Result> {
  const request = new AbortController();
  const abort = () => request.abort();
  process.on('SIGINT', abort).on('SIGTERM', abort);
  try {
    return await work(request.signal);
  } finally {
    process.off('SIGINT', abort).off('SIGTERM', abort);
  }
}

type RecordSchemas = Readonly<Record<string, z.ZodType>>;

export interface WorkerOptions<Params, Records extends RecordSchemas> {
  readonly parseParams: (params: Json) => Params;
  /** The schema of each kind of record. */
  readonly records: Records;
  /** Syncs each record to disk, as checkpoints always are. Use it where records are few and costly to redo. */
  readonly syncRecords: boolean;
  /** What the user can do if the ledger lacks the result of an earlier stage. */
  readonly restartRemedy: string;
}

/** One launch of a stage: what the ledger already holds for it, and what it reports. */
export class StageWorker<Params, Records extends RecordSchemas> {
  readonly resume: ResumeFile;
  readonly params: Params;
  private readonly spool: string;
  private progressAt = -Infinity;

  constructor(
    link: StageLink,
    private readonly options: WorkerOptions<Params, Records>,
  ) {
    this.resume = link.resume;
    this.spool = link.spool;
    this.params = options.parseParams(link.resume.params);
  }

  /** Returns what the ledger holds of a stage that this one needs. */
  need(stage: string): ResumeFile['needs'][string] {
    const memory = this.resume.needs[stage];
    if (!memory) throw new RangeError(`${this.resume.stage} does not need ${stage}`);
    return memory;
  }

  /** Returns the records of a needed stage or, by default, those of this stage's earlier launches. */
  records<Kind extends keyof Records & string>(kind: Kind, stage?: string): z.output<Records[Kind]>[] {
    const schema = this.options.records[kind] as Records[Kind];
    const { records } = stage === undefined ? this.resume : this.need(stage);
    return records.filter((record) => record.kind === kind).map(({ data }) => schema.parse(data));
  }

  /** Returns a needed stage's last record of a kind. */
  resultOf<Kind extends keyof Records & string>(stage: string, kind: Kind): z.output<Records[Kind]> {
    const record = this.records(kind, stage).at(-1);
    if (record !== undefined) return record;
    const problem = `the ledger has no ${kind} record from ${stage}`;
    throw new TritiumError('altered', `${problem}; ${this.options.restartRemedy}`);
  }

  /** Appends a line to the spool. A checkpoint's line is on disk when this returns. */
  emit(line: SpoolLine): void {
    const flush = line.type === 'checkpoint' || (line.type === 'record' && this.options.syncRecords);
    appendToSpool(this.spool, line, { flush });
  }

  record<Kind extends keyof Records & string>(kind: Kind, data: z.output<Records[Kind]>): void {
    this.emit({ type: 'record', kind, data: data as Json });
  }

  metric(step: number, values: Record<string, Measurement>): void {
    this.emit({ type: 'metric', step, values });
  }

  progress(done: number, total: number, unit: string): void {
    if (done < total && performance.now() - this.progressAt < PROGRESS_INTERVAL_MS) return;
    this.progressAt = performance.now();
    this.emit({ type: 'progress', done, total, unit });
  }
}
