/** Downloads models by hub name into the cache that all Hugging Face libraries share. */
import { fork } from 'node:child_process';
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { existsSync, mkdirSync, readdirSync, rmSync, statSync, symlinkSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { basename, dirname, join, relative } from 'node:path';
import {
  downloadFile,
  getHFHubCachePath,
  getRepoFolderName,
  HubApiError,
  listFiles,
  modelInfo,
  type ListFileEntry,
} from '@huggingface/hub';
import { errorMessage, expectedFailure, TritiumError } from '../../../errors.js';
import { INDEX_FILE, weightFiles } from '../../../formats/safetensors.js';
import { canUseWasm, SMALL_WASM_FLAGS } from '../../../platform/address-space.js';
import { readTextIfPresent, writeDurably } from '../../../platform/files/durable.js';
import { withTemporary } from '../formats/large-files.js';
import { MODEL_CONFIG_FILE } from './config.js';
import { readModelConfig } from './folder.js';
import type { HubMessage } from './hub-process.js';
import { TOKENIZER_CONFIG_FILE, TOKENIZER_FILE, TOKENIZER_FILES } from './tokenizer-files.js';

const HUB_NAME = /^\w[\w.-]*\/\w[\w.-]*$/;
const OBJECT_ID = /^[0-9a-f]{40,64}$/;
const BRANCH = 'main';

export type OnDownload = (file: string, bytes: number, total: number) => void;

interface Repository {
  readonly repo: { readonly type: 'model'; readonly name: string };
  readonly hubUrl: string;
  readonly accessToken?: string;
  /** The repository's folder in the cache. */
  readonly storage: string;
}

function cachedSnapshot({ storage }: Repository): string | undefined {
  const commit = readTextIfPresent(join(storage, 'refs', BRANCH))?.trim();
  if (!commit) return undefined;
  const snapshot = join(storage, 'snapshots', commit);
  const has = (name: string) => existsSync(join(snapshot, name));
  if (!has(MODEL_CONFIG_FILE) || !has(TOKENIZER_FILE)) return undefined;
  const weights = weightFiles(snapshot, readdirSync(snapshot).filter(has));
  return weights.length > 0 && weights.every(has) ? snapshot : undefined;
}

/** Downloads a blob and checks its name, which is its SHA-256 under Git LFS and otherwise its Git object id. */
async function fetchBlob(
  from: Repository,
  commit: string,
  file: ListFileEntry,
  onDownload: OnDownload,
): Promise<string> {
  const id = file.lfs?.oid ?? file.oid ?? '';
  if (!OBJECT_ID.test(id)) throw new Error(`${file.path} is listed without a digest`);
  const blob = join(from.storage, 'blobs', id);
  if (existsSync(blob)) return blob;

  // The listing has already given the size and id, which some mirrors omit from ranged replies.
  const url = `${from.hubUrl}/${from.repo.name}/resolve/${commit}/${encodeURIComponent(file.path)}`;
  const body = await downloadFile({
    ...from,
    path: file.path,
    downloadInfo: { url, size: file.size, etag: id },
  });
  const hash = file.lfs ? createHash('sha256') : createHash('sha1').update(`blob ${file.size}\0`);
  async function* chunks(): AsyncGenerator<Uint8Array> {
    let received = 0;
    for await (const chunk of (body?.stream() ?? []) as AsyncIterable<Uint8Array>) {
      hash.update(chunk);
      received += chunk.length;
      onDownload(file.path, received, file.size);
      yield chunk;
    }
  }
  mkdirSync(dirname(blob), { recursive: true });
  await withTemporary(blob, { replace: true }, async (temporary) => {
    await writeFile(temporary, chunks());
    if (hash.digest('hex') !== id) throw new Error(`${file.path} arrived damaged`);
  });
  return blob;
}

async function openRevision(from: Repository, commit: string, onDownload: OnDownload) {
  const listing = new Map<string, ListFileEntry>();
  for await (const file of listFiles({ ...from, revision: commit })) listing.set(file.path, file);

  const snapshot = join(from.storage, 'snapshots', commit);
  async function fetchFile(fileName: string): Promise<void> {
    const file = listing.get(fileName);
    if (!file || fileName.includes('/')) {
      throw new TritiumError(
        'input',
        `${from.repo.name} has no ${fileName} on the hub; choose a model that has one`,
      );
    }
    const link = join(snapshot, fileName);
    if (existsSync(link)) return;
    const blob = await fetchBlob(from, commit, file, onDownload);
    mkdirSync(snapshot, { recursive: true });
    rmSync(link, { force: true });
    symlinkSync(relative(snapshot, blob), link);
  }
  return { commit, snapshot, names: [...listing.keys()], fetchFile };
}

type Revision = Awaited<ReturnType<typeof openRevision>>;

/** The empty file with which Hugging Face's libraries record that a commit has no tokenizer config. */
function missingConfigMarker({ storage }: Repository, commit: string): string {
  return join(storage, '.no_exist', commit, TOKENIZER_CONFIG_FILE);
}

/** The tokenizer config is fetched last, so that it or its marker shows that all the files are there. */
async function fetchTokenizer(from: Repository, revision: Revision): Promise<void> {
  const { commit, names } = revision;
  await revision.fetchFile(TOKENIZER_FILE);
  for (const name of TOKENIZER_FILES)
    if (name !== TOKENIZER_CONFIG_FILE && names.includes(name)) await revision.fetchFile(name);
  if (names.includes(TOKENIZER_CONFIG_FILE)) return revision.fetchFile(TOKENIZER_CONFIG_FILE);
  mkdirSync(dirname(missingConfigMarker(from, commit)), { recursive: true });
  writeDurably(missingConfigMarker(from, commit), '');
}

async function fetchSnapshot(from: Repository, onDownload: OnDownload): Promise<string> {
  const { name } = from.repo;
  const { sha: commit } = await modelInfo({ ...from, name, revision: BRANCH, additionalFields: ['sha'] });
  if (!OBJECT_ID.test(commit)) throw new Error(`the hub named no commit for ${BRANCH}`);
  const revision = await openRevision(from, commit, onDownload);
  const { snapshot, names } = revision;

  await revision.fetchFile(MODEL_CONFIG_FILE);
  // An unsupported model is refused before its weights are downloaded.
  readModelConfig(join(snapshot, MODEL_CONFIG_FILE));
  await fetchTokenizer(from, revision);
  if (names.includes(INDEX_FILE)) await revision.fetchFile(INDEX_FILE);
  const weights = weightFiles(snapshot, [...names]);
  for (const fileName of weights.length > 0 ? weights : ['model.safetensors'])
    await revision.fetchFile(fileName);

  mkdirSync(join(from.storage, 'refs'), { recursive: true });
  writeDurably(join(from.storage, 'refs', BRANCH), commit);
  return snapshot;
}

/**
 * Fetches the tokenizer's other files if the program that filled the cache left them out.
 * A cached model must work offline, so a failure only warns.
 */
async function completeTokenizer(from: Repository, snapshot: string, onDownload: OnDownload): Promise<void> {
  const commit = basename(snapshot);
  if ([join(snapshot, TOKENIZER_CONFIG_FILE), missingConfigMarker(from, commit)].some(existsSync)) return;
  try {
    await fetchTokenizer(from, await openRevision(from, commit, onDownload));
  } catch (error) {
    console.error(
      `${from.repo.name} is cached without ${TOKENIZER_CONFIG_FILE}, which could not be fetched (${describeCause(error)}), so it may lack its chat template; HF_HUB_OFFLINE=1 stops these tries`,
    );
  }
}

function describeCause(error: unknown): string {
  return errorMessage((error instanceof Error ? error.cause : undefined) ?? error).replace(/\s+/g, ' ');
}

function fetchFailure({ repo, hubUrl }: Repository, error: unknown): unknown {
  if (expectedFailure(error)) return error;
  if (error instanceof HubApiError && [401, 403, 404].includes(error.statusCode)) {
    return new TritiumError(
      'input',
      `${repo.name} is not a folder, and ${hubUrl} answers ${error.statusCode} for it; check the name, and set HF_TOKEN for a gated model`,
    );
  }
  return new TritiumError(
    'unestablished',
    `${repo.name} could not be fetched from ${hubUrl} (${describeCause(error)}); check the network and repeat the command, or name a folder`,
  );
}

/** The hub client needs `fetch` and so WebAssembly, whose address space can only be limited when Node starts. */
async function locateInOwnProcess(model: string, onDownload: OnDownload): Promise<string> {
  const child = fork(new URL('hub-process.js', import.meta.url), [model], {
    execArgv: [...SMALL_WASM_FLAGS],
  });
  let last: HubMessage | undefined;
  child.on('message', (message: HubMessage) => {
    if ('progress' in message) onDownload(...message.progress);
    last = message;
  });
  await once(child, 'close');
  if (last && 'folder' in last) return last.folder;
  if (last && 'failure' in last) throw new TritiumError(last.failure.kind, last.failure.message);
  throw new TritiumError('unestablished', `the download of ${model} was cut short; repeat the command`);
}

/** Returns the folder of a model that is given as a folder or a hub name. A cached model needs no network. */
export async function locateModel(model: string, onDownload: OnDownload): Promise<string> {
  const stats = statSync(model, { throwIfNoEntry: false });
  if (stats?.isDirectory()) return model;
  if (stats || !HUB_NAME.test(model)) {
    throw new TritiumError(
      'input',
      `${model} is not a model folder; name a folder, or a hub model as OWNER/NAME`,
    );
  }
  const { HF_ENDPOINT: endpoint, HF_TOKEN: token, HF_HUB_OFFLINE: offline = '' } = process.env;
  const repo = { type: 'model', name: model } as const;
  const repository = {
    repo,
    hubUrl: endpoint ? endpoint.replace(/\/+$/, '') : 'https://huggingface.co',
    accessToken: token === '' ? undefined : token,
    storage: join(getHFHubCachePath(), getRepoFolderName(repo)),
  };
  const isOffline = /^(1|true|yes|on)$/i.test(offline);
  if (!canUseWasm && !isOffline) return locateInOwnProcess(model, onDownload);
  const cached = cachedSnapshot(repository);
  if (cached !== undefined) {
    if (!isOffline) await completeTokenizer(repository, cached, onDownload);
    return cached;
  }
  if (isOffline) {
    throw new TritiumError(
      'input',
      `${model} is neither a folder nor in ${getHFHubCachePath()}; unset HF_HUB_OFFLINE to fetch it`,
    );
  }
  try {
    return await fetchSnapshot(repository, onDownload);
  } catch (error) {
    throw fetchFailure(repository, error);
  }
}
