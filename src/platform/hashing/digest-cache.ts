import { rmSync } from 'node:fs';
import Database from 'better-sqlite3';
import { errorCode } from '../../errors.js';
import { changedAt, stampOf, type FileStats } from '../files/walk.js';

/** A file written again within one tick of the file system's clock keeps its stamp. */
export const SETTLED_AFTER_MS = 50;
const SETTLED_AFTER_MS_IN_WHOLE_SECONDS = 2000;
const MAX_UNSAVED = 2048;

/** The wall time after which any further change to a file or folder moves its stamp. */
export function settledAfter(stats: FileStats): number {
  const coarse = stats.ctimeNs % 1_000_000_000n === 0n;
  return changedAt(stats) + (coarse ? SETTLED_AFTER_MS_IN_WHOLE_SECONDS : SETTLED_AFTER_MS);
}

function open(path: string): Database.Database {
  const db = new Database(path);
  try {
    // Only the home's one daemon opens it, and taking a lock for each lookup would cost more than the lookup.
    db.pragma('locking_mode = EXCLUSIVE');
    db.pragma('journal_mode = WAL');
    db.exec(`CREATE TABLE IF NOT EXISTS digests
      (path TEXT PRIMARY KEY, stamp TEXT NOT NULL, digest TEXT NOT NULL) WITHOUT ROWID`);
    return db;
  } catch (error) {
    db.close();
    throw error;
  }
}

/** Caches a file's digest for as long as its inode, size and times are unchanged. `verify` never uses it. */
export class DigestCache {
  private readonly db: Database.Database;
  private readonly select: Database.Statement<[string, string], string>;
  private readonly upsert: Database.Statement<[string, string, string]>;
  private unsaved: [string, string, string][] = [];

  constructor(path: string) {
    try {
      this.db = open(path);
    } catch (error) {
      if (errorCode(error) !== 'SQLITE_NOTADB' && errorCode(error) !== 'SQLITE_CORRUPT') throw error;
      for (const suffix of ['', '-wal', '-shm']) rmSync(path + suffix, { force: true });
      this.db = open(path);
    }
    this.select = this.db
      .prepare<[string, string], string>('SELECT digest FROM digests WHERE path = ? AND stamp = ?')
      .pluck();
    this.upsert = this.db.prepare('INSERT OR REPLACE INTO digests VALUES (?, ?, ?)');
  }

  get(path: string, stats: FileStats): string | undefined {
    return this.select.get(path, stampOf(stats));
  }

  /** `readAt` is the wall time at which reading began. */
  remember(path: string, stats: FileStats, digest: string, readAt: number): void {
    if (readAt > settledAfter(stats)) this.unsaved.push([path, stampOf(stats), digest]);
    if (this.unsaved.length >= MAX_UNSAVED) this.save();
  }

  save(): void {
    const rows = this.unsaved;
    this.unsaved = [];
    if (rows.length > 0) this.db.transaction(() => rows.forEach((row) => this.upsert.run(...row)))();
  }

  close(): void {
    this.db.close();
  }
}
