import canonicalize from 'canonicalize';

/** RFC 8785 text. It throws on a non-finite number or a lone surrogate. */
export function canonicalJson(value: unknown): string {
  const json = canonicalize(value);
  if (json === undefined) throw new TypeError('the value has no JSON form');
  return json;
}
