/** Tells apart the jobs that one launch runs in turn, such as folds or a Hydra multirun, by where their counts start again. */
import { namesHeldOutSplit } from './numbers.js';
import type { PrintedLine } from './printed.js';

const MAX_KINDS = 16;
const MAX_KEY_LENGTH = 60;

type Position = readonly [epoch: number, step: number];

/** Lines that have the same counters and the same first name. */
interface LineKind {
  readonly key: string;
  readonly first: Position;
  last: Position;
  /** Whether its count has risen with lines of another kind in between. That of an evaluation's batches does not. */
  spansOthers: boolean;
  /** Whether its count has risen from one epoch to the next. */
  spansEpochs: boolean;
  /** Whether a later epoch has been named since its last line. */
  isInNextEpoch: boolean;
}

/** What the current job has printed. It is stored in `log.read` events, so it holds only JSON. */
export interface Job {
  kinds: LineKind[];
  lastKey: string | null;
  /** The epoch that any line named last. */
  epoch: number | null;
}

export const newJob = (): Job => ({ kinds: [], lastKey: null, epoch: null });

const compare = (left: Position, right: Position): number => left[0] - right[0] || left[1] - right[1];

/** Notes an epoch that a line names, with or without metrics. Steps may start again after it. */
export function noteEpoch(job: Job, epoch: number): void {
  if (job.epoch === null || epoch > job.epoch) for (const kind of job.kinds) kind.isInNextEpoch = true;
  job.epoch = epoch;
}

function placeOf({ values, step, epoch }: PrintedLine): { key: string; position: Position; epoch?: number } {
  // A dictionary has its epoch among its values.
  const own = epoch ?? values.find(([name, value]) => name === 'epoch' && Number.isFinite(value))?.[1];
  const [name = ''] = values.find(([each]) => each !== 'epoch') ?? [];
  const key = `${own === undefined ? '' : 'epoch'} ${step === null ? '' : 'step'} ${name}`;
  const position = [own ?? 0, step !== null && Number.isFinite(step) ? step : 0] as const;
  return { key: key.slice(0, MAX_KEY_LENGTH), position, epoch: own };
}

/** Ranks that share a log repeat a count, but do not go back to the first one. A bar may count unnamed epochs. */
export function startsAnotherJob({ kinds }: Job, line: PrintedLine, hasBar: boolean): boolean {
  const { key, position, epoch } = placeOf(line);
  const kind = kinds.find((each) => each.key === key);
  if (!kind || compare(position, kind.first) > 0 || compare(position, kind.last) >= 0) return false;
  if (epoch !== undefined) return true;
  const countsBatches = namesHeldOutSplit(key) && !kind.spansOthers && kinds.length > 1;
  return !hasBar && !countsBatches && (kind.spansEpochs || !kind.isInNextEpoch);
}

export function noteLine(job: Job, line: PrintedLine): void {
  const { key, position } = placeOf(line);
  const kind = job.kinds.find((each) => each.key === key);
  if (kind) {
    if (compare(position, kind.last) > 0) {
      kind.spansOthers ||= job.lastKey !== key;
      kind.spansEpochs ||= kind.isInNextEpoch;
    }
    Object.assign(kind, { last: position, isInNextEpoch: false });
  } else if (job.kinds.length < MAX_KINDS) {
    const flags = { spansOthers: false, spansEpochs: false, isInNextEpoch: false };
    job.kinds.push({ key, first: position, last: position, ...flags });
  }
  job.lastKey = key;
}
