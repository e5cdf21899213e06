import { randomBytes } from 'node:crypto';
import { dirname } from 'node:path';
import { TritiumError } from '../events/errors.js';
import type { EventData } from '../events/vocabulary.js';
import { makeFolder, readTextIfPresent, writeDurably } from '../platform/durable-files.js';
import type { Home } from '../platform/home.js';
import { NoteError, parseSigner, signerFromSeed, type Signer } from '../proofs/signed-note.js';

/** A new ledger's name is its key's name, as signed tree heads want it. */
export function createSigner(home: Home): Signer {
  const signer = signerFromSeed(`tritium/${randomBytes(16).toString('hex')}`, randomBytes(32));
  makeFolder(dirname(home.key(signer.name)), 0o700);
  writeDurably(home.key(signer.name), `${signer.signerKey}\n`, 0o600);
  return signer;
}

export function loadSigner(home: Home, identity: EventData<'ledger.created'>): Signer {
  const path = home.key(identity.ledger);
  try {
    const signer = parseSigner(readTextIfPresent(path) ?? '');
    if (signer.verifierKey === identity.public_key) return signer;
  } catch (error) {
    if (!(error instanceof NoteError)) throw error;
  }
  throw new TritiumError(
    'altered',
    `the ledger's key ${path} is missing or altered; restore it from a backup, or run \`tritium recover --reason TEXT\``,
  );
}
