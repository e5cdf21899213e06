// The quick way to canonical JSON is held to the library that the RFC's authors wrote.
import test from 'ava';
import canonicalize from 'canonicalize';
import fc from 'fast-check';
import { isPlainlyCanonical } from '../../dist/events/canonical-scan.js';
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

const passesScan = (text) => isPlainlyCanonical(Buffer.from(`\n${text}\n`), 1, 1 + Buffer.byteLength(text));

test('the scan of bytes passes an ordinary event, and no JSON that the library writes otherwise', (t) => {
  t.true(passesScan('{"a":[true,false,null,-1,0.1,1e+21],"a!":{"":"é: x","z":{}},"b":1798785675978}'));
  const numbers = [
    '-0',
    '1.0',
    '1e3',
    '1E+21',
    '1e21',
    '1e999',
    '0.10',
    '9007199254740993',
    '0.0000001',
    '1 ',
  ];
  const objects = ['{"a":1,"a":1}', '{"a!":1,"a":1}', '{"b":{"a":1},"a":1}', '{"\uff5e":1,"\u{1f600}":1}'];
  for (const inner of [...numbers, ...objects, '{"a" :1}', ' 1', '"\\u0061"', '"\\/"', 'null '])
    t.false(passesScan(`[${inner}]`), inner);

  const number = fc.stringMatching(/^-?(0|[1-9]\d{0,17})(\.\d{1,17})?([eE][+-]?\d\d?)?$/);
  const { text } = fc.letrec((tie) => ({
    text: fc.oneof(
      { maxDepth: 2 },
      number,
      value.map((given) => JSON.stringify(given)),
      fc
        .array(fc.tuple(key, tie('text')), { maxLength: 3 })
        .map((pairs) => `{${pairs.map(([name, inner]) => `${JSON.stringify(name)}:${inner}`).join()}}`),
    ),
  }));
  fc.assert(
    fc.property(text, (json) => !passesScan(json) || canonicalize(JSON.parse(json)) === json),
    { numRuns: 1000 },
  );
});

test('a lone surrogate and a number that is not finite have no canonical form', (t) => {
  for (const bad of [{ a: '\ud800' }, { '\udc00': 1 }, [NaN], { a: Infinity }])
    t.throws(() => canonicalForm(bad));
  t.false(isCanonical('"\\ud800"', '\ud800'));
});
