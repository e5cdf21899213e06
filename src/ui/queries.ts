/** Reads the query of each view's URL. */
import { z } from 'zod';
import { TritiumError } from '../errors.js';
import type { Queries, ViewName } from './api.js';

const text = z.string().optional();
const whole = (min: number): z.ZodOptional<z.ZodType<number>> => z.coerce.number().int().min(min).optional();
const [page, at] = [whole(1), whole(1)];
const curves = {
  smoothing: z.coerce.number().min(0).max(0.999).optional(),
  from: z.coerce.number().optional(),
  to: z.coerce.number().optional(),
};

const SCHEMAS: { [View in ViewName]: z.ZodType<Queries[View]> } = {
  runs: z.object({
    q: text,
    state: text,
    since: text,
    sort: text,
    columns: text,
    members: z.stringbool().optional(),
    page,
  }),
  compare: z.object({
    ...curves,
    run: z.array(z.string()),
    x: z.enum(['step', 'time']).optional(),
    param: text,
    metric: text,
  }),
  run: z.object({ ...curves, at }),
  logs: z.object({ at, launch: whole(1), q: text, before: whole(0) }),
  sources: z.object({ at, path: text, q: text, page }),
  outputs: z.object({ at, path: text, page }),
  events: z.object({ at, type: text, before: whole(1) }),
};

/** Of a name that is given twice, the last value counts, except for `run`. */
export function parseQuery<View extends ViewName>(view: View, url: string): Queries[View] {
  const given = [...new URL(url, 'http://localhost').searchParams].filter(([, value]) => value !== '');
  const run = [...new Set(given.flatMap(([name, value]) => (name === 'run' ? [value] : [])))];
  const parsed = SCHEMAS[view].safeParse({ ...Object.fromEntries(given), run });
  if (parsed.success) return parsed.data;
  const [issue] = parsed.error.issues;
  throw new TritiumError(
    'input',
    `the link's "${String(issue?.path[0])}" is wrong (${String(issue?.message)}); correct it, or leave it out`,
  );
}
