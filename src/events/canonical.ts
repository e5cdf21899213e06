/** Canonical JSON (RFC 8785). JSON.stringify writes it for most values once their keys are sorted, and the library writes the rest. */
import canonicalize from 'canonicalize';

/** How JSON.stringify starts to write a lone surrogate. */
const SURROGATE = '\\ud';

/** JavaScript puts keys such as "10" in an order of its own, and does not store `__proto__` as a key. */
function isSpecialKey(key: string): boolean {
  const first = key.charCodeAt(0);
  return (first >= 0x30 && first <= 0x39) || key === '__proto__';
}

function sortedKeys(value: object): string[] {
  const keys = Object.keys(value);
  // Even a sort that moves nothing costs more than this.
  return keys.every((key, index) => index === 0 || (keys[index - 1] ?? '') < key) ? keys : keys.sort();
}

/** Copies a value with its keys sorted. Returns undefined if JSON.stringify might not write it canonically. */
function sortedCopy(value: unknown): unknown {
  if (value === null || typeof value === 'string' || typeof value === 'boolean') return value;
  // JSON has no negative zero.
  if (value === 0) return 0;
  if (typeof value !== 'object') return Number.isFinite(value) ? value : undefined;
  if (Array.isArray(value)) {
    const copy = value.map(sortedCopy);
    return copy.includes(undefined) ? undefined : copy;
  }
  if (Object.getPrototypeOf(value) !== Object.prototype) return undefined;
  const copy: Record<string, unknown> = {};
  for (const key of sortedKeys(value)) {
    const inner = sortedCopy((value as Record<string, unknown>)[key]);
    if (inner === undefined || isSpecialKey(key)) return undefined;
    copy[key] = inner;
  }
  return copy;
}

/** Returns the canonical text, and what JSON.parse makes of it. Throws on a non-finite number or a lone surrogate. */
export function canonicalForm(value: unknown): { json: string; parsed: unknown } {
  const copy = sortedCopy(value);
  const quick = copy === undefined ? undefined : JSON.stringify(copy);
  if (quick?.includes(SURROGATE) === false) return { json: quick, parsed: copy };
  const json = canonicalize(value);
  if (json === undefined) throw new TypeError('the value has no JSON form');
  return { json, parsed: JSON.parse(json) };
}

export function canonicalJson(value: unknown): string {
  return canonicalForm(value).json;
}

function isSorted(value: unknown): boolean {
  if (typeof value !== 'object' || value === null) return true;
  if (Array.isArray(value)) return value.every(isSorted);
  let previous = '';
  for (const key in value) {
    if (key < previous || !isSorted((value as Record<string, unknown>)[key])) return false;
    previous = key;
  }
  return true;
}

/** Whether `text` is the RFC 8785 form of `parsed`, which is what JSON.parse made of it. */
export function isCanonical(text: string, parsed: unknown): boolean {
  try {
    const isPlain = !text.includes(SURROGATE) && isSorted(parsed);
    return (isPlain ? JSON.stringify(parsed) : canonicalize(parsed)) === text;
  } catch {
    return false;
  }
}
