/** Picks the files of a model folder that transformers takes the weights from. */
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { z } from 'zod';
import { conform } from '../formats/schema.js';
import { parseJson } from '../formats/strict-json.js';
import { readUserText } from '../platform/files/text.js';
import { readLoadSettings } from './load-settings.js';

export const SINGLE_FILE = 'model.safetensors';
export const INDEX_FILE = 'model.safetensors.index.json';
const PICKLE_FILES = ['pytorch_model.bin', 'pytorch_model.bin.index.json'];

/** Tells whether a run froze the file of this name in its model's folder. */
export type IsFrozen = (name: string) => boolean;

const shardName = { error: 'must name a file in the same folder' };
const indexSchema = z.object(
  {
    weight_map: z.record(z.string(), z.string(shardName).regex(/^[^/\0]+$/, shardName), {
      error: 'must map each tensor to its file',
    }),
  },
  { error: 'is damaged; download or save the model again' },
);

export function isIndex(name: string): boolean {
  return name.endsWith('.safetensors.index.json');
}

/** Returns the file that an index gives for each tensor. */
export function readIndex(path: string): Map<string, string> {
  const index = conform(indexSchema, parseJson(readUserText(path, 'index'), path), path);
  return new Map(Object.entries(index.weight_map));
}

export function safetensorsAmong(entries: readonly string[]): string[] {
  return entries.filter((entry) => entry.endsWith('.safetensors') && !entry.startsWith('.')).sort();
}

export function pickleAmong(entries: readonly string[]): string | undefined {
  return PICKLE_FILES.find((name) => entries.includes(name));
}

/**
 * Returns the safetensors file or index that transformers starts from: the one that config.json names, else
 * model.safetensors, else the index. Only config.json is read from `folder`.
 */
export function weightsEntry(folder: string, entries: readonly string[]): string | undefined {
  return (
    readLoadSettings(folder).weightsFile ?? [SINGLE_FILE, INDEX_FILE].find((name) => entries.includes(name))
  );
}

function filesFrom(folder: string, entry: string): string[] {
  return isIndex(entry) ? [entry, ...new Set([...readIndex(join(folder, entry)).values()].sort())] : [entry];
}

/**
 * Returns the entries that hold a folder's weights, with any index first. Only config.json and that index are read
 * from `folder`. Where transformers would find no weights at all, these are all the safetensors files.
 */
export function weightFiles(folder: string, entries: readonly string[] = readdirSync(folder)): string[] {
  const entry = weightsEntry(folder, entries);
  if (entry !== undefined) return filesFrom(folder, entry);
  return pickleAmong(entries) === undefined ? safetensorsAmong(entries) : [];
}

/** Returns the files that a run froze, whatever else the folder holds now, or `weightFiles` if it froze none. */
export function frozenWeightFiles(folder: string, isFrozen: IsFrozen): string[] {
  const frozen = readdirSync(folder).filter(isFrozen);
  const index = frozen.find(isIndex);
  const files = index === undefined ? safetensorsAmong(frozen) : filesFrom(folder, index);
  return files.length > 0 ? files : weightFiles(folder);
}
