/** What someone with write access to a home can do, in code that shares no hashing or signing with src/. */
import { createHash, createPrivateKey, createPublicKey, sign } from 'node:crypto';
import { cpSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { blake3 } from '@napi-rs/blake-hash';
import Database from 'better-sqlite3';
import canonicalize from 'canonicalize';
import { treeHash } from '../proofs/reference-tree.js';
import { Sandbox } from '../support/sandbox.js';

export const hashOf = (body) => blake3(body).toString('hex');

export function keyFrom(name, seed) {
  const der = Buffer.concat([Buffer.from('302e020100300506032b657004220420', 'hex'), seed]);
  const secret = createPrivateKey({ key: der, format: 'der', type: 'pkcs8' });
  const typed = Buffer.concat([
    Buffer.of(1),
    createPublicKey(secret).export({ format: 'der', type: 'spki' }).subarray(-32),
  ]);
  const id = createHash('sha256').update(`${name}\n`).update(typed).digest().subarray(0, 4);
  return {
    name,
    verifier: `${name}+${id.toString('hex')}+${typed.toString('base64')}`,
    signBytes: (bytes) => sign(null, bytes, secret),
    sign: (text) =>
      `${text}\n— ${name} ${Buffer.concat([id, sign(null, Buffer.from(text), secret)]).toString('base64')}\n`,
  };
}

export function signedHead(bodies, key) {
  return key.sign(`${key.name}\n${bodies.length}\n${treeHash(bodies).toString('base64')}\n`);
}

/** Bodies for these events, renumbered and chained again. */
export function rechained(events) {
  const counts = new Map();
  let prev = '0'.repeat(64);
  return events.map((event, index) => {
    const n = counts.set(event.run, (counts.get(event.run) ?? 0) + 1).get(event.run);
    const body = canonicalize({ ...event, seq: index + 1, n, prev });
    prev = hashOf(body);
    return body;
  });
}

export class Forger {
  constructor(home) {
    this.home = home;
    this.anchorPath = join(home, 'anchors/ledger.anchor');
  }

  /** Runs SQL with the triggers out of the way, and puts them back. */
  sql(change) {
    const db = new Database(join(this.home, 'ledger.db')).unsafeMode();
    const triggers = db.prepare("SELECT name, sql FROM sqlite_schema WHERE type = 'trigger'").all();
    triggers.forEach(({ name }) => db.exec(`DROP TRIGGER ${name}`));
    const result = typeof change === 'string' ? db.exec(change) : change(db);
    triggers.forEach(({ sql }) => db.exec(sql));
    db.close();
    return result;
  }

  bodies() {
    return this.sql((db) => db.prepare('SELECT body FROM events ORDER BY seq').pluck().all());
  }

  events() {
    return this.bodies().map((body) => JSON.parse(body));
  }

  /** Replaces every row, each with the right hash of its own body. */
  write(bodies) {
    this.sql((db) =>
      db.transaction(() => {
        db.exec('DELETE FROM events');
        const insert = db.prepare('INSERT INTO events VALUES (?, ?, unhex(?))');
        bodies.forEach((body, index) => insert.run(index + 1, body, hashOf(body)));
      })(),
    );
  }

  /** The real key, from its file. */
  key() {
    const [file] = readdirSync(join(this.home, 'keys'));
    const [, name, secret] = /^PRIVATE\+KEY\+([^+]+)\+\w+\+(.*)/.exec(
      readFileSync(join(this.home, 'keys', file), 'utf8'),
    );
    return keyFrom(name, Buffer.from(secret, 'base64').subarray(1));
  }

  /** Signs the rows as they stand. */
  anchor(key = this.key(), changes = {}) {
    const bodies = this.bodies();
    const head = { seq: bodies.length, hash: hashOf(bodies.at(-1)), head: signedHead(bodies, key) };
    const commit = key.sign(`tritium commit v1\n${head.seq} ${head.hash}\n`);
    this.sql((db) => db.prepare('REPLACE INTO last_commit VALUES (1, ?)').run(commit));
    const body = {
      ledger: key.name,
      public_key: key.verifier,
      ...head,
      at: Date.now(),
      runs: [],
      ...changes,
    };
    writeFileSync(this.anchorPath, key.sign(`tritium anchor v1\n${canonicalize(body)}\n`));
  }

  /** `edit` changes the list of events in place. Everything is then hashed again. */
  rehash(edit) {
    const events = this.events();
    edit(events);
    this.write(rechained(events));
  }

  resign(edit, key) {
    this.rehash(edit);
    this.anchor(key);
  }

  putBlob(text) {
    writeFileSync(join(this.home, 'blobs', `blake3-${hashOf(text)}`), text);
    return `blake3:${hashOf(text)}`;
  }
}

export function removeFolderAnchors(...folders) {
  for (const folder of folders) {
    const names = readdirSync(join(folder, '.tritium')).filter((name) => name.endsWith('.anchor'));
    names.forEach((name) => rmSync(join(folder, '.tritium', name)));
  }
}

/**
 * Builds one honest home for a whole test file. The function that it returns gives a test a sandbox with a copy
 * of that home, and what `build` returned.
 */
export function honestHome(test, build) {
  const teardowns = [];
  let original, facts;
  test.before(async () => {
    original = new Sandbox({ teardown: (remove) => teardowns.push(remove) });
    facts = await build(original);
    await original.killDaemon('SIGTERM');
  });
  test.after.always(() => Promise.all(teardowns.map((remove) => remove())));
  return (t) => {
    const box = new Sandbox(t);
    cpSync(original.home, box.home, { recursive: true, filter: (path) => !path.endsWith('.sock') });
    return { box, original, forger: new Forger(box.home), ...facts };
  };
}
