/** The ledger's secret key, in a file that only its user can read. */
import { randomBytes } from 'node:crypto';
import { rmSync, statSync } from 'node:fs';
import { dirname } from 'node:path';
import { failureWithRemedy, TritiumError } from '../errors.js';
import { makeFolder, readTextIfPresent, writeDurably } from '../platform/files/durable.js';
import type { Home } from '../platform/home.js';
import type { LedgerState } from '../projections/run/state.js';
import { NoteError, parseSigner, signerFromSeed, type Signer } from '../proofs/signed-note.js';

const OPEN_TO_OTHERS = 0o077;

export function keyPath(home: Home, verifierKey: string): string {
  return home.key(verifierKey.split('+', 2).join('-'));
}

/** Creates and stores a key. Signed tree heads require its name to be the ledger's, which by default is a new one. */
export function createSigner(home: Home, name = `tritium/${randomBytes(16).toString('hex')}`): Signer {
  const signer = signerFromSeed(name, randomBytes(32));
  const path = keyPath(home, signer.verifierKey);
  makeFolder(dirname(path), 0o700);
  writeDurably(path, `${signer.signerKey}\n`, 0o600);
  return signer;
}

export function loadSigner(home: Home, verifierKey: string): Signer {
  const path = keyPath(home, verifierKey);
  if (((statSync(path, { throwIfNoEntry: false })?.mode ?? 0) & OPEN_TO_OTHERS) !== 0) {
    throw new TritiumError(
      'input',
      `other users can reach the ledger's key ${path}; run \`chmod 600\` on it, and \`tritium audit rotate\` if they may have read it`,
    );
  }
  try {
    const signer = parseSigner(readTextIfPresent(path) ?? '');
    if (signer.verifierKey === verifierKey) return signer;
  } catch (error) {
    if (!(error instanceof NoteError)) throw error;
  }
  throw failureWithRemedy(
    'altered',
    `the ledger's key ${path} is missing or altered`,
    'restore it from a backup, or run `tritium recover --reason TEXT`',
  );
}

/** Deletes rotated keys, so that someone who steals the home later cannot re-sign old events. */
export function destroyRetiredKeys(home: Home, { keys }: LedgerState): void {
  for (const { key } of keys.slice(0, -1)) rmSync(keyPath(home, key), { force: true });
}
