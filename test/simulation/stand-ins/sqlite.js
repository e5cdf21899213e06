/** A connection to the simulated store. As in better-sqlite3, a commit is synced only after `synchronous = FULL`. */
import { machine } from '../machine.js';
import { empty, rows } from '../store.js';

export default class Database {
  #synced = false;

  constructor(name, { readonly = false } = {}) {
    const { db, prepare } = name === ':memory:' ? empty : rows;
    Object.assign(this, { name, db, prepare, readonly });
    if (name === ':memory:' || readonly) return;
    machine.change('write', name);
    machine.store.create();
  }

  pragma(text) {
    if (text.startsWith('journal_mode')) return 'wal';
    if (text === 'data_version') return 1;
    if (text.startsWith('synchronous')) return void (this.#synced = text === 'synchronous = FULL');
    return text.includes('=') ? undefined : this.prepare(`PRAGMA ${text}`).pluck().get();
  }

  exec(sql) {
    this.db.exec(sql);
  }

  transaction(write) {
    const atomically = this.db.transaction(write);
    if (this.readonly) return atomically;
    return (...args) => machine.store.commit(() => atomically(...args), { synced: this.#synced });
  }

  close() {}
}
