// Small random models with real tokenizers, and what stock programs make of their GGUF files.
import { cpSync, readFileSync } from 'node:fs';
import { readTextTokens, startingTokens } from '../../../../../dist/recipes/campaign/data/tokenize.js';
import { Windows } from '../../../../../dist/recipes/campaign/data/windows.js';
import { mixedText, SCRIPTS } from '../../../../recipes/campaign/data/many-scripts.js';
import { TEXT } from '../../../../recipes/campaign/tiny-example.js';
import { python, stock } from '../stock/programs.js';

export const SEQ_LEN = 64;
const WINDOWS = 4;
const ATTEMPTS = 10;
const TEMPLATE = '{{ bos_token }}{% for turn in messages %}{{ turn.content + eos_token }}{% endfor %}';
const SHAPE = {
  ...{ model_type: 'llama', vocab_size: 704, num_hidden_layers: 2, max_position_embeddings: 128 },
  ...{ num_attention_heads: 4, num_key_value_heads: 2, bos_token_id: 1, eos_token_id: 2 },
};

/** Makes a model folder for each case, and `text.txt`. */
export async function makeModels(box, cases) {
  const prose = readFileSync(TEXT, 'utf8');
  box.write('text.txt', `${prose.slice(0, 400)}${mixedText(60, SCRIPTS)}`);
  const training = box.write('training.txt', mixedText(40, SCRIPTS) + prose);
  await python('tiny_tokenizers.py', 'train', training, box.path('tokenizers'));
  const configs = Object.entries(cases).map(([name, { config }]) => [
    box.path(name),
    { ...SHAPE, ...config },
  ]);
  await python('tiny_models.py', 'make', JSON.stringify(Object.fromEntries(configs)));
  for (const [name, { tokenizer }] of Object.entries(cases)) {
    cpSync(box.path('tokenizers', tokenizer), box.path(name), { recursive: true });
    const names = { bos_token: '<s>', eos_token: '</s>', unk_token: '<unk>', chat_template: TEMPLATE };
    box.write(`${name}/tokenizer_config.json`, { tokenizer_class: 'PreTrainedTokenizerFast', ...names });
  }
}

/** Returns the windows that llama-perplexity scores, which writes the first token over each window's own. */
export async function windowsOf(text, tokenizer) {
  const tokens = await readTextTokens(text, tokenizer, { limit: SEQ_LEN * WINDOWS });
  const first = await startingTokens(tokenizer);
  return Array.from(new Windows(tokens, SEQ_LEN), (cut) => [...first, ...cut.slice(first.length)]);
}

/** Scores the second half of each window, as llama-perplexity does. */
export async function perplexityOf(scorer, windows) {
  let loss = 0;
  for (const window of windows)
    loss += (await scorer.scoreWindow(window)) - (await scorer.scoreWindow(window.slice(0, SEQ_LEN / 2 + 1)));
  return Math.exp(loss / windows.length / (SEQ_LEN / 2 - 1));
}

export async function llamaPerplexity(path, text) {
  const flags = ['-c', SEQ_LEN, '-b', SEQ_LEN, '--chunks', WINDOWS, '-t', 1, '--no-warmup', '--no-escape'];
  // It can exit before its logging thread has written the last lines.
  for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
    const printed = await stock('llama-perplexity', '-m', path, '-f', text, ...flags);
    const [, figure] = new RegExp(`\\[${WINDOWS}\\]([\\d.]+),`).exec(printed) ?? [];
    if (figure) return Number(figure);
  }
  throw new Error(`llama-perplexity gave no figure for ${path}`);
}

/** Returns each file's tensors by name, with their `type`, `bytes` and `values` as the gguf package has them. */
export async function dequantise(paths) {
  return JSON.parse(await python('dequantise.py', ...paths)).map((tensors, index) => {
    const { buffer } = new Uint8Array(readFileSync(`${paths[index]}.f32`));
    for (const tensor of Object.values(tensors))
      tensor.values = new Float32Array(buffer, tensor.offset, tensor.count);
    return tensors;
  });
}

export function joined(rows) {
  return new Float32Array(
    new Uint8Array(Buffer.concat(Array.from(rows, (row) => Buffer.copyBytesFrom(row)))).buffer,
  );
}

/** Unlike a deep comparison, this is quick, and takes the two zeros for one. */
export function haveSameValues(left, right) {
  return left.length === right.length && left.every((value, index) => value === right[index]);
}
