/** The perplexity of a model folder, its naive quantisation or an artifact, outside any campaign. */
import { statSync } from 'node:fs';
import { TritiumError } from '../events/errors.js';
import { readTokenCorpus } from '../formats/token-corpus.js';
import type { Score } from '../projections/campaign/figures.js';
import { packageId } from './artifact/layout.js';
import { readArtifact } from './artifact/read.js';
import { checkFixedMemory } from './capacity.js';
import type { Engine } from './engine/engine.js';
import { modelDigest } from './model/digest.js';
import { readModelFolder } from './model/folder.js';
import { locateModel, type OnDownload } from './model/hub.js';
import { modelSource, type Model } from './model/model.js';
import { tokenizeFile } from './model/tokenizer.js';
import { scoreWindows } from './perplexity.js';
import type { OnProgress } from './teacher-cache.js';
import { windowsFor } from './windows.js';

const TEXT_FILE = /\.(txt|md)$/i;

export interface ScoreRequest {
  readonly subject: string;
  readonly corpus: string;
  readonly seqLen: number;
  readonly naive?: number;
  readonly key?: string;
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
}

interface Subject {
  readonly model: Model;
  readonly identity: string;
  readonly folder?: string;
}

async function readSubject({ subject, naive }: ScoreRequest, onDownload: OnDownload): Promise<Subject> {
  if (statSync(subject, { throwIfNoEntry: false })?.isFile()) {
    if (naive !== undefined)
      throw new TritiumError('input', `${subject} is already quantised; leave out --naive`);
    const model = await readArtifact(subject);
    checkFixedMemory(model.dimensions);
    return { model, identity: await packageId(subject) };
  }
  if (subject.endsWith('.gguf'))
    throw new TritiumError('input', `${subject}: there is no such artifact; check the path`);
  const folder = await locateModel(subject, onDownload);
  const model = readModelFolder(folder);
  checkFixedMemory(model.dimensions, naive);
  return { model, identity: modelDigest(model), folder };
}

async function readTokens(
  request: ScoreRequest,
  subject: Subject,
  onDownload: OnDownload,
): Promise<Uint32Array> {
  const { corpus, tokenizer } = request;
  if (tokenizer !== undefined) return tokenizeFile(corpus, await locateModel(tokenizer, onDownload));
  if (!TEXT_FILE.test(corpus)) return readTokenCorpus(corpus, request.key);
  if (subject.folder !== undefined) return tokenizeFile(corpus, subject.folder);
  throw new TritiumError(
    'input',
    `${corpus} is text, and an artifact has no tokenizer; add --tokenizer MODEL`,
  );
}

export async function scoreModel(
  engine: Engine,
  request: ScoreRequest,
  observer: { readonly onDownload: OnDownload; readonly onScored: OnProgress },
): Promise<ScoreResult> {
  const subject = await readSubject(request, observer.onDownload);
  const tokens = await readTokens(request, subject, observer.onDownload);
  const windows = windowsFor(subject.model, tokens, request.seqLen, `--corpus ${request.corpus}`);
  const score = await scoreWindows({
    windows,
    load: () => engine.loadFixed(modelSource(subject.model), { naivePlanes: request.naive }),
    onWindow: (index) => observer.onScored(index + 1, windows.count),
  });
  return {
    model: request.subject,
    model_identity: subject.identity,
    naive_planes: request.naive ?? null,
    seq_len: request.seqLen,
    window_count: windows.count,
    dropped_tokens: tokens.length - windows.tokens.length,
    ...score,
  };
}
