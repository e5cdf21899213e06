/** The tokens that a prompt becomes, as transformers would give them to the model. */
import { randomInt } from 'node:crypto';
import { errorMessage, TritiumError } from '../../../errors.js';
import { allFinite } from '../../../formats/float-arrays.js';
import { checkFixedMemory } from '../engine/capacity.js';
import type { GeneratingModel, ModelSource } from '../engine/engine.js';
import { modelSource, type Model } from '../model/model.js';
import { chatTemplateOf } from '../model/special-tokens.js';
import type { Tokenizer } from '../model/tokenizer.js';
import { chooseToken, type Sampling } from './sampling.js';

async function asChat(tokenizer: Tokenizer, content: string): Promise<string> {
  const { files, special } = tokenizer;
  const template = chatTemplateOf(files);
  if (template === undefined)
    throw new TritiumError(
      'input',
      `${files.origin} has no chat template; leave out --chat, or use a chat model`,
    );
  const { Template } = await import('@huggingface/jinja');
  try {
    return new Template(template).render({
      messages: [{ role: 'user', content }],
      add_generation_prompt: true,
      bos_token: tokenizer.tokenOf(special.bos) ?? '',
      eos_token: tokenizer.tokenOf(special.eos) ?? '',
    });
  } catch (error) {
    throw new TritiumError(
      'input',
      `the chat template of ${files.origin} failed (${errorMessage(error).replace(/\s+/g, ' ')}); write the whole turn in --prompt, without --chat`,
    );
  }
}

export async function promptTokens(tokenizer: Tokenizer, prompt: string, chat = false): Promise<number[]> {
  // A template writes its own first token.
  const { ids } = await tokenizer.encode(chat ? await asChat(tokenizer, prompt) : prompt, { framed: !chat });
  if (ids.length > 0) return ids;
  const first = tokenizer.special.bos ?? tokenizer.special.endOfText;
  if (first !== undefined) return [first];
  throw new TritiumError(
    'input',
    'the prompt is empty, and the model has no token that starts a text; write one',
  );
}

/** Turns tokens into text as they come. A token may hold part of a character, or lose its space if it stands first. */

const INCOMPLETE = '\ufffd';

export class TextStream {
  private waiting: number[] = [];

  /** `shown` are the tokens before the first new one. */
  constructor(
    private readonly tokenizer: Tokenizer,
    private shown: readonly number[],
  ) {}

  /** The whole characters that this token adds or completes. */
  async push(token: number): Promise<string> {
    this.waiting.push(token);
    const text = await this.rest();
    if (text === '' || text.endsWith(INCOMPLETE)) return '';
    [this.shown, this.waiting] = [this.waiting, []];
    return text;
  }

  /** What has not been given out, with U+FFFD for bytes that make no character. */
  async rest(): Promise<string> {
    const before = await this.tokenizer.decode(this.shown);
    const after = await this.tokenizer.decode([...this.shown, ...this.waiting]);
    // With byte fallback, one bad byte spoils the whole run of bytes that it is in.
    return after.startsWith(before) ? after.slice(before.length) : this.tokenizer.decode(this.waiting);
  }
}

/** Lets a model write, one token at a time. */

export interface GenerationRequest extends Partial<Sampling> {
  readonly prompt: string;
  readonly tokens: number;
  readonly chat?: boolean;
}

export interface Generation {
  /** What follows the prompt. */
  readonly text: string;
  readonly prompt_ids: number[];
  /** An end-of-text token that stopped it is the last. */
  readonly ids: number[];
  readonly stopped_by: 'end-of-text' | 'tokens' | 'context';
  /** Null when nothing was drawn. */
  readonly seed: number | null;
}

function samplingOf({ temperature, topP, seed }: GenerationRequest): Sampling {
  return {
    temperature: temperature ?? (topP === undefined && seed === undefined ? 0 : 1),
    topP: topP ?? 1,
    seed: seed ?? randomInt(2 ** 32),
  };
}

export async function generateText(
  engine: { loadFixed(model: ModelSource): Promise<GeneratingModel> },
  { model, tokenizer }: { readonly model: Model; readonly tokenizer: Tokenizer },
  request: GenerationRequest,
  onText?: (text: string) => void,
): Promise<Generation> {
  tokenizer.demandFits(model.dimensions.vocab);
  const prompt = await promptTokens(tokenizer, request.prompt, request.chat);
  const room = model.config.context - prompt.length;
  if (room < 1) {
    throw new TritiumError(
      'input',
      `the prompt has ${prompt.length} tokens, which leaves no room in the model's context of ${model.config.context}; shorten it`,
    );
  }
  checkFixedMemory(model.dimensions);
  const sampling = samplingOf(request);
  const stream = new TextStream(tokenizer, prompt);
  const ids: number[] = [];
  let text = '';
  function add(piece: string): void {
    text += piece;
    if (piece !== '') onText?.(piece);
  }

  let stoppedBy: Generation['stopped_by'] = room < request.tokens ? 'context' : 'tokens';
  const loaded = await engine.loadFixed(modelSource(model));
  try {
    while (ids.length < Math.min(request.tokens, room)) {
      const logits = await loaded.logitsAfter([...prompt, ...ids]);
      if (!allFinite(logits))
        throw new TritiumError('input', 'the model gives logits that are not finite; get its files again');
      const token = chooseToken(logits, sampling, ids.length);
      ids.push(token);
      if (tokenizer.special.stops.includes(token)) {
        stoppedBy = 'end-of-text';
        break;
      }
      add(await stream.push(token));
    }
  } finally {
    await loaded.close();
  }
  add(await stream.rest());
  return {
    text,
    prompt_ids: prompt,
    ids,
    stopped_by: stoppedBy,
    seed: sampling.temperature > 0 ? sampling.seed : null,
  };
}
