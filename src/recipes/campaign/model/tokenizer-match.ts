/** Refuses a `--tokenizer` whose ids mean other tokens than the model was trained with. */
import { join } from 'node:path';
import { TritiumError } from '../../../errors.js';
import { MODEL_CONFIG_FILE } from './config.js';
import { readModelConfig } from './folder.js';
import type { OpenedModel } from './open.js';
import { readTokenizer, Tokenizer } from './tokenizer.js';

/** An embedding is often padded to a round size. Qwen's leaves 0.3% of its rows without a token. */
const MAX_UNUSED_SHARE = 0.01;
/** Version 1 reads only tokenizer.json, which has the whole vocabulary but for some added tokens. */
const VOCABULARY_ONLY = 1;

/** Returns the folder of the model that an artifact was made from, if that is known. */
type FindSource = () => string | undefined;

/** A model's own files may be missing or damaged, which is a reason to give `--tokenizer`. */
function ifReadable<Value>(read: () => Value): Value | undefined {
  try {
    return read();
  } catch (error) {
    if (error instanceof TritiumError) return undefined;
    throw error;
  }
}

const addedIds = ({ definition }: Tokenizer) => new Set(definition.added_tokens?.map(({ id }) => id));

function ordinaryTokens(tokenizer: Tokenizer, vocab: number): Map<number, string> {
  const added = addedIds(tokenizer);
  const tokens = new Map<number, string>();
  for (let id = 0; id < vocab; id++) {
    const token = tokenizer.tokenOf(id);
    if (token !== undefined && !added.has(id)) tokens.set(id, token);
  }
  return tokens;
}

/** Returns the model's tokens by id, without the added ones, if it or its campaign's source has them. */
function ownTokens(
  { kind, path, model }: OpenedModel,
  findSource: FindSource,
): ReadonlyMap<number, string> | undefined {
  const { vocab } = model.dimensions;
  if (kind === 'artifact' && model.stock) return model.stock.ordinaryTokens();
  if (kind === 'artifact' && model.tokenizer)
    return ordinaryTokens(new Tokenizer(model.tokenizer, VOCABULARY_ONLY), vocab);
  const folder = kind === 'folder' ? path : findSource();
  if (folder === undefined) return undefined;
  return ordinaryTokens(readTokenizer(folder, { version: VOCABULARY_ONLY }), vocab);
}

/** Added tokens may differ, since a chat model renames some that its base model reserves. */
function requireSameTokens({ path }: OpenedModel, own: ReadonlyMap<number, string>, given: Tokenizer): void {
  const added = addedIds(given);
  for (const [id, token] of own) {
    const other = given.tokenOf(id);
    if (other === token || added.has(id)) continue;
    throw new TritiumError(
      'input',
      `the tokenizer of ${given.files.origin} has another vocabulary than ${path}: id ${id} is ${other === undefined ? 'missing' : JSON.stringify(other)} in it, but ${JSON.stringify(token)} in the model's; leave out --tokenizer, or name the model that this one was made from`,
    );
  }
}

/** Only the size can be compared. A tokenizer may leave many rows unused if its own model has as many. */
function requireSameSize({ path, model }: OpenedModel, given: Tokenizer): void {
  const { vocab } = model.dimensions;
  const { origin } = given.files;
  if (given.size >= vocab * (1 - MAX_UNUSED_SHARE)) return;
  if (ifReadable(() => readModelConfig(join(origin, MODEL_CONFIG_FILE)))?.vocab === vocab) return;
  throw new TritiumError(
    'input',
    `the tokenizer of ${origin} has only ${given.size} tokens, but ${path} has ${vocab}; give --tokenizer the model that this one was made from, with its ${MODEL_CONFIG_FILE}`,
  );
}

export function requireMatchingTokenizer(opened: OpenedModel, folder: string, findSource: FindSource): void {
  const given = readTokenizer(folder, { version: VOCABULARY_ONLY });
  given.requireFits(opened.model.dimensions.vocab);
  const own = ifReadable(() => ownTokens(opened, findSource));
  if (own?.size) requireSameTokens(opened, own, given);
  else requireSameSize(opened, given);
}
