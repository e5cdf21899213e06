/** Downloads one file into the cache's `blobs`, and resumes it after a cut, also in a later command. */
import { createHash } from 'node:crypto';
import {
  closeSync,
  createReadStream,
  existsSync,
  mkdirSync,
  openSync,
  renameSync,
  rmSync,
  statSync,
  writeFileSync,
} from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { syncPath } from '../../../../platform/files/durable.js';
import { tryLock } from '../../../../platform/files/locks.js';
import type { ListedFile } from './api.js';
import { HubRefusal, type HubClient } from './client.js';
import { COMMIT as OBJECT_ID, repositoryFolder } from './names.js';

const LOCK_POLL_MS = 200;

export type OnDownload = (file: string, bytes: number, total: number) => void;

export interface Download {
  readonly client: HubClient;
  readonly name: string;
  readonly commit: string;
  readonly file: ListedFile;
  readonly onDownload: OnDownload;
}

const sizeOf = (path: string) => statSync(path, { throwIfNoEntry: false })?.size ?? 0;

/** Takes the lock that huggingface_hub takes for the same blob, so that only one process downloads it. */
async function lockBlob({ name, file }: Download, id: string): Promise<number> {
  const repository = repositoryFolder(name);
  const path = join(dirname(repository), '.locks', basename(repository), `${id}.lock`);
  mkdirSync(dirname(path), { recursive: true });
  for (let tries = 0; ; tries++) {
    const lock = tryLock(path);
    if (lock !== undefined) return lock;
    if (tries === 0) console.error(`waiting for another process that is fetching ${file.path}`);
    await sleep(LOCK_POLL_MS);
  }
}

/** Asks for the bytes that `partial` lacks. A server that ignores the range sends them all. */
async function fetchRest({ client, name, commit, file, onDownload }: Download, partial: string) {
  const have = sizeOf(partial);
  if (have > 0 && have >= file.size) return;
  const path = file.path.split('/').map(encodeURIComponent).join('/');
  const range = have > 0 ? `bytes=${have}-` : undefined;
  const response = await client.get(`${client.endpoint}/${name}/resolve/${commit}/${path}`, { range });
  let received = response.statusCode === 206 ? have : 0;
  const fd = openSync(partial, received > 0 ? 'a' : 'w');
  try {
    for await (const chunk of response as AsyncIterable<Buffer>) {
      writeFileSync(fd, chunk);
      received += chunk.length;
      if (received > file.size) return;
      onDownload(file.path, received, file.size);
    }
  } finally {
    closeSync(fd);
  }
  if (received < file.size) throw Object.assign(new Error('the reply ended early'), { code: 'ECONNRESET' });
}

/** A blob's name is its SHA-256 under Git LFS, and otherwise its Git object id. */
async function blobId(path: string, { lfs, size }: ListedFile): Promise<string> {
  const hash = lfs ? createHash('sha256') : createHash('sha1').update(`blob ${size}\0`);
  for await (const chunk of createReadStream(path, { highWaterMark: 1 << 20 })) hash.update(chunk as Buffer);
  return hash.digest('hex');
}

async function fetchChecked(download: Download, id: string, partial: string): Promise<void> {
  const { client, file } = download;
  const isResumed = sizeOf(partial) > 0;
  await client.withRetries(
    file.path,
    () => fetchRest(download, partial),
    () => sizeOf(partial),
  );
  if ((await blobId(partial, file)) === id) return;
  rmSync(partial);
  if (!isResumed) throw new Error(`${file.path} arrived damaged`);
  // A power cut can spoil what an earlier command left.
  await fetchChecked(download, id, partial);
}

/** Returns the blob's path. A blob appears there only once its digest has been checked. */
export async function fetchBlob(download: Download): Promise<string> {
  const { name, file } = download;
  const id = file.lfs?.oid ?? file.oid ?? '';
  // The hub masks the digests of a gated model for those who have no access.
  if (id.startsWith('*')) throw new HubRefusal(403, { 'x-error-code': 'GatedRepo' }, true);
  if (!OBJECT_ID.test(id)) throw new Error(`${file.path} is listed without a digest`);
  const blob = join(repositoryFolder(name), 'blobs', id);
  if (existsSync(blob)) return blob;

  const lock = await lockBlob(download, id);
  try {
    if (existsSync(blob)) return blob;
    const partial = `${blob}.incomplete`;
    mkdirSync(dirname(blob), { recursive: true });
    await fetchChecked(download, id, partial);
    syncPath(partial);
    renameSync(partial, blob);
    return blob;
  } finally {
    closeSync(lock);
  }
}
