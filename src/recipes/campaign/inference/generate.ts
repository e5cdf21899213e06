/** Generates text from a prompt, one token at a time. The prompt is tokenised as transformers would. */
import { randomInt } from 'node:crypto';
import { TritiumError } from '../../../errors.js';
import { checkModelMemory } from '../engine/capacity.js';
import type { GeneratingModel, ModelSource } from '../engine/engine.js';
import { loadedFrom, type Artifact } from '../formats/artifact/read.js';
import { modelSource, type Model } from '../model/model.js';
import type { Tokenizer } from '../model/tokenizer.js';
import { renderChat } from '../tokenizer/chat.js';
import { chooseToken, type Sampling } from './sampling.js';

function asChat(tokenizer: Tokenizer, { prompt, chatTemplate }: GenerationRequest): Promise<string> {
  return renderChat(tokenizer, {
    messages: [{ role: 'user', content: prompt }],
    generationPrompt: true,
    template: chatTemplate,
    remedy: 'leave out --chat, and write the whole turn in --prompt',
  });
}

async function promptTokens(tokenizer: Tokenizer, request: GenerationRequest): Promise<number[]> {
  const isChat = request.chat === true || request.chatTemplate !== undefined;
  const text = isChat ? await asChat(tokenizer, request) : request.prompt;
  const { ids } = await tokenizer.encode(text, { framed: !isChat });
  if (ids.length > 0) return ids;
  const first = tokenizer.special.bos ?? tokenizer.special.endOfText;
  if (first !== undefined) return [first];
  throw new TritiumError(
    'input',
    'the prompt is empty, and the model has no token that starts a text; write one',
  );
}

const INCOMPLETE = '\ufffd';

export class TextStream {
  private waiting: number[] = [];

  /** Decodes tokens as they come. `shown` precede them, since a token can lose its space if it is decoded first. */
  constructor(
    private readonly tokenizer: Tokenizer,
    private shown: readonly number[],
  ) {}

  /** Returns the whole characters that this token adds or completes. A token may hold only part of one. */
  async push(token: number): Promise<string> {
    this.waiting.push(token);
    const text = await this.rest();
    if (text === '' || text.endsWith(INCOMPLETE)) return '';
    [this.shown, this.waiting] = [this.waiting, []];
    return text;
  }

  /** Returns the text not yet given out, with U+FFFD for incomplete characters. */
  async rest(): Promise<string> {
    const before = await this.tokenizer.decode(this.shown);
    const after = await this.tokenizer.decode([...this.shown, ...this.waiting]);
    // With byte fallback, one bad byte spoils the whole run of bytes that it is in.
    return after.startsWith(before) ? after.slice(before.length) : this.tokenizer.decode(this.waiting);
  }
}

export interface GenerationRequest extends Partial<Sampling> {
  readonly prompt: string;
  readonly tokens: number;
  readonly chat?: boolean;
  /** The name of one of the model's chat templates. It implies `chat`. */
  readonly chatTemplate?: string;
}

interface Generation {
  /** The generated text, without the prompt. */
  readonly text: string;
  readonly prompt_ids: number[];
  /** Includes the end-of-text token, if one stopped it. */
  readonly ids: number[];
  readonly stopped_by: 'end-of-text' | 'tokens' | 'context';
  /** Null for greedy decoding. */
  readonly seed: number | null;
}

export async function generateText(
  engine: { loadFixed(model: ModelSource): Promise<GeneratingModel> },
  { model, tokenizer }: { readonly model: Model & Pick<Artifact, 'stock'>; readonly tokenizer: Tokenizer },
  request: GenerationRequest,
  onText?: (text: string) => void,
): Promise<Generation> {
  tokenizer.requireFits(model.dimensions.vocab);
  const prompt = await promptTokens(tokenizer, request);
  tokenizer.requireRows(prompt, model.dimensions.vocab, 'the prompt');
  const room = model.config.context - prompt.length;
  if (room < 1) {
    throw new TritiumError(
      'input',
      `the prompt has ${prompt.length} tokens, which leaves no room in the model's context of ${model.config.context}; shorten it`,
    );
  }
  checkModelMemory(model);
  const sampling = {
    temperature: request.temperature ?? (request.topP === undefined && request.seed === undefined ? 0 : 1),
    topP: request.topP ?? 1,
    seed: request.seed ?? randomInt(2 ** 32),
  };
  const stream = new TextStream(tokenizer, prompt);
  const ids: number[] = [];
  let text = '';
  function add(piece: string): void {
    text += piece;
    if (piece !== '') onText?.(piece);
  }

  let stoppedBy: Generation['stopped_by'] = room < request.tokens ? 'context' : 'tokens';
  const { config, dimensions } = model;
  const tensors = model.stock?.nativeTensors() ?? model.tensors;
  const loaded = await loadedFrom([model], engine.loadFixed(modelSource({ config, dimensions, tensors })));
  try {
    let logits: Float32Array | undefined = await loaded.logitsAfter(prompt);
    while (logits) {
      const token = chooseToken(logits, sampling, ids.length);
      ids.push(token);
      if (tokenizer.special.stops.includes(token)) {
        stoppedBy = 'end-of-text';
        break;
      }
      // The engine starts on the next token while this one is decoded. New arrays would pile up uncollected.
      const isLast = ids.length >= Math.min(request.tokens, room);
      [logits] = await Promise.all([
        isLast ? undefined : loaded.logitsAfter([...prompt, ...ids], logits),
        stream.push(token).then(add),
      ]);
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
