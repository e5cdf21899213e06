/** Writes a teacher cache: the source model's next-token probabilities for each window, or samples of them. */
import { statSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { TritiumError } from '../../../errors.js';
import { makeFolder } from '../../../platform/files/durable.js';
import { contains, resolveUserPath, whyUnwritable } from '../../../platform/files/paths.js';
import { BulkHasher, digestFile } from '../../../platform/hashing/digest.js';
import { isFolder } from '../../../platform/run-folder.js';
import { bareHex } from '../../../proofs/chain.js';
import { stoppable } from '../../stage-worker.js';
import { modelEntries } from '../config/paths.js';
import { checkFixedMemory } from '../engine/capacity.js';
import { checkDisk, type DiskNeed } from '../engine/disk.js';
import type { Engine, FixedModel } from '../engine/engine.js';
import { partialBytes, PartialFile, partialPath } from '../formats/large-files.js';
import {
  cacheBytes,
  encodeCacheHeader,
  SPARSE_ENTRIES,
  windowOffset,
  type CacheHeader,
  type SampleSettings,
} from '../formats/teacher-cache.js';
import { MODEL_CONFIG_FILE } from '../model/config.js';
import { modelDigest } from '../model/digest.js';
import { readModelFolder, type FloatModel } from '../model/folder.js';
import { modelSource } from '../model/model.js';
import { checkTextField, readAsCached, readCorpus } from './corpus.js';
import type { TextOptions } from './documents.js';
import type { Windows } from './windows.js';

/** Large enough to keep the engine busy, and small enough that progress and Ctrl-C stay prompt. */
const TOKENS_PER_CALL = 256;
/** Bounds the work that a kill loses. */
const COMMIT_INTERVAL_MS = 1000;

export type OnProgress = (done: number, total: number) => void;

interface CacheJob {
  readonly model: FloatModel;
  readonly windows: Windows;
  readonly header: CacheHeader;
  readonly output: string;
}

export function buildCacheHeader(model: FloatModel, windows: Windows, samples?: SampleSettings): CacheHeader {
  return {
    seqLen: windows.seqLen,
    vocab: model.dimensions.vocab,
    windows: windows.count,
    modelDigest: modelDigest(model),
    corpusDigest: windows.digest(),
    samples,
  };
}

export function cacheNeed(header: CacheHeader, output: string): DiskNeed {
  const bytes = Math.max(0, cacheBytes(header) - partialBytes(output));
  return { what: 'the teacher cache', path: dirname(output), bytes };
}

/** A token's draw depends only on its position in the corpus, so a resumed writer gives the same bytes. */
function writeWindows(teacher: FixedModel, job: CacheJob, path: string, indices: number[]): Promise<void> {
  const { windows, header } = job;
  const target = { path, offset: windowOffset(header, indices[0] ?? 0) };
  const { samples } = header;
  if (samples) {
    const sampled = indices.map((index) => windows.withDraws(index, BigInt(samples.seed)));
    return teacher.writeSamples(sampled, samples.entries, target);
  }
  const batch = indices.map((index) => windows.at(index));
  return teacher.writeProbabilities(batch, target);
}

async function fill(
  teacher: FixedModel,
  job: CacheJob,
  work: { readonly partial: PartialFile; readonly stop: AbortSignal; readonly onProgress: OnProgress },
): Promise<void> {
  const { windows, header, output } = job;
  const { partial, stop } = work;
  const start = windowOffset(header, 0);
  let done = Math.floor(Math.max(0, partial.resumedBytes - start) / (windowOffset(header, 1) - start));
  writeFileSync(partial.path, encodeCacheHeader(header), { flag: 'r+' });
  for (let committedAt = -Infinity; done < windows.count;) {
    if (stop.aborted) {
      partial.commit(windowOffset(header, done));
      throw new TritiumError(
        'stopped',
        `stopped before ${output} was written; repeat the command to continue`,
      );
    }
    const length = Math.min(Math.ceil(TOKENS_PER_CALL / windows.seqLen), windows.count - done);
    const indices = Array.from({ length }, (_, index) => done + index);
    await writeWindows(teacher, job, partial.path, indices);
    done += length;
    if (performance.now() - committedAt >= COMMIT_INTERVAL_MS) {
      partial.commit(windowOffset(header, done));
      committedAt = performance.now();
    }
    work.onProgress(done, windows.count);
  }
}

/** Writes the cache, resuming an interrupted writer's work. `output` is replaced only once the cache is complete. */
export async function writeTeacherCache(
  engine: Engine,
  job: CacheJob,
  onProgress: OnProgress,
): Promise<void> {
  const { name, numerics } = await engine.identify();
  const identity = new BulkHasher().update(encodeCacheHeader(job.header)).update(`${name} ${numerics}`).hex();
  makeFolder(dirname(job.output));
  const partial = new PartialFile(job.output, identity);
  let teacher: FixedModel | undefined;
  try {
    const loaded = (teacher = await engine.loadFixed(modelSource(job.model)));
    await stoppable((stop) => fill(loaded, job, { partial, stop, onProgress }));
    partial.publish();
  } finally {
    partial.close();
    await teacher?.close();
  }
}

export interface TeacherCacheRequest extends Pick<TextOptions, 'onSkipped'> {
  readonly modelDir: string;
  readonly corpus: string;
  readonly seqLen: number;
  readonly output: string;
  readonly sparse?: boolean;
  /** A u64 in decimal. */
  readonly seed?: string;
  readonly textField?: string;
}

function checkedOutput({ modelDir, corpus, output }: TeacherCacheRequest): string {
  const { path, identity } = resolveUserPath(output);
  let problem = whyUnwritable(path);
  const corpusIdentity = resolveUserPath(corpus).identity;
  if (contains(corpusIdentity, identity)) problem = 'lies inside --corpus';
  if (identity === corpusIdentity) problem = 'is the same file as --corpus';
  const model = resolveUserPath(modelDir);
  const linked = modelEntries(model).find((entry) => entry.identity === identity);
  if (linked) problem = `is the same file as the model's ${linked.name}`;
  if (contains(model.identity, identity)) problem = 'lies inside --model-dir';
  if (problem === undefined) return identity;
  throw new TritiumError('input', `--output ${output} ${problem}; give it a path of its own`);
}

/** Returns what `campaign teacher-cache` prints. */
export async function makeTeacherCache(
  engine: Engine,
  request: TeacherCacheRequest,
  onProgress: OnProgress,
): Promise<Record<string, unknown>> {
  const { modelDir: modelFolder, corpus: path, sparse, seed, textField: field } = request;
  if (seed !== undefined && !sparse) {
    throw new TritiumError('input', '--seed is for a sparse cache; add --sparse, or leave it out');
  }
  const output = checkedOutput(request);
  checkTextField('--text-field', field, [path]);
  const model = readModelFolder(modelFolder);
  const { windows } = await readAsCached(
    (tokenizer) => readCorpus(model, { ...request, path, key: '--corpus', modelFolder, field, tokenizer }),
    {},
    [output, partialPath(output)].filter((file) => statSync(file, { throwIfNoEntry: false })?.isFile()),
  );
  checkFixedMemory(model.dimensions);
  const samples = sparse ? { entries: SPARSE_ENTRIES, seed: seed ?? '0' } : undefined;
  const header = buildCacheHeader(model, windows, samples);
  checkDisk([cacheNeed(header, output)], `${sparse ? '' : 'add --sparse, or '}use a shorter corpus`);
  await writeTeacherCache(engine, { model, windows, header, output }, onProgress);

  const hexOf = async (file: string) => bareHex(await digestFile(file));
  return {
    output: request.output,
    windows: header.windows,
    seq_len: header.seqLen,
    vocab: header.vocab,
    model_digest: header.modelDigest,
    model_config_file_digest: await hexOf(join(resolveUserPath(modelFolder).identity, MODEL_CONFIG_FILE)),
    corpus_digest: header.corpusDigest,
    corpus_file_digest: isFolder(path) ? null : await hexOf(path),
    teacher_cache_digest: await hexOf(output),
    ...(samples && { entries: samples.entries, seed: BigInt(samples.seed) }),
  };
}
