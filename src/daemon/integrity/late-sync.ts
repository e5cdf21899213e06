/** Syncs outputs that the guard could not sync because the disk was full. */
import { closeSync, fsyncSync, openSync } from 'node:fs';
import { dirname } from 'node:path';
import { errorCode, errorMessage, TritiumError } from '../../errors.js';
import { onDisk } from '../../platform/files/names.js';
import { contains, joinUnnormalised, pathIdentity } from '../../platform/files/paths.js';
import { walk } from '../../platform/files/walk.js';

function sync(path: string): void {
  const fd = openSync(onDisk(path), 'r');
  try {
    fsyncSync(fd);
  } finally {
    closeSync(fd);
  }
}

function syncOutput(folder: string, output: string): void {
  const root = joinUnnormalised(folder, output);
  const entries = [...walk(root, { followLinks: false })].filter(({ kind }) => kind !== 'link');
  if (entries.length === 0) return;
  for (const { path } of entries) sync(path === '' ? root : `${root}/${path}`);
  let parent = pathIdentity(output, folder);
  do sync((parent = dirname(parent)));
  while (parent !== folder && contains(folder, parent));
}

/** Throws the system's own error while the disk is still full, so that the seal is retried. */
export function syncOutputs(folder: string, name: string, outputs: readonly string[]): void {
  try {
    for (const path of outputs) syncOutput(folder, path);
  } catch (error) {
    if (errorCode(error) !== 'EIO') throw error;
    // A second sync could succeed without the bytes that the first one lost.
    throw new TritiumError(
      'stage',
      `the outputs of stage ${name} could not be synced (${errorMessage(error)}); check the disk, then repeat the command`,
    );
  }
}
