/** Makes the dense teacher cache: the source model's next-token probabilities for every window. */
import { writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { TritiumError } from '../events/errors.js';
import { cacheBytes, encodeCacheHeader, windowOffset, type CacheHeader } from '../formats/teacher-cache.js';
import { makeFolder } from '../platform/durable-files.js';
import { digestFile } from '../platform/hashing.js';
import { contains } from '../platform/paths.js';
import { bareHex } from '../projections/campaign/figures.js';
import { checkDisk, checkFixedMemory } from './capacity.js';
import type { Engine } from './engine/engine.js';
import { MODEL_CONFIG_FILE } from './model/config.js';
import { modelDigest } from './model/digest.js';
import { readModelFolder, type FloatModel } from './model/folder.js';
import { modelSource } from './model/model.js';
import { modelEntries, placeOf, unwritable } from './paths.js';
import { stoppable } from './stop-request.js';
import { withTemporary } from './temporaries.js';
import { readWindows, type Windows } from './windows.js';

/** Enough to keep the engine busy, and few enough that progress and Ctrl-C stay prompt. */
const TOKENS_A_CALL = 256;

export type OnProgress = (done: number, total: number) => void;

export function cacheHeaderFor(model: FloatModel, windows: Windows): CacheHeader {
  return {
    seqLen: windows.seqLen,
    vocab: model.dimensions.vocab,
    windows: windows.count,
    modelDigest: modelDigest(model),
    corpusDigest: windows.digest(),
  };
}

/** Until the cache is whole, whatever was at `output` stays as it was. */
export async function writeTeacherCache(
  engine: Engine,
  job: {
    readonly model: FloatModel;
    readonly windows: Windows;
    readonly header: CacheHeader;
    readonly output: string;
  },
  onProgress: OnProgress,
): Promise<void> {
  const { model, windows, header, output } = job;
  const windowsACall = Math.ceil(TOKENS_A_CALL / windows.seqLen);
  makeFolder(dirname(output));
  const teacher = await engine.loadFixed(modelSource(model));
  const fill = async (path: string, stop: AbortSignal) => {
    writeFileSync(path, encodeCacheHeader(header));
    for (let first = 0; first < windows.count; first += windowsACall) {
      if (stop.aborted) throw new TritiumError('stopped', `stopped before ${output} was written`);
      const length = Math.min(windowsACall, windows.count - first);
      const batch = Array.from({ length }, (_, index) => windows.at(first + index));
      await teacher.writeProbabilities(batch, { path, offset: windowOffset(header, first) });
      onProgress(first + length, windows.count);
    }
  };
  try {
    await stoppable((stop) => withTemporary(output, { replace: true }, (path) => fill(path, stop)));
  } finally {
    await teacher.close();
  }
}

export interface TeacherCacheRequest {
  readonly modelDir: string;
  readonly corpus: string;
  readonly seqLen: number;
  readonly output: string;
}

function checkedOutput({ modelDir, corpus, output }: TeacherCacheRequest): string {
  const place = placeOf(output);
  let problem = unwritable(place);
  if (place.identity === placeOf(corpus).identity) problem = 'is the same file as --corpus';
  const linked = modelEntries(placeOf(modelDir)).find(({ identity }) => identity === place.identity);
  if (linked) problem = `is the same file as the model's ${linked.name}`;
  if (contains(placeOf(modelDir).identity, place.identity)) problem = 'lies inside --model-dir';
  if (problem === undefined) return place.identity;
  throw new TritiumError('input', `--output ${output} ${problem}; give it a path of its own`);
}

/** Returns what `campaign teacher-cache` prints. */
export async function makeTeacherCache(
  engine: Engine,
  request: TeacherCacheRequest,
  onProgress: OnProgress,
): Promise<Record<string, string | number>> {
  const output = checkedOutput(request);
  const model = readModelFolder(request.modelDir);
  const windows = readWindows(model, request.corpus, request.seqLen, '--corpus');
  checkFixedMemory(model.dimensions);
  const header = cacheHeaderFor(model, windows);
  checkDisk(
    [{ what: 'the teacher cache', path: dirname(output), bytes: cacheBytes(header) }],
    'use a shorter corpus',
  );
  await writeTeacherCache(engine, { model, windows, header, output }, onProgress);

  const hexOf = async (path: string) => bareHex(await digestFile(path));
  return {
    output: request.output,
    windows: header.windows,
    seq_len: header.seqLen,
    vocab: header.vocab,
    model_digest: header.modelDigest,
    model_config_file_digest: await hexOf(join(placeOf(request.modelDir).identity, MODEL_CONFIG_FILE)),
    corpus_digest: header.corpusDigest,
    corpus_file_digest: await hexOf(request.corpus),
    teacher_cache_digest: await hexOf(output),
  };
}
