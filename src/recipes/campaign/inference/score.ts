/** The perplexity of a model folder, its naive quantisation or an artifact, outside any campaign. */
import { TritiumError } from '../../../errors.js';
import { packageId } from '../artifact/layout.js';
import { isTextCorpus } from '../corpus.js';
import type { OnProgress } from '../data/teacher-cache.js';
import { readTextTokens } from '../data/tokenize.js';
import { windowsFor } from '../data/windows.js';
import { checkFixedMemory } from '../engine/capacity.js';
import type { Engine } from '../engine/engine.js';
import { readTokenCorpus } from '../formats/token-corpus.js';
import { modelDigest } from '../model/digest.js';
import type { OnDownload } from '../model/hub.js';
import { modelSource } from '../model/model.js';
import { readSubject, tokenizerFolderOf, tokenizerOf, type Subject } from '../model/open.js';
import type { Score } from '../rules/figures.js';
import { bitsPerWeight } from '../rules/ladder.js';
import type { TextOptions } from '../text/documents.js';
import { scoreWindows } from './perplexity.js';

export interface ScoreRequest {
  readonly subject: string;
  readonly corpus: string;
  readonly seqLen: number;
  readonly naive?: number;
  readonly key?: string;
  readonly textField?: string;
  readonly tokenizer?: string;
}

export interface ScoreResult extends Score {
  readonly model: string;
  /** An artifact's package id, or a model's semantic digest. */
  readonly model_identity: string;
  readonly naive_planes: number | null;
  readonly seq_len: number;
  readonly window_count: number;
  /** Those after the last whole window. */
  readonly dropped_tokens: number;
  /** Of an artifact: all its tensors, with their scales and norms, and those bytes as bits a parameter. */
  readonly tensor_bytes?: number;
  readonly bits_per_weight?: number;
}

interface Observer {
  readonly onDownload: OnDownload;
  readonly onScored: OnProgress;
  readonly onLeftOut?: TextOptions['onLeftOut'];
}

async function readTokens(request: ScoreRequest, subject: Subject, observer: Observer): Promise<Uint32Array> {
  const { corpus, tokenizer, textField: field } = request;
  if (tokenizer === undefined && !isTextCorpus(corpus)) return readTokenCorpus(corpus, request.key);
  const folder = await tokenizerFolderOf(subject, tokenizer, observer.onDownload);
  return readTextTokens(corpus, tokenizerOf(subject, folder), { field, onLeftOut: observer.onLeftOut });
}

export async function scoreModel(
  engine: Engine,
  request: ScoreRequest,
  observer: Observer,
): Promise<ScoreResult> {
  const subject = await readSubject(request.subject, observer.onDownload);
  if (subject.kind === 'artifact' && request.naive !== undefined)
    throw new TritiumError('input', `${subject.path} is already quantised; leave out --naive`);
  checkFixedMemory(subject.model.dimensions, request.naive);
  const identity = subject.kind === 'artifact' ? await packageId(subject.path) : modelDigest(subject.model);
  const tokens = await readTokens(request, subject, observer);
  const windows = windowsFor(subject.model, tokens, request.seqLen, `--corpus ${request.corpus}`);
  const score = await scoreWindows({
    windows,
    load: () => engine.loadFixed(modelSource(subject.model), { naivePlanes: request.naive }),
    onWindow: (index) => observer.onScored(index + 1, windows.count),
  });
  return {
    model: request.subject,
    model_identity: identity,
    naive_planes: request.naive ?? null,
    seq_len: request.seqLen,
    window_count: windows.count,
    dropped_tokens: tokens.length - windows.tokens.length,
    ...score,
    ...(subject.kind === 'artifact' && {
      tensor_bytes: subject.model.tensorBytes,
      bits_per_weight: bitsPerWeight(subject.model.tensorBytes, subject.model.dimensions),
    }),
  };
}
