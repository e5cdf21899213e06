import { cpSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { createNativeEngine } from '../../../../dist/recipes/campaign/engine/native.js';
import { generateText, TextStream } from '../../../../dist/recipes/campaign/inference/generate.js';
import { chooseToken } from '../../../../dist/recipes/campaign/inference/sampling.js';
import { readModelFolder } from '../../../../dist/recipes/campaign/model/folder.js';
import { readTokenizer } from '../../../../dist/recipes/campaign/model/tokenizer.js';
import { refuses } from '../../../formats/helpers.js';
import { Sandbox } from '../../../support/sandbox.js';

const TEACHER = join(import.meta.dirname, '../../../../examples/tiny-campaign/teacher');
const PROMPT = 'The whale';
// The greedy answer of transformers 5.27.1, in f32.
const STOCK = {
  ids: [701, 11, 282, 260, 364, 11, 282, 260, 364, 11, 282, 260],
  text: 'men, and the whale, and the whale, and the',
};

function generate(request, folder = TEACHER) {
  const writer = { model: readModelFolder(folder), tokenizer: readTokenizer(folder) };
  return generateText(createNativeEngine({ threads: 1 }), writer, { prompt: PROMPT, tokens: 12, ...request });
}

test('the command prints what transformers writes', async (t) => {
  const { stdout } = await new Sandbox(t).tritium('generate', TEACHER, '--prompt', PROMPT, '--tokens', '12');
  t.is(stdout, `${STOCK.text}\n`);
});

test('it stops at an end-of-text token, and at the end of the context', async (t) => {
  const box = new Sandbox(t);
  cpSync(TEACHER, box.path('model'), { recursive: true });
  box.write('model/generation_config.json', { eos_token_id: [1023, STOCK.ids[2]] });

  t.like(await generate({}, box.path('model')), { ids: STOCK.ids.slice(0, 3), stopped_by: 'end-of-text' });
  const long = await generate({ tokens: 999 });
  t.deepEqual([long.prompt_ids.length + long.ids.length, long.stopped_by], [64, 'context']);
});

test('a seed repeats a text, and is reported when none was given', async (t) => {
  const first = await generate({ temperature: 1 });

  t.deepEqual(await generate({ seed: first.seed }), first);
  t.notDeepEqual((await generate({ seed: 1 })).ids, (await generate({ seed: 2 })).ids);
});

test('tokens are drawn in proportion, after temperature and top-p', (t) => {
  const logits = Float32Array.from([0.1, 0.4, 0.2, 0.3], Math.log);
  const DRAWS = 4000;
  function drawnAs(sampling, weights) {
    const counts = [0, 0, 0, 0];
    for (let position = 0; position < DRAWS; position++)
      counts[chooseToken(logits, { temperature: 1, topP: 1, seed: 0, ...sampling }, position)]++;
    const total = weights.reduce((sum, weight) => sum + weight);
    weights.forEach((weight, token) =>
      t.true(Math.abs(counts[token] / DRAWS - weight / total) <= (weight && 0.025)),
    );
  }

  drawnAs({}, [1, 4, 2, 3]);
  drawnAs({ temperature: 0.5 }, [1, 16, 4, 9]);
  drawnAs({ topP: 0.6 }, [0, 4, 0, 3]);
  drawnAs({ temperature: 0 }, [0, 1, 0, 0]);
});

test('only whole characters are given out', async (t) => {
  const tokenizer = readTokenizer(TEACHER);
  const stream = new TextStream(tokenizer, (await tokenizer.encode('é')).ids);
  const pieces = [];

  for (const id of (await tokenizer.encode('猫😀猫')).ids.slice(0, -1)) pieces.push(await stream.push(id));

  t.deepEqual([...pieces, await stream.rest()], ['', '', '猫', '', '', '', '😀', '', '', '\ufffd']);
});

for (const [what, request, message] of [
  [
    'a prompt that fills the context',
    { prompt: 'whale '.repeat(99) },
    /no room in the model's context of 64/,
  ],
  ['an empty prompt with no first token', { prompt: '' }, /the prompt is empty/],
  ['a chat with no template', { chat: true }, /has no chat template/],
]) {
  test(`${what} is refused`, (t) => refuses(t, () => generate(request), message));
}
