/** A commit's folder in the cache: whether it is whole, and fetching the files that it lacks. */
import { existsSync, mkdirSync, readdirSync, rmSync, symlinkSync } from 'node:fs';
import { dirname, join, relative } from 'node:path';
import { errorCode, TritiumError } from '../../../../errors.js';
import { isIndex, SINGLE_FILE, weightFiles, weightsEntry } from '../../../../models/weight-files.js';
import { writeDurably } from '../../../../platform/files/durable.js';
import { MODEL_CONFIG_FILE } from '../config.js';
import { readModelConfig } from '../folder.js';
import { isTokenizerFile, TOKENIZER_CONFIG_FILE, TOKENIZER_FILE } from '../tokenizer-files.js';
import { checkForAdapter } from './adapter.js';
import { listFiles } from './api.js';
import { fetchBlob, type Download } from './download.js';
import { missingFileMarker, repositoryFolder } from './names.js';

const TEMPLATE_FOLDER = 'additional_chat_templates';
/** A name comes from the hub or from the model's index, and must not lead out of the snapshot. */
const FETCHABLE = new RegExp(`^(${TEMPLATE_FOLDER}/)?[^/.][^/]*$`);

export function snapshotFolder(name: string, commit: string): string {
  return join(repositoryFolder(name), 'snapshots', commit);
}

/** Whether the snapshot has a config, a tokenizer and all its weights. */
export function isUsable(snapshot: string): boolean {
  const has = (name: string) => existsSync(join(snapshot, name));
  if (!has(MODEL_CONFIG_FILE) || !has(TOKENIZER_FILE)) return false;
  const present = readdirSync(snapshot).filter(has);
  const entry = weightsEntry(snapshot, present);
  if (entry !== undefined && !has(entry)) return false;
  const weights = weightFiles(snapshot, present);
  return weights.length > 0 && weights.every(has);
}

const missingConfigMarker = (snapshot: string) => missingFileMarker(snapshot, TOKENIZER_CONFIG_FILE);

/** The tokenizer config is fetched last, so it or its marker shows that the tokenizer's other files are there. */
export function hasWholeTokenizer(snapshot: string): boolean {
  return [join(snapshot, TOKENIZER_CONFIG_FILE), missingConfigMarker(snapshot)].some(existsSync);
}

function linkBlob(link: string, blob: string): void {
  mkdirSync(dirname(link), { recursive: true });
  // A link whose blob was deleted is replaced, and one that another process has just made is kept.
  if (!existsSync(link)) rmSync(link, { force: true });
  try {
    symlinkSync(relative(dirname(link), blob), link);
  } catch (error) {
    if (errorCode(error) !== 'EEXIST') throw error;
  }
}

/** Fetches what tritium reads of a commit, and returns its folder. */
export async function fetchSnapshot(from: Omit<Download, 'file'>): Promise<string> {
  const { client, name, commit } = from;
  const snapshot = snapshotFolder(name, commit);
  const top = await listFiles(client, name, commit);
  const names = top.map(({ path }) => path);
  checkForAdapter(name, snapshot, names);
  const nested = names.includes(TEMPLATE_FOLDER)
    ? await listFiles(client, name, commit, TEMPLATE_FOLDER)
    : [];
  const listing = new Map([...top, ...nested].map((file) => [file.path, file]));

  /** The links are made last, so that an interrupted snapshot does not look whole. */
  async function fetchFiles(paths: readonly string[]): Promise<void> {
    const links = new Map<string, string>();
    for (const path of paths) {
      const file = listing.get(path);
      if (file?.type !== 'file' || !FETCHABLE.test(path))
        throw new TritiumError('input', `${name} has no ${path} on the hub; choose a model that has one`);
      const link = join(snapshot, path);
      if (!existsSync(link)) links.set(link, await fetchBlob({ ...from, file }));
    }
    for (const [link, blob] of links) linkBlob(link, blob);
  }

  await fetchFiles([MODEL_CONFIG_FILE]);
  // An unsupported model is refused before its weights are downloaded.
  readModelConfig(join(snapshot, MODEL_CONFIG_FILE));

  const others = [...listing.keys()].filter(
    (path) => isTokenizerFile(path) && path !== TOKENIZER_CONFIG_FILE,
  );
  await fetchFiles([...new Set([TOKENIZER_FILE, ...others])]);
  if (listing.has(TOKENIZER_CONFIG_FILE)) {
    await fetchFiles([TOKENIZER_CONFIG_FILE]);
  } else if (!hasWholeTokenizer(snapshot)) {
    mkdirSync(dirname(missingConfigMarker(snapshot)), { recursive: true });
    writeDurably(missingConfigMarker(snapshot), '');
  }

  const entry = weightsEntry(snapshot, names);
  if (entry !== undefined && isIndex(entry)) await fetchFiles([entry]);
  const weights = weightFiles(snapshot, names);
  await fetchFiles(weights.length > 0 ? weights : [SINGLE_FILE]);
  return snapshot;
}
