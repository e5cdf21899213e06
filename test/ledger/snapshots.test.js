import { randomBytes } from 'node:crypto';
import test from 'ava';
import canonicalize from 'canonicalize';
import { verifyHome } from '../../dist/audit/verify.js';
import { SNAPSHOT_VERSION } from '../../dist/ledger/snapshots.js';
import { parseTreeHead } from '../../dist/proofs/tree-head.js';
import { Forger, hashOf, keyFrom } from '../audit/forgery.js';
import { refused } from '../audit/history.js';
import { treeHash } from '../proofs/reference-tree.js';
import { appendMetrics, ledgerWithRun, reopen } from './open-ledger.js';

async function withSnapshot(t) {
  const { box, home, ledger } = await ledgerWithRun(t);
  appendMetrics(ledger, 5000);
  appendMetrics(ledger, 3);
  ledger.anchor();
  ledger.close();
  const forger = new Forger(box.home);
  const snapshot = forger.sql((db) => db.prepare('SELECT * FROM snapshots').get());
  return { box, home, forger, snapshot, status: box.status() };
}

/** Renames the run in the snapshot, and signs it if a key is given. */
function forge({ forger, snapshot }, key) {
  const state = snapshot.state.replace('"name":"long"', '"name":"forged"');
  const text = `tritium snapshot v${SNAPSHOT_VERSION}\n${snapshot.seq} ${hashOf(forger.bodies()[snapshot.seq - 1])} blake3:${hashOf(state)}\n`;
  forger.sql((db) =>
    db.prepare('UPDATE snapshots SET state = ?, note = ?').run(state, key?.sign(text) ?? snapshot.note),
  );
}

test('a writer that starts from a snapshot signs the right tree, and deleting it changes no answer', async (t) => {
  const { box, home, forger, snapshot, status } = await withSnapshot(t);
  t.is(snapshot.seq, 5004);

  const ledger = await reopen(home);
  appendMetrics(ledger, 1);
  ledger.anchor();
  ledger.close();
  t.deepEqual(parseTreeHead(ledger.signedHead.note).root, treeHash(forger.bodies()));
  t.like(await verifyHome(home), { ok: true, signed: 5008 });

  const before = box.status();
  forger.sql('DELETE FROM snapshots');
  t.deepEqual(box.status(), before);
  t.notDeepEqual(before, status);
});

test('a forged snapshot is passed over by readers, and is exit 3 for verify', async (t) => {
  const given = await withSnapshot(t);
  forge(given);

  t.deepEqual(given.box.status(), given.status);
  refused(t, await given.box.tritium('verify'), /the snapshot at event 5004 disagrees with a replay/);
});

test('a snapshot forged with the real key misleads status, and verify says so', async (t) => {
  const given = await withSnapshot(t);
  forge(given, given.forger.key());

  t.is(given.box.status().name, 'forged');
  t.like((await verifyHome(given.home)).problems, [{ subject: 'snapshot' }]);
});

test("a stranger's key put into the first event does not make his snapshot genuine", async (t) => {
  const given = await withSnapshot(t);
  const { forger, home } = given;
  const own = keyFrom(forger.key().name, randomBytes(32));
  const founding = forger.events()[0];
  forger.write(
    forger
      .bodies()
      .with(0, canonicalize({ ...founding, data: { ...founding.data, public_key: own.verifier } })),
  );
  forge(given, own);

  await t.throwsAsync(reopen(home), { message: /event 1 of the ledger was altered/ });
});

test('a snapshot in the commit that rotates the key is genuine, and so is an older one', async (t) => {
  const { home, ledger } = await ledgerWithRun(t);
  appendMetrics(ledger, 4995);

  ledger.rotateKey('at the snapshot');
  ledger.rotateKey('after it');

  t.is(ledger.store.snapshot().seq, 5000);
  t.like(await verifyHome(home), { ok: true, signed: 5001 });
});

test('damage to an event that a snapshot covers stops a backup and an export, and can be recovered from', async (t) => {
  const { box, forger } = await withSnapshot(t);
  forger.sql("UPDATE events SET body = replace(body, 'loss', 'gain') WHERE seq = 11");

  refused(t, await box.tritium('backup', '--output', 'backup'), /event 11 of the ledger was altered/);
  refused(
    t,
    await box.tritium('audit', 'export', '--all', '--output', 'bundle'),
    /would not verify \(event 11/,
  );

  t.false(box.exists('backup') || box.exists('bundle'));
  t.like(await box.tritium('recover', '--reason', 'bit rot'), { status: 0 });
});

test('a ledger that has a snapshot keeps it near the head, unless its stages are busy', async (t) => {
  const { ledger } = await ledgerWithRun(t);
  const seqAfter = (count) => (appendMetrics(ledger, count), ledger.store.snapshot()?.seq);

  t.deepEqual([300, 4696, 199, 1, 2000, 1].map(seqAfter), [undefined, 5000, 5000, 5200, 5200, 7201]);
});
