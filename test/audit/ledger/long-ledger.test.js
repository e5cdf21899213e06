// A long ledger is hashed and checked on other threads. Each fault here lies in the part that they read.
import { copyFileSync } from 'node:fs';
import { setImmediate as yieldToLoop } from 'node:timers/promises';
import test from 'ava';
import { verifyHome } from '../../../dist/audit/verify.js';
import { hashedTiles } from '../../../dist/ledger/threads.js';
import { appendMetrics, ledgerWithRun } from '../../ledger/open-ledger.js';
import { treeHash } from '../../proofs/reference-tree.js';
import { Forger, hashOf } from '../forgery.js';

const EVENTS = 16_500;
const AT = 2500;

async function longLedger(t) {
  const { box, home, ledger } = await ledgerWithRun(t);
  appendMetrics(ledger, EVENTS - ledger.head.seq);
  ledger.anchor();
  const { location } = ledger.store;
  ledger.close();
  return { box, home, location, forger: new Forger(box.home) };
}

/** Edits one body, and gives its row the hash of the new one. */
function rehashed(edit) {
  return (db) => {
    const body = edit(db.prepare('SELECT body FROM events WHERE seq = ?').pluck().get(AT));
    const update = 'UPDATE events SET body = CAST(? AS TEXT), hash = unhex(?) WHERE seq = ?';
    db.prepare(update).run(body, hashOf(body), AT);
  };
}

const redefineIndex = (sql) =>
  `PRAGMA writable_schema = ON; UPDATE sqlite_schema SET sql = ${sql} WHERE name = 'events_by_run'`;

const FAULTS = [
  [
    `UPDATE events SET body = replace(body, 'loss', 'gain') WHERE seq = ${AT}`,
    /event 2500 .* match its hash/,
  ],
  [`DELETE FROM events WHERE seq = ${AT}`, /event 2500 .* it is missing/],
  ['INSERT INTO events SELECT 0, body, hash FROM events WHERE seq = 1', /event 1 .* the next row is 0/],
  [rehashed((body) => body.replace('loss', 'gain')), /event 2500 .* not the one that event 2501 names/],
  [rehashed((body) => body.replace('{', '{ ')), /event 2500 .* not canonical/],
  [rehashed((body) => body.replace('{', '{\n')), /event 2500 .* not canonical/],
  [rehashed((body) => Buffer.from(body.replace('loss', 'l\xffss'), 'latin1')), /event 2500 .* not canonical/],
  [rehashed((body) => body.replace(/"step":\d+/, '"step":-1')), /event 2500 .* has bad data/],
  [rehashed((body) => body.replace('"launch":1', '"launch":2')), /event 2500 .* illegal/],
  [
    `DROP INDEX events_by_run; CREATE INDEX events_by_run ON events (run, seq) WHERE seq <> ${AT};
    ${redefineIndex(`replace(sql, ' WHERE seq <> ${AT}', '')`)}`,
    /columns or indexes .* index events_by_run/,
  ],
];

test('an honest long ledger verifies, and each of its tiles has the root of its bodies', async (t) => {
  const { home, location, forger } = await longLedger(t);
  const bodies = forger.bodies();

  const roots = [];
  for await (const { root } of hashedTiles(location, 1024, 4100)) roots.push(Buffer.from(root));

  t.deepEqual(
    roots,
    [1, 2, 3].map((tile) => treeHash(bodies.slice(tile * 1024, (tile + 1) * 1024))),
  );
  t.like(await verifyHome(home), { ok: true, hash_linked: EVENTS, signed: EVENTS });

  forger.sql(rehashed((body) => body.replace('{', '{ ')));
  const unchecked = [];
  for await (const { canonical } of hashedTiles(location, 2048, 3072))
    unchecked.push(...[...canonical].flatMap((isCanonical, index) => (isCanonical ? [] : 2049 + index)));
  t.deepEqual(unchecked, [AT], 'only a body that is not canonical is left for the fold to check');
});

test('each fault in a long ledger is named as in a short one', async (t) => {
  const { box, home, forger } = await longLedger(t);
  copyFileSync(home.ledger, box.path('honest.db'));

  for (const [tamper, cause] of FAULTS) {
    copyFileSync(box.path('honest.db'), home.ledger);
    forger.sql(tamper);

    const { ok, problems } = await verifyHome(home);

    t.false(ok);
    t.regex(problems[0].message, cause);
  }
});

test.serial('a verification that fails early leaves no thread reading the ledger', async (t) => {
  const { home, forger } = await longLedger(t);
  forger.sql('DELETE FROM events WHERE seq = 2');
  const threads = [];
  const remember = (thread) => threads.push(thread);
  process.on('worker', remember);
  t.teardown(() => process.off('worker', remember));

  const { ok } = await verifyHome(home);
  await yieldToLoop();

  t.false(ok);
  // Node gives this id to a thread that has ended.
  t.deepEqual(new Set(threads.map(({ threadId }) => threadId)), new Set([-1]));
});
