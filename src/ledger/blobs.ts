import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { errorCode, failureWithRemedy } from '../errors.js';
import { makeFolder, syncPath, writeDurably } from '../platform/files/durable.js';
import { entryExists } from '../platform/files/paths.js';
import { protectedMode } from '../platform/home-safety.js';
import { digestOf } from '../proofs/chain.js';

const MAX_PARSED = 64;

/** Looks up blobs, the texts that are too large for an event, by digest. */
export abstract class BlobSource {
  private readonly parsed = new Map<string, unknown>();

  /** Throws unless the text has this digest. */
  abstract text(digest: string): string;

  readonly json = (digest: string): unknown => {
    if (this.parsed.has(digest)) return this.parsed.get(digest);
    const value: unknown = JSON.parse(this.text(digest));
    if (this.parsed.size >= MAX_PARSED) this.parsed.clear();
    this.parsed.set(digest, value);
    return value;
  };
}

/** A home's blobs, in files named by digest. */
export class Blobs extends BlobSource {
  /** Whether the folder is known to be synced. After a killed writer or a failed sync, a power cut can still lose a blob. */
  private namesAreSynced = false;

  constructor(readonly folder: string) {
    super();
  }

  private pathOf(digest: string): string {
    return join(this.folder, digest.replace(/[^a-z0-9]/g, '-'));
  }

  /** Stores a blob durably, so that an event may refer to it, and returns its digest. */
  put(text: string): string {
    const digest = digestOf(text);
    if (!entryExists(this.pathOf(digest))) {
      this.namesAreSynced = false;
      makeFolder(this.folder, 0o700);
      writeDurably(this.pathOf(digest), text, protectedMode(this.folder, 0o600));
    } else if (!this.namesAreSynced) {
      syncPath(this.folder);
    }
    this.namesAreSynced = true;
    return digest;
  }

  text(digest: string): string {
    const path = this.pathOf(digest);
    const remedy = 'restore it from a backup of the home, or run `tritium recover --reason TEXT`';
    let bytes: Buffer;
    try {
      bytes = readFileSync(path);
    } catch (error) {
      if (errorCode(error) !== 'ENOENT') throw error;
      throw failureWithRemedy('altered', `the ledger names the blob ${path}, which is missing`, remedy);
    }
    if (digestOf(bytes) !== digest)
      throw failureWithRemedy('altered', `the blob ${path} was altered`, remedy);
    return bytes.toString();
  }
}
