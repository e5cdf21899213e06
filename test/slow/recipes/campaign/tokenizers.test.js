// Streamed token ids against those that Python's tokenizers gives for the whole text. It needs the hub.
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { collectIds, readTextTokens, streamIds } from '../../../../dist/recipes/campaign/data/tokenize.js';
import { locateModel } from '../../../../dist/recipes/campaign/model/hub.js';
import { readTokenizer } from '../../../../dist/recipes/campaign/model/tokenizer.js';
import { scratchFolder } from '../../../formats/helpers.js';
import { LONG_RUNS, mixedText } from '../../../recipes/campaign/data/many-scripts.js';
import { python } from './stock/programs.js';

const PROSE = readFileSync(
  join(import.meta.dirname, '../../../../examples/tiny-campaign/moby-dick.txt'),
  'utf8',
);
const TEXTS = [mixedText(1800) + PROSE, LONG_RUNS.map((run, index) => mixedText(200 + index) + run).join('')];
/** In characters. The shortest has a join about every 2,000. */
const BATCHES = [4099, 9001];

function firstDifference(found, expected) {
  const at = expected.findIndex((id, index) => id !== found[index]);
  return at < 0 && found.length !== expected.length ? expected.length : at;
}

async function agreesWithPython(t, folder, first = []) {
  const scratch = scratchFolder(t);
  const paths = TEXTS.map((text, index) => join(scratch, `${index}.txt`));
  paths.forEach((path, index) => writeFileSync(path, TEXTS[index]));
  const tokenizer = readTokenizer(folder);

  const expected = JSON.parse(
    await python('tiny_tokenizers.py', 'encode', join(folder, 'tokenizer.json'), ...paths),
  );

  for (const [index, text] of TEXTS.entries()) {
    t.is(
      firstDifference(await readTextTokens(paths[index], tokenizer), [...first, ...expected[index]]),
      -1,
      folder,
    );
    for (const batch of BATCHES) {
      const chunks = [];
      for await (const chunk of streamIds(text.match(/.{1,999}/gs), tokenizer, batch)) chunks.push(chunk);
      t.is(
        firstDifference(await collectIds(chunks), expected[index]),
        -1,
        `${folder} in batches of ${batch}`,
      );
      t.true(chunks.length > text.length / batch / 3, `${folder} was cut into only ${chunks.length} parts`);
    }
  }
}

test.serial("SmolLM2's ids are Python's, wherever the text is cut", async (t) => {
  await agreesWithPython(t, await locateModel('HuggingFaceTB/SmolLM2-135M', () => {}));
});

test.serial("so are those of other models' kinds of tokenizer", async (t) => {
  const folder = scratchFolder(t);
  writeFileSync(
    join(folder, 'training.txt'),
    `${mixedText(300)}${PROSE.slice(0, 9000)}${' eeeeeeee 1234567890'.repeat(50)}`,
  );
  await python('tiny_tokenizers.py', 'train', join(folder, 'training.txt'), folder);

  const firstTokens = { gpt2: [], llama3: [1], qwen: [], llama2: [1], metaspace: [1] };
  for (const [kind, first] of Object.entries(firstTokens))
    await agreesWithPython(t, join(folder, kind), first);
});
