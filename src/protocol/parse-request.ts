/** A line from a client, as a request or as the refusal of it. */
import { TritiumError } from '../errors.js';
import { firstIssue } from '../events/validate.js';
import { nestsTooDeeply, TOO_DEEP } from '../formats/nesting.js';
import { packageVersion } from '../platform/installation.js';
import { request as requestSchema, type Request } from './requests.js';

/** No event can hold half of a surrogate pair, and no path, command or variable a NUL. */
function unusableText(value: unknown, place: string): string | undefined {
  if (typeof value === 'string') {
    const isOnlyStored = /^\.(reason|carry\.note|submission\.(source_text|plan\.params\b.*))$/s.test(place);
    return /\p{Surrogate}/u.test(value) || (value.includes('\0') && !isOnlyStored) ? place : undefined;
  }
  if (typeof value !== 'object' || value === null) return undefined;
  for (const [key, member] of Object.entries(value)) {
    const found = unusableText(key, place) ?? unusableText(member, `${place}.${key}`);
    if (found !== undefined) return found;
  }
  return undefined;
}

function check(line: string, value: unknown): Request | string {
  const { data, error } = requestSchema.safeParse(value);
  if (!data)
    return `tritiumd ${packageVersion()} cannot read the request (${firstIssue(error)}); if it is older than the client, restart it`;
  // JSON can hold either only as an escape.
  const place = /\\u(0000|d[89a-f])/i.test(line) ? unusableText(data, '') : undefined;
  return place === undefined
    ? data
    : `the request's ${place.slice(1)} holds a NUL or half of a surrogate pair; remove it`;
}

/** Clients put the id first or last, where it can be found without building a value of any depth. */
function idIn(line: string): string {
  return (
    (/^\{"id":"([\w-]{1,64})"/.exec(line) ??
      /"id":"([\w-]{1,64})","verb":"\w+"\}$/.exec(line.slice(-100)))?.[1] ?? ''
  );
}

export function parseRequest(line: string): { id: string; parsed: Request | TritiumError } {
  const refusal = (id: string, message: string) => ({ id, parsed: new TritiumError('input', message) });
  if (nestsTooDeeply(line)) return refusal(idIn(line), `the request's ${TOO_DEEP}; flatten them`);
  let value: unknown;
  try {
    value = JSON.parse(line);
  } catch {
    return refusal('', 'the request is not JSON');
  }
  const checked = check(line, value);
  if (typeof checked !== 'string') return { id: checked.id, parsed: checked };
  const { id } = (value ?? {}) as { id?: unknown };
  return refusal(typeof id === 'string' ? id : '', checked);
}
