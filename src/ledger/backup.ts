/** Copies a home while its daemon works. The copy is a valid home, so a restore only puts it back. */
import { cpSync, existsSync, mkdirSync, mkdtempSync, readdirSync, renameSync, rmSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { syncPath } from '../platform/files/durable.js';
import { makeHomePrivate } from '../platform/home-safety.js';
import { Home } from '../platform/home.js';
import { keyAt } from '../projections/run/keys.js';
import type { Head } from '../proofs/chain.js';
import { ContentStore } from '../store/content-store.js';
import { replayAnchored } from './anchored.js';
import { keyPath, loadSigner } from './keys.js';
import { withStore } from './store.js';
import { policyPath } from './witness-records.js';

/** Copies and syncs a folder's files, except hidden ones, which are writes in progress. */
function copyFiles(from: string, to: string): void {
  mkdirSync(to, { mode: 0o700 });
  for (const name of existsSync(from) ? readdirSync(from) : []) {
    if (name.startsWith('.')) continue;
    cpSync(join(from, name), join(to, name));
    syncPath(join(to, name));
  }
  syncPath(to);
}

/** Adds the stored copies that the backup lacks, as clones where the file system can share their blocks. */
async function copyStore(from: ContentStore, to: ContentStore): Promise<void> {
  const present = new Set(to.digests());
  const lacking = from.digests().filter((digest) => !present.has(digest));
  if (lacking.length === 0) return;
  await to.adding(async (batch) => {
    for (const digest of lacking) await batch.copy(digest, from.pathOf(digest));
  });
}

/** Anchors are written after their commits and blobs before, so copying in this order gives a consistent home. */
async function copyHome(home: Home, copy: Home): Promise<Head> {
  copyFiles(home.anchors, copy.anchors);
  const [stored, storedCopy] = [new ContentStore(home.store), new ContentStore(copy.store)];
  // The first pass gets what `gc` deletes meanwhile, and the second what a new run stores.
  await copyStore(stored, storedCopy);
  await withStore(home, (store) => store.copyTo(copy.ledger));
  await copyStore(stored, storedCopy);
  copyFiles(home.blobs, copy.blobs);
  const { state, head } = await replayAnchored(copy, { fromStart: true });
  const key = keyAt(state) ?? '';
  copyFiles(dirname(keyPath(home, key)), dirname(keyPath(copy, key)));
  loadSigner(copy, key);
  if (existsSync(policyPath(home))) cpSync(policyPath(home), policyPath(copy));
  makeHomePrivate(copy);
  for (const name of readdirSync(copy.path)) syncPath(join(copy.path, name));
  return head;
}

/** Creates the backup atomically. Submitters' environments are left out, since they hold secrets. */
export async function backUp(home: Home, target: string): Promise<Head> {
  loadSigner(home, keyAt((await replayAnchored(home)).state) ?? '');
  const temporary = mkdtempSync(join(dirname(target), `.${basename(target)}.tmp-`));
  try {
    const head = await copyHome(home, new Home(temporary, {}));
    syncPath(temporary);
    renameSync(temporary, target);
    syncPath(dirname(target));
    return head;
  } finally {
    rmSync(temporary, { recursive: true, force: true });
  }
}
