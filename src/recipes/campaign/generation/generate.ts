/** Lets a model write, one token at a time. */
import { randomInt } from 'node:crypto';
import { TritiumError } from '../../../errors.js';
import { allFinite } from '../../../formats/float-arrays.js';
import { checkFixedMemory } from '../capacity.js';
import type { GeneratingModel, ModelSource } from '../engine/engine.js';
import { modelSource, type Model } from '../model/model.js';
import type { Tokenizer } from '../model/tokenizer.js';
import { promptTokens } from './prompt.js';
import { chooseToken, type Sampling } from './sampling.js';
import { TextStream } from './text-stream.js';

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
