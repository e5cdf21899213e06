/** Parses a client's line into a request, or into the error that refuses it. */
import { TritiumError } from '../errors.js';
import { firstIssue } from '../events/validate.js';
import { nestsTooDeeply, TOO_DEEP } from '../formats/nesting.js';
import { packageVersion } from '../platform/installation.js';
import { request as requestSchema, type Request } from './requests.js';

/** The path to the first invalid string. No event can hold a lone surrogate, and no path, command or variable a NUL. */
function findInvalidText(value: unknown, path: string): string | undefined {
  if (typeof value === 'string') {
    const isOnlyStored = /^\.(reason|carry\.note|submission\.(source_text|plan\.params\b.*))$/s.test(path);
    return /\p{Surrogate}/u.test(value) || (value.includes('\0') && !isOnlyStored) ? path : undefined;
  }
  if (typeof value !== 'object' || value === null) return undefined;
  for (const [key, member] of Object.entries(value)) {
    const found = findInvalidText(key, path) ?? findInvalidText(member, `${path}.${key}`);
    if (found !== undefined) return found;
  }
  return undefined;
}

/** Finds the id of a request that is nested too deeply to parse. Clients put it first or last. */
function findId(line: string): string {
  return (
    (/^\{"id":"([\w-]{1,64})"/.exec(line) ??
      /"id":"([\w-]{1,64})","verb":"\w+"\}$/.exec(line.slice(-100)))?.[1] ?? ''
  );
}

export function parseRequest(line: string): { id: string; parsed: Request | TritiumError } {
  const refusal = (id: string, message: string) => ({ id, parsed: new TritiumError('input', message) });
  if (nestsTooDeeply(line)) return refusal(findId(line), `the request's ${TOO_DEEP}; flatten them`);
  let value: unknown;
  try {
    value = JSON.parse(line);
  } catch {
    return refusal('', 'the request is not JSON');
  }
  const { data, error } = requestSchema.safeParse(value);
  if (!data) {
    const { id } = (value ?? {}) as { id?: unknown };
    const message = `tritiumd ${packageVersion()} cannot read the request (${firstIssue(error)}); if it is older than the client, restart it`;
    return refusal(typeof id === 'string' ? id : '', message);
  }
  // JSON can hold a NUL or a lone surrogate only as an escape.
  const path = /\\u(0000|d[89a-f])/i.test(line) ? findInvalidText(data, '') : undefined;
  if (path === undefined) return { id: data.id, parsed: data };
  const message = `the request's ${path.slice(1)} holds a NUL or half of a surrogate pair; remove it`;
  return refusal(data.id, message);
}
