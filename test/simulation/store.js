/**
 * The ledger's rows, in a SQLite database in memory. Each commit is one byte of a write-ahead log on the simulated
 * disk, so it is written and synced, fails and is lost just as any other file's bytes are.
 */
import { readdirSync, readFileSync } from 'node:fs';
import Database from 'better-sqlite3';

const MIGRATIONS = new URL('../../migrations/', import.meta.url);

/** Histories share their databases, since preparing a statement costs more than running it. */
function migrated() {
  const db = new Database(':memory:');
  const names = readdirSync(MIGRATIONS).sort();
  for (const name of names) db.exec(readFileSync(new URL(name, MIGRATIONS), 'utf8'));
  // Rows must be able to get lost.
  db.exec('DROP TRIGGER events_refuse_delete');
  db.pragma(`user_version = ${names.length}`);
  const statements = new Map();
  const prepare = (sql) => statements.get(sql) ?? statements.set(sql, db.prepare(sql)).get(sql);
  return { db, prepare };
}

export const empty = migrated();
export const rows = migrated();

const DERIVED_TABLES = ['snapshots', 'archive'];

function keepThrough({ seq, note, derived }) {
  for (const [index, table] of DERIVED_TABLES.entries()) {
    rows.prepare(`DELETE FROM ${table}`).run();
    for (const row of derived?.[index] ?? [])
      rows.prepare(`INSERT INTO ${table} VALUES (${row.map(() => '?').join()})`).run(row);
  }
  rows.prepare('DELETE FROM events WHERE seq > ?').run(seq);
  rows.prepare('DELETE FROM last_commit').run();
  if (note !== null) rows.prepare('INSERT INTO last_commit VALUES (1, ?)').run(note);
}

export class Store {
  #commits = [{ seq: 0, note: null }];

  /** The watcher is told of each event that is `written`, and of each loss, by `keptThrough`. */
  constructor(machine, home, watcher) {
    Object.assign(this, { machine, home, watcher, log: `${home}/ledger.db-wal` });
    keepThrough(this.#commits[0]);
  }

  create() {
    for (const path of [`${this.home}/ledger.db`, this.log]) this.machine.disk.touch(path);
  }

  /** The last event that no power cut can take. */
  get safeSeq() {
    const { disk } = this.machine;
    return disk.findSafe(this.home) ? this.#commits[disk.find(this.log)?.safeText.length ?? 0].seq : 0;
  }

  commit(write, { synced }) {
    const { machine, log } = this;
    machine.change('write', log);
    const result = write();
    const added = rows.prepare('SELECT body FROM events WHERE seq > ?').pluck().all(this.#commits.at(-1).seq);
    const note = rows.prepare('SELECT note FROM last_commit').pluck().get() ?? null;
    const last = this.#commits.at(-1);
    // Only a commit without events changes these.
    const derived =
      added.length > 0
        ? last.derived
        : DERIVED_TABLES.map((table) => rows.prepare(`SELECT * FROM ${table}`).raw().all());
    this.#commits.push({ seq: last.seq + added.length, note, derived });
    const file = machine.disk.append(log, '.');
    for (const body of added) this.watcher.written(body);
    if (!synced) return result;
    try {
      machine.change('sync', log);
    } catch (error) {
      if (machine.caller.alive && machine.random.chance(0.5)) this.takeBack(1);
      else if (file.text !== file.safeText) machine.note('fault', 'commit written but not synced');
      throw error;
    }
    machine.disk.sync(file);
    if (this.#commits.length === 2) machine.disk.syncUp(log, this.home);
    return result;
  }

  takeBack(commits) {
    const file = this.machine.disk.get(this.log);
    file.text = file.text.slice(0, -commits);
    file.safeText = file.safeText.slice(0, file.text.length);
    this.recover();
  }

  /** Drops the commits that the log no longer holds. */
  recover() {
    const kept = this.machine.disk.find(this.log)?.text.length ?? 0;
    if (kept === this.#commits.length - 1) return;
    this.#commits.length = kept + 1;
    keepThrough(this.#commits[kept]);
    this.watcher.keptThrough(this.#commits[kept].seq);
  }
}
