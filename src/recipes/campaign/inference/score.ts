/** The perplexity of a model folder, its naive quantisation or an artifact, outside any campaign. */
import { TritiumError } from '../../../errors.js';
import { isTextCorpus, layOutText } from '../data/corpus.js';
import { isTextPath, requireRecords, type TextOptions } from '../data/documents.js';
import type { OnProgress } from '../data/teacher-cache.js';
import { readTextTokens } from '../data/tokenize.js';
import { toWindows } from '../data/windows.js';
import { checkFixedMemory } from '../engine/capacity.js';
import type { Engine } from '../engine/engine.js';
import { packageId } from '../formats/artifact/layout.js';
import { readTokenCorpus } from '../formats/token-corpus.js';
import { modelDigest } from '../model/digest.js';
import type { OnDownload } from '../model/hub.js';
import { modelSource } from '../model/model.js';
import { findTokenizerFolder, loadTokenizer, openModel, type OpenedModel } from '../model/open.js';
import type { Score } from '../rules/derived.js';
import { bitsPerWeight } from '../rules/ladder.js';
import { scoreWindows } from './perplexity.js';

export interface ScoreRequest {
  readonly model: string;
  readonly corpus: string;
  readonly seqLen: number;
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
}

interface Observer extends Pick<TextOptions, 'onSkipped'> {
  readonly onDownload: OnDownload;
  readonly onScored: OnProgress;
}

async function readTokens(request: ScoreRequest, opened: OpenedModel, observer: Observer) {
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
  const folder = await findTokenizerFolder(opened, tokenizer, observer.onDownload);
  const reader = { model: opened.model, tokenizer: loadTokenizer(opened, folder) };
  const tokens = await readTextTokens(corpus, reader.tokenizer, { field, onSkipped: observer.onSkipped });
  return layOutText(tokens, reader, request.seqLen, `--corpus ${corpus}`);
}

export async function scoreModel(
  engine: Engine,
  request: ScoreRequest,
  observer: Observer,
): Promise<ScoreResult> {
  const opened = await openModel(request.model, observer.onDownload);
  if (opened.kind === 'artifact' && request.naive !== undefined)
    throw new TritiumError('input', `${opened.path} is already quantised; leave out --naive`);
  checkFixedMemory(opened.model.dimensions, request.naive);
  const identity = opened.kind === 'artifact' ? await packageId(opened.path) : modelDigest(opened.model);
  const tokens = await readTokens(request, opened, observer);
  const windows = toWindows(opened.model, tokens, request.seqLen, `--corpus ${request.corpus}`);
  const score = await scoreWindows({
    windows,
    load: () => engine.loadFixed(modelSource(opened.model), { naivePlanes: request.naive }),
    onWindow: (index) => observer.onScored(index + 1, windows.count),
  });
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
      bits_per_weight: bitsPerWeight(opened.model.tensorBytes, opened.model.dimensions),
    }),
  };
}
