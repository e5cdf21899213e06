/** Small pieces that the answers share. */
import { TritiumError } from '../../errors.js';
import { maskNamed, type Mask } from '../../formats/masking.js';
import type { RunState } from '../../projections/run/state.js';
import type { ReportedRun } from '../../views/report/parts.js';
import type { Paging } from '../api.js';
import type { Context } from '../context.js';

const MIN_ID_PREFIX = 4;

/** An answer, and the runs that its page draws with the report's components. */
export interface Drawn<Answer> {
  readonly answer: Answer;
  readonly reported?: readonly ReportedRun[];
}

/** The ledger names no such thing. */
export class NotFound extends TritiumError {
  constructor(message: string) {
    super('input', message);
  }
}

/** Finds a run by its id, or else the newest with that name or start of an id. A request never names a folder. */
export function requestedRun({ ledger }: Context, reference: string): RunState {
  const { runs } = ledger.state;
  const run =
    runs.get(reference) ??
    runs.findNewest([['name', reference]]) ??
    (reference.length >= MIN_ID_PREFIX && runs.findNewest([['id', { prefix: reference }]]));
  if (!run) throw new NotFound(`this home has no run "${reference}"; choose one from the table of runs`);
  return run;
}

/** A page past the end gives the last one, since a list may have shrunk under an open page. */
export function pageOf<Item>(
  items: readonly Item[],
  size: number,
  wanted = 1,
): { paging: Paging; shown: Item[] } {
  const pages = Math.max(1, Math.ceil(items.length / size));
  const page = Math.min(wanted, pages);
  return {
    paging: { page, pages, matching: items.length },
    shown: items.slice((page - 1) * size, page * size),
  };
}

/** Copies plain data with every string masked. */
export function maskedData<Data>(data: Data, mask: Mask, name = ''): Data {
  if (typeof data === 'string') return maskNamed(name, data, mask) as Data;
  if (typeof data !== 'object' || data === null) return data;
  if (Array.isArray(data)) return data.map((item: unknown) => maskedData(item, mask)) as Data;
  const entries = Object.entries(data).map(([key, value]: [string, unknown]) => [
    key,
    maskedData(value, mask, key),
  ]);
  return Object.fromEntries(entries) as Data;
}
