/** Writes an export so that it appears whole or not at all, and replaces nothing. */
import {
  closeSync,
  fsyncSync,
  linkSync,
  mkdirSync,
  openSync,
  renameSync,
  rmSync,
  writeFileSync,
} from 'node:fs';
import { dirname, join } from 'node:path';
import { TritiumError } from '../../../errors.js';
import { syncPath } from '../../../platform/files/durable.js';
import { entryExists } from '../../../platform/files/paths.js';
import { measure } from '../../../platform/hashing/measure.js';
import type { ExportedFile } from './weights.js';

const WRITE_BYTES = 4 << 20;

export function writeChunks(path: string, file: ExportedFile, onWritten?: (bytes: number) => void): void {
  const fd = openSync(path, 'w');
  let waiting: Uint8Array[] = [];
  let waitingBytes = 0;
  function flush(): void {
    writeFileSync(fd, Buffer.concat(waiting));
    onWritten?.(waitingBytes);
    [waiting, waitingBytes] = [[], 0];
  }
  try {
    for (const chunk of file.chunks()) {
      waiting.push(chunk);
      waitingBytes += chunk.length;
      if (waitingBytes >= WRITE_BYTES) flush();
    }
    flush();
    fsyncSync(fd);
  } finally {
    closeSync(fd);
  }
}

/** Accepts an existing output with the same bytes, which a launch leaves if it is killed just after publishing. */
async function confirmSame(draft: string, output: string): Promise<void> {
  const [ours, theirs] = await Promise.all(
    [draft, output].map((path) => measure(path, { followLinks: false })),
  );
  if (ours?.digest === theirs?.digest) return;
  throw new TritiumError(
    'input',
    `${output} exists, and is never replaced; choose another --output, or remove it`,
  );
}

/** `draft` is a temporary path that the caller owns, on the output's file system. */
export async function publishExport(
  files: readonly ExportedFile[],
  { draft, output }: { readonly draft: string; readonly output: string },
  onWritten: (bytes: number) => void,
): Promise<void> {
  const isFolder = files.some(({ name }) => name !== '');
  const removeDraft = () => rmSync(draft, { recursive: true, force: true });
  removeDraft();
  try {
    const folders = new Set(isFolder ? files.map(({ name }) => dirname(join(draft, name))) : []);
    for (const folder of folders) mkdirSync(folder, { recursive: true });
    for (const file of files) writeChunks(join(draft, file.name), file, onWritten);
    for (const path of new Set([...folders, draft])) syncPath(path);
    if (entryExists(output)) await confirmSame(draft, output);
    // Neither call replaces anything that has content.
    else (isFolder ? renameSync : linkSync)(draft, output);
  } finally {
    removeDraft();
  }
  syncPath(dirname(output));
}
