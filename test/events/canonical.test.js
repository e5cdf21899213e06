// The quick way to canonical JSON is held to the library that the RFC's authors wrote.
import test from 'ava';
import canonicalize from 'canonicalize';
import fc from 'fast-check';
import { canonicalForm, isCanonical } from '../../dist/events/canonical.js';

const key = fc.oneof(
  fc.constantFrom('10', '9', '1a', '__proto__', '', 'toJSON', '\u{1f600}', '\uff5e'),
  fc.string(),
);
const { value } = fc.letrec((tie) => ({
  value: fc.oneof(
    { maxDepth: 3 },
    fc.constantFrom(null, true, -0, '\\ud800', '\u2028', '\u007f'),
    fc.double({ noNaN: true, noDefaultInfinity: true }),
    fc.string({ unit: 'grapheme' }),
    fc.array(tie('value'), { maxLength: 3 }),
    fc.array(fc.tuple(key, tie('value')), { maxLength: 4 }).map(Object.fromEntries),
  ),
}));

test("any value has the library's text, and the value that this parses to", (t) => {
  fc.assert(
    fc.property(value, (given) => {
      const json = canonicalize(given);
      t.deepEqual(canonicalForm(given), { json, parsed: JSON.parse(json) });
      t.true(isCanonical(json, JSON.parse(json)));
      const plain = JSON.stringify(given);
      t.is(isCanonical(plain, JSON.parse(plain)), plain === json);
    }),
    { numRuns: 1000 },
  );
});

test('a lone surrogate and a number that is not finite have no canonical form', (t) => {
  for (const bad of [{ a: '\ud800' }, { '\udc00': 1 }, [NaN], { a: Infinity }])
    t.throws(() => canonicalForm(bad));
  t.false(isCanonical('"\\ud800"', '\ud800'));
});
