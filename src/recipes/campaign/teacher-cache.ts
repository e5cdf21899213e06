/** `campaign teacher-cache`: the source model's next-token probabilities for every window, or samples of them. */
import { join } from 'node:path';
import { TritiumError } from '../../errors.js';
import { contains } from '../../platform/files/paths.js';
import { digestFile } from '../../platform/hashing/digest.js';
import { isFolder } from '../../platform/run-folder.js';
import { cacheHeaderFor, cacheNeed, writeTeacherCache, type OnProgress } from './cache-writer.js';
import { checkDisk, checkFixedMemory } from './capacity.js';
import { readCorpus } from './corpus.js';
import type { Engine } from './engine/engine.js';
import { SPARSE_ENTRIES } from './formats/teacher-cache.js';
import { MODEL_CONFIG_FILE } from './model/config.js';
import { readModelFolder } from './model/folder.js';
import { modelEntries, placeOf, unwritable } from './paths.js';
import { bareHex } from './rules/figures.js';
import type { TextOptions } from './text/documents.js';

export interface TeacherCacheRequest extends Pick<TextOptions, 'onLeftOut'> {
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
  const place = placeOf(output);
  let problem = unwritable(place);
  if (contains(placeOf(corpus).identity, place.identity)) problem = 'lies inside --corpus';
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
): Promise<Record<string, unknown>> {
  const { modelDir: modelFolder, corpus: path, sparse, seed, textField: field } = request;
  if (seed !== undefined && !sparse) {
    throw new TritiumError(
      'input',
      '--seed places the samples of a sparse cache; add --sparse, or leave it out',
    );
  }
  const output = checkedOutput(request);
  const model = readModelFolder(modelFolder);
  const windows = await readCorpus(model, { ...request, path, key: '--corpus', modelFolder, field });
  checkFixedMemory(model.dimensions);
  const samples = sparse ? { entries: SPARSE_ENTRIES, seed: seed ?? '0' } : undefined;
  const header = cacheHeaderFor(model, windows, samples);
  checkDisk([cacheNeed(header, output)], `${sparse ? '' : 'add --sparse, or '}use a shorter corpus`);
  await writeTeacherCache(engine, { model, windows, header, output }, onProgress);

  const hexOf = async (file: string) => bareHex(await digestFile(file));
  return {
    output: request.output,
    windows: header.windows,
    seq_len: header.seqLen,
    vocab: header.vocab,
    model_digest: header.modelDigest,
    model_config_file_digest: await hexOf(join(placeOf(request.modelDir).identity, MODEL_CONFIG_FILE)),
    corpus_digest: header.corpusDigest,
    corpus_file_digest: isFolder(path) ? null : await hexOf(path),
    teacher_cache_digest: await hexOf(output),
    ...(samples && { entries: samples.entries, seed: BigInt(samples.seed) }),
  };
}
