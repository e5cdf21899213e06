/** A corpus cut into windows that share no context. */
import { TritiumError } from '../../../errors.js';
import { u32, u64 } from '../../../formats/bytes.js';
import { BulkHasher } from '../../../platform/hashing/digest.js';
import type { CorpusKey } from '../config/paths.js';
import type { SampledWindow } from '../engine/engine.js';
import type { Model } from '../model/model.js';
import type { CampaignParams } from '../rules/params.js';
import { unitDraw } from '../rules/random.js';

/** Numbered windows of one length, in memory or in a file. */
export abstract class WindowSource {
  constructor(
    readonly seqLen: number,
    readonly count: number,
  ) {}

  abstract at(index: number): number[];

  /** Returns a window with a random draw for each token, which depends only on its position in the corpus. */
  withDraws(index: number, seed: bigint): SampledWindow {
    const tokens = this.at(index);
    return { tokens, draws: tokens.map((_, position) => unitDraw(seed, index * this.seqLen + position)) };
  }
}

export class Windows extends WindowSource {
  /** Tokens after the last whole window are ignored. */
  constructor(
    private readonly allTokens: Uint32Array,
    seqLen: number,
  ) {
    super(seqLen, Math.floor(allTokens.length / seqLen));
  }

  get tokens(): Uint32Array {
    return this.allTokens.subarray(0, this.count * this.seqLen);
  }

  at(index: number): number[] {
    return Array.from(this.allTokens.subarray(index * this.seqLen, (index + 1) * this.seqLen));
  }

  *[Symbol.iterator](): Generator<number[]> {
    for (let index = 0; index < this.count; index++) yield this.at(index);
  }

  digest(): string {
    const { tokens } = this;
    const hasher = new BulkHasher().update('tritium-teacher-corpus-v1').update(u32(this.seqLen));
    return hasher.update(u64(tokens.length)).update(tokens).hex();
  }
}

export function windowDigest(tokens: readonly number[]): string {
  return new BulkHasher().update('tritium-held-out-token-window-v1').update(Uint32Array.from(tokens)).hex();
}

/** Returns a function that says whether a window is one of `windows`. */
export function memberTest(windows: Windows): (window: readonly number[]) => boolean {
  const digests = new Set(Array.from(windows, windowDigest));
  return (window) => digests.has(windowDigest(window));
}

export function startsWith(tokens: ArrayLike<number>, first: readonly number[]): boolean {
  return first.every((token, index) => tokens[index] === token);
}

/** Inserts `first` wherever a window would not start with it. No token of the text is lost. */
export function withWindowStarts(tokens: Uint32Array, first: readonly number[], seqLen: number): Uint32Array {
  if (first.length === 0) return tokens;
  if (seqLen <= first.length) {
    throw new TritiumError(
      'input',
      `seq_len ${seqLen} leaves no room after the token that starts each window; raise it`,
    );
  }
  const laidOut = new Uint32Array(Math.ceil(tokens.length / (seqLen - first.length)) * seqLen);
  let length = 0;
  for (let rest = tokens; rest.length > 0;) {
    const added = startsWith(rest, first) ? [] : first;
    const text = rest.subarray(0, seqLen - added.length);
    laidOut.set(added, length);
    laidOut.set(text, length + added.length);
    length += added.length + text.length;
    rest = rest.subarray(text.length);
  }
  return laidOut.subarray(0, length);
}

/** Checks tokens against the model, and cuts them into windows. `label` names them in errors. */
export function toWindows(model: Model, tokens: Uint32Array, seqLen: number, label: string): Windows {
  const { context } = model.config;
  const { vocab } = model.dimensions;
  if (seqLen > context) {
    throw new TritiumError(
      'input',
      `seq_len ${seqLen} exceeds the model's context of ${context} tokens; lower it`,
    );
  }
  if (tokens.length < seqLen) {
    const size = tokens.length === 0 ? 'is empty' : `has only ${tokens.length} tokens`;
    throw new TritiumError('input', `${label} ${size}; it needs at least one window of seq_len ${seqLen}`);
  }
  const position = tokens.findIndex((token) => token >= vocab);
  if (position >= 0) {
    throw new TritiumError(
      'input',
      `${label} has token ${String(tokens[position])} at position ${position}, outside the model's vocabulary of ${vocab}; use the model's own tokenizer`,
    );
  }
  return new Windows(tokens, seqLen);
}

export interface Corpora {
  readonly training: Windows;
  readonly evaluation: Windows;
  readonly validation?: Windows;
}

/** Refuses corpora that share a window. People tune on validation, so it must not overlap the final score either. */
export function checkDisjoint({ training, evaluation, validation }: Corpora, params: CampaignParams): void {
  const refusal = (key: CorpusKey, problem: string) =>
    new TritiumError('input', `${key} ${params[key] ?? '(the general text)'}: ${problem}; use other text`);
  const notHeldOut = (problem: string) => refusal('evaluation_corpus', `${problem}, so it is not held out`);
  const firstShared = (windows: Windows, other: Windows) =>
    Array.from(windows, memberTest(other)).indexOf(true);
  if (training.digest() === evaluation.digest())
    throw notHeldOut('it has the same tokens as corpus, from window 0 on');
  const repeated = firstShared(evaluation, training);
  if (repeated >= 0) throw notHeldOut(`window ${repeated} is also a training window`);
  for (const [key, other] of Object.entries({ corpus: training, evaluation_corpus: evaluation })) {
    const index = validation ? firstShared(validation, other) : -1;
    if (index >= 0) throw refusal('validation_corpus', `window ${index} is also in ${key}`);
  }
}
