import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { readTokenCorpus } from '../../../../dist/recipes/campaign/formats/token-corpus.js';
import { refuses, scratchFolder } from '../../../formats/helpers.js';

function read(t, contents, key) {
  const path = join(scratchFolder(t), 'corpus.json');
  writeFileSync(path, contents);
  return [...readTokenCorpus(path, key)];
}

test('a corpus may be a list or an object, in the encodings that editors save', (t) => {
  t.deepEqual(read(t, '[1, 2, 4294967295]'), [1, 2, 4294967295]);
  t.deepEqual(read(t, '\ufeff{\r\n"train_ids": [3], "eval_ids": [4]}'), [3]);
  t.deepEqual(read(t, Buffer.from('\ufeff{"train_ids": [3], "eval_ids": [4]}', 'utf16le'), 'eval_ids'), [4]);
});

for (const [contents, message] of [
  ['[1, -2]', /corpus\.json: -2 at position 1 is not a token id/],
  ['[1.5]', /1\.5 at position 0/],
  ['[4294967296]', /4294967296 at position 0/],
  ['["7"]', /"7" at position 0/],
  ['[[1, 2]]', /\[1,2\] at position 0 .* one flat list/],
  ['{"ids": [1]}', /no list of token ids .*train_ids/],
  ['null', /no list of token ids/],
  ['[1,\n2,\n]', /corpus\.json:3: .*trailing commas/],
  ['{"train_ids": [1], "train_ids": [2]}', /:1: the key "train_ids" has two values/],
]) {
  test(`${JSON.stringify(contents)} is refused`, (t) => refuses(t, () => read(t, contents), message));
}
