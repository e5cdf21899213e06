/** Durations and budgets as people write them. */
import { z } from 'zod';
import type { FrozenPlan } from '../events/frozen-plan.js';
import { parseDuration } from '../formats/durations.js';
import { definedAs, section } from '../formats/schema.js';

/** A loose pattern for editors. Only `parseDuration` checks how units are spelt. */
export const DURATION_PATTERN = String.raw`^\s*((\d+(\.\d+)?\s*[dhmsDHMS][A-Za-z]*\s*)+|(\d+-)?\d+:[0-5]\d:[0-5]\d\s*)$`;
const MAX_DURATION_MS = 3650 * 86_400_000;

function refuse(context: z.RefinementCtx, message: string): never {
  context.addIssue({ code: 'custom', message });
  return z.NEVER;
}

/** Quotes a value for a message. A config's long integer is a bigint, which `JSON.stringify` rejects. */
function quoted(written: unknown): string {
  return JSON.stringify(written, (_key, value: unknown) =>
    typeof value === 'bigint' ? Number(value) : value,
  );
}

function toMilliseconds(written: unknown, context: z.RefinementCtx): number {
  if (written === undefined) return refuse(context, 'is missing; write a duration such as 90s, 45m or 8h');
  const shown = typeof written === 'number' ? String(written) : quoted(written);
  const [, larger, smaller] = /^"(\d+):(\d\d)"$/.exec(shown) ?? [];
  if (smaller !== undefined) {
    const [left, right] = [Number(larger), Number(smaller)];
    return refuse(context, `${shown} is ambiguous; write ${left}h${right}m or ${left}m${right}s`);
  }
  if (/^"?\d+(\.\d+)?"?$/.test(shown)) {
    const amount = Number(written);
    return refuse(context, `${amount} has no unit; write ${amount}s, ${amount}m or ${amount}h`);
  }
  const milliseconds = typeof written === 'string' ? parseDuration(written) : undefined;
  if (milliseconds === undefined) {
    return refuse(context, `${shown} is not a duration; write it like 90s, 45m, 1h30m, 2d or 08:00:00`);
  }
  return milliseconds > MAX_DURATION_MS
    ? refuse(context, `${shown} is over ten years; shorten it`)
    : milliseconds;
}

export const duration = z.unknown().meta(definedAs('duration')).transform(toMilliseconds);
export const positiveDuration = duration.refine((ms) => ms > 0, { error: 'must be longer than 0s' });

const ZONED_TIME = z.iso.datetime({ offset: true });

const deadline = z
  .unknown()
  .meta({ type: 'string' })
  .transform((written, context) => {
    const iso =
      typeof written === 'string'
        ? written
            .replace(' ', 'T')
            .replace(/(T\d\d:\d\d)(?=[Z+-])/, '$1:00')
            .replace(/(:\d\d[+-]\d\d)(\d\d)$/, '$1:$2')
        : '';
    if (ZONED_TIME.safeParse(iso).success && Date.parse(iso) > 0) return Date.parse(iso);
    return refuse(
      context,
      `${quoted(written)} is not a time with a zone; write it like 2027-01-05T18:00:00Z or 2027-01-05T19:00:00+01:00`,
    );
  });

export const longBudget = section(
  {
    wall: positiveDuration.optional().describe('The running time of all attempts together.'),
    grace: duration
      .optional()
      .describe(
        'The time between SIGTERM and SIGKILL. It counts towards the budget. By default a tenth of it, at most 30s.',
      ),
    deadline: deadline.optional().describe('A time with its zone, such as 2027-01-05T18:00:00Z.'),
  },
  'a duration, or {wall, grace, deadline}',
).refine(({ wall, grace }) => wall === undefined || grace === undefined || grace < wall, {
  path: ['grace'],
  error: 'counts towards the budget, so it must be shorter than `wall`',
});

export const NO_BUDGET: FrozenPlan['budget'] = { wall_ms: null, grace_ms: null, deadline: null };

/** `8h`, or `{wall, grace, deadline}`. */
export const budgetSchema = z
  .unknown()
  .meta(definedAs('budget'))
  .transform((written, context): FrozenPlan['budget'] => {
    const isLong = typeof written === 'object' && written !== null && !Array.isArray(written);
    const parsed = longBudget.safeParse(isLong ? written : { wall: written });
    if (parsed.success) {
      const { wall = null, grace = null, deadline: at = null } = parsed.data;
      return { wall_ms: wall, grace_ms: grace, deadline: at };
    }
    for (const issue of parsed.error.issues) context.addIssue({ ...issue, path: isLong ? issue.path : [] });
    return z.NEVER;
  });
