// What outside scripts may rely on, read with plain SQL.
import { chmodSync, cpSync, readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import Database from 'better-sqlite3';
import { migrate, openForWriting } from '../../dist/ledger/database.js';
import { Forger, hashOf } from '../audit/forgery.js';
import { appendMetrics, ledgerWithRun, reopen, RUN } from './open-ledger.js';

function opened(t, path) {
  const db = new Database(path);
  t.teardown(() => db.close());
  return db;
}

test('each row is a canonical body with its BLAKE3, linked to the row before', async (t) => {
  const { home, ledger } = await ledgerWithRun(t);
  appendMetrics(ledger, 2);

  const db = opened(t, home.ledger);

  const stored = db.pragma('table_xinfo(events)').filter(({ hidden }) => hidden === 0);
  t.deepEqual(
    stored.map(({ name, type }) => `${name} ${type}`),
    ['seq INTEGER', 'body TEXT', 'hash BLOB'],
  );
  t.is(db.pragma('journal_mode', { simple: true }), 'wal');
  let prev = '0'.repeat(64);
  for (const { seq, body, hash } of db.prepare('SELECT * FROM events').all()) {
    const event = JSON.parse(body);
    t.deepEqual(Object.keys(event), ['at', 'data', 'n', 'prev', 'run', 'seq', 'type', 'v']);
    t.like(event, { seq, prev, v: 1, ...(seq === 1 ? { run: null, n: 1 } : { run: RUN.id, n: seq - 1 }) });
    t.is(hash.toString('hex'), (prev = hashOf(body)));
  }
});

test("the writer's connection syncs each commit", async (t) => {
  const { home } = await ledgerWithRun(t);
  const db = openForWriting(home.ledger);
  t.teardown(() => db.close());

  t.is(db.pragma('synchronous', { simple: true }), 2);
});

test('SQL can neither change, delete nor replace an event', async (t) => {
  const db = opened(t, (await ledgerWithRun(t)).home.ledger);

  for (const sql of [
    "UPDATE events SET body = '{}'",
    'DELETE FROM events',
    "REPLACE INTO events VALUES (1, '{}', x'00')",
  ]) {
    t.throws(() => db.exec(sql), { any: true, message: 'the ledger is append-only' });
  }
});

test('an event over 65,535 bytes is refused with its whole commit, and the ledger goes on', async (t) => {
  const { ledger } = await ledgerWithRun(t);
  const record = (offset, data) => ({
    type: 'stage.record',
    data: { stage: 'train', launch: 1, offset, kind: 'k', data },
  });

  t.throws(() => ledger.append(RUN, [record(1, ''), record(2, 'x'.repeat(65_535))]), {
    message: /exceed 65535 bytes/,
  });
  ledger.append(RUN, [record(1, '')]);

  t.is(ledger.head.seq, 5);
});

test('a ledger of an older schema is read as it is, and only a writer migrates it, changing no event', async (t) => {
  const { box, home, ledger } = await ledgerWithRun(t);
  ledger.anchor();
  ledger.close();
  const forger = new Forger(box.home);
  const bodies = forger.bodies();
  forger.sql('DROP TABLE snapshots; DROP TABLE last_commit; DROP TABLE archive; PRAGMA user_version = 1');
  const version = () => forger.sql((db) => db.pragma('user_version', { simple: true }));
  const current = new Database(':memory:');
  migrate(current);

  t.like(await box.json('verify'), { hash_linked: 4 });
  t.is(version(), 1);
  (await reopen(home)).close();

  t.is(version(), current.pragma('user_version', { simple: true }));
  t.deepEqual(forger.bodies(), bodies);
});

for (const [what, change] of Object.entries({
  'a schema': (forger) => forger.sql('PRAGMA user_version = 999'),
  'a version of an event': (forger) => forger.resign((events) => (events[3].v = 99)),
  'a type of event': (forger) => forger.resign((events) => (events[3].type = 'launch.teleported')),
})) {
  test(`${what} from a newer release asks for an upgrade, and is not called altered`, async (t) => {
    const { box, ledger } = await ledgerWithRun(t);
    ledger.close();
    change(new Forger(box.home));

    const { status, stderr } = await box.tritium('verify');

    t.is(status, 6);
    t.regex(stderr, /upgrade tritium/);
  });
}

test('a copy taken while commits are still in the write-ahead log is read whole', async (t) => {
  const { box, ledger } = await ledgerWithRun(t);
  appendMetrics(ledger, 10);
  const copy = join(box.root, 'copy');
  cpSync(box.home, copy, { recursive: true, filter: (path) => !path.endsWith('-shm') });

  const { stdout } = await box.start(['verify', '--json'], { env: { TRITIUM_HOME: copy } }).done;

  t.like(JSON.parse(stdout), { ok: true, hash_linked: 14 });
});

test('the key is private, and one that others can read is refused with the remedy', async (t) => {
  const { home, ledger } = await ledgerWithRun(t);
  ledger.close();
  const keys = join(home.path, 'keys');
  const key = join(keys, readdirSync(keys)[0]);
  t.deepEqual(
    [keys, key].map((path) => statSync(path).mode & 0o777),
    [0o700, 0o600],
  );

  chmodSync(key, 0o640);

  await t.throwsAsync(reopen(home), { message: /other users can reach the ledger's key .*chmod 600/ });
});
