/** The perplexity of a model folder, its naive quantisation or a GGUF, and its closeness to another model. */
import { isDeepStrictEqual } from 'node:util';
import { TritiumError } from '../../../errors.js';
import { isTextCorpus, layOutText } from '../data/corpus.js';
import { isTextPath, requireRecords, type TextOptions } from '../data/documents.js';
import type { OnProgress } from '../data/teacher-cache.js';
import { readTextTokens } from '../data/tokenize.js';
import { toWindows, type Windows } from '../data/windows.js';
import { checkModelMemory } from '../engine/capacity.js';
import type { Engine } from '../engine/engine.js';
import { packageId } from '../formats/artifact/layout.js';
import { loadedFrom } from '../formats/artifact/read.js';
import { readTokenCorpus } from '../formats/token-corpus.js';
import { modelDigest } from '../model/digest.js';
import type { OnDownload } from '../model/hub.js';
import { modelSource } from '../model/model.js';
import {
  findTokenizerFolder,
  hasTokenizer,
  loadTokenizer,
  openModel,
  type OpenedModel,
} from '../model/open.js';
import { closenessOf, type WindowSums } from '../rules/comparison.js';
import type { Score } from '../rules/derived.js';
import { checkedScore, compareWindow, scoreWindows } from './perplexity.js';

export interface ScoreRequest {
  readonly model: string;
  readonly corpus: string;
  readonly seqLen: number;
  readonly against?: string;
  readonly naive?: number;
  readonly key?: string;
  readonly textField?: string;
  readonly tokenizer?: string;
}

interface ScoreResult extends Score {
  readonly model: string;
  /** An artifact's package id, or a model's semantic digest. */
  readonly model_identity: string;
  readonly naive_planes: number | null;
  readonly seq_len: number;
  readonly window_count: number;
  /** The tokens after the last whole window. */
  readonly dropped_tokens: number;
  /** For an artifact: the size of all its tensors, with scales and norms, and that size in bits per parameter. */
  readonly tensor_bytes?: number;
  readonly bits_per_weight?: number;
  /** The reference's own perplexity, and how close the model is to it. */
  readonly against?: Record<'model' | 'model_identity', string> &
    Record<'perplexity' | 'kl_divergence' | 'top1_agreement' | 'perplexity_ratio', number>;
}

/** The model to score, and any reference. */
type Models = readonly [OpenedModel] | readonly [OpenedModel, OpenedModel];

interface Observer extends Pick<TextOptions, 'onSkipped'> {
  readonly onDownload: OnDownload;
  readonly onScored: OnProgress;
}

async function tokenise(request: ScoreRequest, opened: OpenedModel, observer: Observer) {
  const { corpus, seqLen, textField: field } = request;
  const folder = await findTokenizerFolder(opened, request.tokenizer, observer.onDownload);
  const reader = { model: opened.model, tokenizer: loadTokenizer(opened, folder) };
  const tokens = await readTextTokens(corpus, reader.tokenizer, { field, onSkipped: observer.onSkipped });
  return layOutText(tokens, reader, seqLen, `--corpus ${corpus}`);
}

/** Two models' predictions can be compared only if their ids mean the same tokens. */
async function tokeniseForAll(request: ScoreRequest, models: Models, observer: Observer) {
  const [first = models[0], second] = models.filter(hasTokenizer);
  const tokens = await tokenise(request, first, observer);
  if (request.tokenizer !== undefined) {
    // Finding it also checks that it has the model's vocabulary.
    for (const other of models.filter((each) => each !== first))
      await findTokenizerFolder(other, request.tokenizer, observer.onDownload);
    return tokens;
  }
  if (!second) return tokens;
  const quiet = { ...observer, onSkipped: undefined };
  if (isDeepStrictEqual(tokens, await tokenise(request, second, quiet))) return tokens;
  throw new TritiumError(
    'input',
    `${first.path} and ${second.path} tokenise ${request.corpus} differently; compare a model with its source or, if they share a vocabulary, choose one with --tokenizer`,
  );
}

async function readTokens(request: ScoreRequest, models: Models, observer: Observer) {
  const { corpus, key, tokenizer, textField: field } = request;
  const isKeyed = key !== undefined && !isTextPath(corpus);
  if (tokenizer === undefined && (isKeyed || !isTextCorpus(corpus, field))) {
    const ids = readTokenCorpus(corpus, key);
    if (field !== undefined) requireRecords('--text-field', field, [], [corpus]);
    return ids;
  }
  if (key !== undefined) {
    throw new TritiumError(
      'input',
      `--key chooses a list of token ids, but ${corpus} is read as text; leave it out, or name a field with --text-field`,
    );
  }
  if (field !== undefined) requireRecords('--text-field', field, [corpus]);
  return tokeniseForAll(request, models, observer);
}

async function identityOf(opened: OpenedModel): Promise<string> {
  return opened.kind === 'artifact' ? packageId(opened.path) : modelDigest(opened.model);
}

async function openModels({ model, against, naive }: ScoreRequest, observer: Observer): Promise<Models> {
  const opened = await openModel(model, observer.onDownload);
  if (opened.kind === 'artifact' && naive !== undefined)
    throw new TritiumError('input', `${opened.path} is already quantised; leave out --naive`);
  checkModelMemory(opened.model, naive);
  if (against === undefined) return [opened];
  const reference = await openModel(against, observer.onDownload);
  const [vocab, other] = [opened.model.dimensions.vocab, reference.model.dimensions.vocab];
  if (vocab !== other) {
    throw new TritiumError(
      'input',
      `${model} has ${vocab} tokens in its vocabulary, but ${against} has ${other}; compare a model with its source`,
    );
  }
  checkModelMemory(opened.model, naive, reference.model);
  return [opened, reference];
}

interface Scoring {
  readonly engine: Engine;
  readonly request: ScoreRequest;
  readonly windows: Windows;
  readonly onScored: OnProgress;
}

function scoreAlone({ engine, request, windows, onScored }: Scoring, { model }: OpenedModel): Promise<Score> {
  return scoreWindows({
    windows,
    load: () => loadedFrom([model], engine.loadFixed(modelSource(model), { naivePlanes: request.naive })),
    onWindow: (index) => onScored(index + 1, windows.count),
  });
}

async function scoreAgainst(
  { engine, request, windows, onScored }: Scoring,
  { model }: OpenedModel,
  reference: OpenedModel,
): Promise<Score & Pick<ScoreResult, 'against'>> {
  const sources = [modelSource(model), modelSource(reference.model)] as const;
  const pair = await loadedFrom(
    [model, reference.model],
    engine.loadPair(...sources, { naivePlanes: request.naive }),
  );
  const sums: WindowSums[] = [];
  try {
    while (sums.length < windows.count) {
      sums.push(await compareWindow(pair, windows, sums.length));
      onScored(sums.length, windows.count);
    }
  } finally {
    await pair.close();
  }
  const figures = closenessOf(sums);
  const losses = sums.map((window) => window.negative_log_likelihood);
  const against = {
    model: request.against ?? reference.path,
    model_identity: await identityOf(reference),
    perplexity: figures.source_perplexity,
    kl_divergence: figures.kl_divergence,
    top1_agreement: figures.top1_agreement,
    perplexity_ratio: figures.perplexity_over_source,
  };
  return { ...checkedScore(losses, windows), against };
}

export async function scoreModel(
  engine: Engine,
  request: ScoreRequest,
  observer: Observer,
): Promise<ScoreResult> {
  const models = await openModels(request, observer);
  const [opened, reference] = models;
  const identity = await identityOf(opened);
  const tokens = await readTokens(request, models, observer);
  const cut = ({ model }: OpenedModel) =>
    toWindows(model, tokens, request.seqLen, `--corpus ${request.corpus}`);
  const windows = cut(opened);
  // The reference's context may be the shorter one.
  if (reference) cut(reference);
  const scoring = { engine, request, windows, onScored: observer.onScored };
  const score = await (reference ? scoreAgainst(scoring, opened, reference) : scoreAlone(scoring, opened));
  return {
    model: request.model,
    model_identity: identity,
    naive_planes: request.naive ?? null,
    seq_len: request.seqLen,
    window_count: windows.count,
    dropped_tokens: tokens.length - windows.tokens.length,
    ...score,
    ...(opened.kind === 'artifact' && {
      tensor_bytes: opened.model.tensorBytes,
      bits_per_weight: opened.model.bitsPerWeight,
    }),
  };
}
