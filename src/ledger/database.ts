/** Opens ledger.db, for its one writer or for any number of readers. */
import {
  accessSync,
  constants,
  copyFileSync,
  existsSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
} from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import Database from 'better-sqlite3';
import { errorCode, errorMessage, failureWithRemedy, TritiumError } from '../errors.js';
import { asSqliteAddonFailure, packagePath } from '../platform/installation.js';
import type { StoredEvent } from '../proofs/chain.js';

export type Connection = Database.Database;

const ROWS_PER_STATEMENT = 100;

/** Opens a database, with a clear error if SQLite's addon cannot be loaded. */
export function connect(path: string, options?: Database.Options): Connection {
  try {
    return new Database(path, options);
  } catch (error) {
    throw asSqliteAddonFailure(error);
  }
}

function migrationFiles(): string[] {
  return readdirSync(packagePath('migrations'))
    .filter((name) => /^\d{4}-.*\.sql$/.test(name))
    .sort();
}

/** How many migrations the file has had. */
export function schemaVersion(db: Connection): number {
  return db.pragma('user_version', { simple: true }) as number;
}

export function refuseNewerSchema(db: Connection): void {
  if (schemaVersion(db) > migrationFiles().length) {
    throw new TritiumError('unestablished', `${db.name} was migrated by a newer tritium; upgrade tritium`);
  }
}

export function migrate(db: Connection, through = Infinity): void {
  migrationFiles()
    .slice(0, through)
    .forEach((name, index) => {
      if (index < schemaVersion(db)) return;
      db.transaction(() => {
        db.exec(readFileSync(packagePath(`migrations/${name}`), 'utf8'));
        db.pragma(`user_version = ${index + 1}`);
      })();
    });
}

function definitions(db: Connection): Map<string, string> {
  const query =
    "SELECT type || ' ' || name, sql FROM sqlite_schema WHERE name NOT LIKE 'sqlite!_stat%' ESCAPE '!'";
  return new Map(db.prepare<[], [string, string]>(query).raw().all());
}

/** Lists the tables, indexes and triggers that differ from what the file's migrations create. */
export function schemaDifferences(db: Connection): { altered: string[]; missing: string[] } {
  const pristine = connect(':memory:');
  migrate(pristine, schemaVersion(db) || Infinity);
  const [expected, actual] = [definitions(pristine), definitions(db)];
  pristine.close();
  const altered = [...expected]
    .filter(([name, sql]) => (actual.get(name) ?? sql) !== sql)
    .map(([name]) => name);
  // A user's extra table or view is harmless, but a trigger could change what is appended.
  const foreign = [...actual.keys()].filter((name) => !expected.has(name) && name.startsWith('trigger '));
  return {
    altered: [...altered, ...foreign],
    missing: [...expected.keys()].filter((name) => !actual.has(name)),
  };
}

/** Turns SQLite's corruption errors into an `altered` failure, and returns any other error unchanged. */
export function translateCorruption(error: unknown, path: string): unknown {
  if (!/^SQLITE_(CORRUPT|NOTADB|ERROR)/.test(errorCode(error) ?? '')) return error;
  return failureWithRemedy(
    'altered',
    `${path} is damaged (${errorMessage(error)})`,
    'restore its newest backup, or run `tritium recover --reason TEXT`',
  );
}

export function openForWriting(path: string): Connection {
  const db = connect(path);
  try {
    // The statement answers `wal` before it commits, so taking only its first row would miss a failure.
    db.pragma('journal_mode = WAL');
    if (db.pragma('journal_mode', { simple: true }) !== 'wal') {
      throw new TritiumError('storage', `${path} cannot use a write-ahead log; put the home on a local disk`);
    }
    // The default under WAL can lose a commit in a power cut, after an anchor has recorded it.
    db.pragma('synchronous = FULL');
    return db;
  } catch (error) {
    db.close();
    throw translateCorruption(error, path);
  }
}

/** Returns a batch inserter. The table's triggers make SQLite journal each statement, so one statement takes many rows. */
export function rowInserter(db: Connection): (rows: readonly StoredEvent[]) => void {
  const statementFor = (count: number): Database.Statement =>
    db.prepare(
      `INSERT INTO events (seq, body, hash) VALUES ${Array(count).fill('(?, CAST(? AS TEXT), unhex(?))').join()}`,
    );
  const [one, many] = [statementFor(1), statementFor(ROWS_PER_STATEMENT)];
  return (rows) => {
    for (let done = 0; done < rows.length;) {
      const count = rows.length - done >= ROWS_PER_STATEMENT ? ROWS_PER_STATEMENT : 1;
      const values: unknown[] = [];
      for (const { seq, body, hash } of rows.slice(done, (done += count))) values.push(seq, body, hash);
      (count === 1 ? one : many).run(...values);
    }
  };
}

function mayWrite(path: string): boolean {
  try {
    accessSync(path, constants.W_OK);
    return true;
  } catch {
    return false;
  }
}

/** Opens the ledger read-only. WAL readers must create an index file, so without write access this opens a temporary copy. */
export function openForReading(path: string): { db: Connection; close: () => void } {
  const copies =
    mayWrite(path) && mayWrite(dirname(path)) ? undefined : mkdtempSync(join(tmpdir(), 'tritium-'));
  const removeCopies = (): void => {
    if (copies !== undefined) rmSync(copies, { recursive: true, force: true });
  };
  try {
    const readable = copies === undefined ? path : join(copies, 'ledger.db');
    for (const suffix of copies === undefined ? [] : ['', '-wal']) {
      if (existsSync(path + suffix)) copyFileSync(path + suffix, readable + suffix);
    }
    const db = connect(readable, { readonly: true, fileMustExist: true });
    return {
      db,
      close() {
        db.close();
        removeCopies();
      },
    };
  } catch (error) {
    removeCopies();
    throw error;
  }
}
