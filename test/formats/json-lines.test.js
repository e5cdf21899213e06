import { Readable } from 'node:stream';
import test from 'ava';
import fc from 'fast-check';
import { valueLines } from '../../dist/formats/json-lines.js';

function linesOf(text, chunkLength) {
  const chunks = text.match(new RegExp(`.{1,${chunkLength}}`, 'gs'));
  return Readable.from(valueLines(Readable.from(chunks))).toArray();
}

test('any layout, cut anywhere, gives the lines of the indented form', async (t) => {
  const document = { values: fc.sample(fc.jsonValue(), { numRuns: 4000, seed: 1 }), text: '"a": [1, ' };
  const indented = JSON.stringify(document, null, 2).split('\n');
  const expected = indented.map((line) => line.trim().replace(/,$/, ''));

  for (const text of [
    JSON.stringify(document),
    JSON.stringify(document, null, '\t'),
    indented.join('\r\n'),
  ]) {
    t.true(text.length > 2 ** 17);
    t.deepEqual(await linesOf(text, 997), expected);
  }
});

test('what is not JSON comes out too', async (t) => {
  t.deepEqual(await linesOf('{"a": [ ], "b": NaN, "c', 5), ['{', '"a": []', '"b": NaN', '"c']);
});
