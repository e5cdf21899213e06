/** The runs at rest leave the daemon's memory for the archive. No answer and no refusal may change by that. */
import { copyFileSync, renameSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { verifyHome } from '../../../dist/audit/verify.js';
import { LedgerReader } from '../../../dist/client/ledger-reader.js';
import { findGarbage } from '../../../dist/client/find-garbage.js';
import { listRuns } from '../../../dist/client/list-runs.js';
import { PageTree } from '../../../dist/ledger/archive/page-tree.js';
import { SNAPSHOT_VERSION } from '../../../dist/ledger/snapshots.js';
import { Home } from '../../../dist/platform/home.js';
import { summaryOf } from '../../../dist/projections/comparing/rows.js';
import { manyRuns } from '../../../bench/support/many-runs.js';
import { Forger, hashOf } from '../../audit/forgery.js';
import { reopen } from '../../ledger/open-ledger.js';
import { say } from '../../support/plans.js';
import { Sandbox, until } from '../../support/sandbox.js';

const homeOf = (box) => new Home(box.home, {});
const sql = (box, query) => new Forger(box.home).sql(query);
const problemsOf = async (box) => (await verifyHome(homeOf(box))).problems.map(({ subject }) => subject);

/** Stops the daemon, and saves a snapshot in its place. Returns the names of the runs that are left in memory. */
async function archive(box) {
  await box.killDaemon('SIGTERM');
  const ledger = await reopen(homeOf(box));
  ledger.saveSnapshot();
  ledger.close();
  return ledger.state.runs.heldRuns().map(({ name }) => name);
}

/** What the readers say of the home, and of each of these references to a run. */
async function answers(box, references = []) {
  const rows = (query) => listRuns(query, ({ rows, totals }) => [rows.map(summaryOf), totals], homeOf(box));
  const idOf = (reader, reference) => {
    try {
      return reader.statusOf(reference).id;
    } catch (error) {
      return error.message;
    }
  };
  return {
    status: box.reading((reader) => reader.status()),
    found: box.reading((reader) => references.map((reference) => idOf(reader, reference))),
    rows: await rows({}),
    sorted: await rows({ sort: ['-loss'], where: ['lr<0.6'], members: true }),
    garbage: await findGarbage({ home: box.home }),
  };
}

test.serial(
  'archived runs are found, resumed, reused, guarded and watched as those in memory are',
  async (t) => {
    const box = new Sandbox(t);
    const train = `echo {{lr}} >> $STARTS; echo {{lr}} > model; ${say({ type: 'metric', step: 1, loss: 2 })}`;
    box.env.STARTS = box.path('starts');
    box.write('tune/plan.yaml', {
      params: { lr: 1 },
      stages: { train: { run: train, outputs: ['model'], reuse: true } },
    });
    box.write('tune/rival.yaml', { stages: { other: { run: 'echo 0 > model', outputs: ['model'] } } });
    box.write('flaky/plan.yaml', { name: 'flaky', stages: { a: { run: 'test -e fixed' } } });
    const first = await box.json('run', 'tune/plan.yaml');
    const second = await box.json('run', 'tune/plan.yaml', '--fresh');
    const variant = await box.json('run', 'tune/plan.yaml', '--as', 'small', '--set', 'lr=0.5');
    t.is((await box.tritium('run', 'flaky/plan.yaml')).status, 1);
    symlinkSync('tune', box.path('link'));
    const paths = ['tune', 'tune/plan.yaml', 'link', 'link/plan.yaml', 'tune/runs/small', 'tune/rival.yaml'];
    const references = [
      first.id.slice(0, 6),
      first.name,
      'small',
      'nothing',
      ...paths.map((path) => box.path(path)),
    ];
    const before = await answers(box, references);
    const none = (reference) =>
      `no run has the id, name or folder "${reference}"; \`tritium status\` lists them`;
    t.deepEqual(before.found, [
      ...[first.id, second.id, variant.id, none('nothing')],
      ...[second.id, second.id, second.id, second.id, variant.id, none(box.path('tune/rival.yaml'))],
    ]);

    t.deepEqual(await archive(box), []);

    t.deepEqual(await answers(box, references), before);
    t.is((await box.json('run', 'tune/plan.yaml')).id, second.id);
    const rival = await box.tritium('run', 'tune/rival.yaml');
    t.regex(rival.stderr, new RegExp(`model is claimed by run ${second.id}`));
    const starts = box.lines('starts');
    const again = await box.json('run', 'tune/plan.yaml', '--as', 'again', '--set', 'lr=0.5');
    t.deepEqual([again.stages[0].reused.run, box.lines('starts')], [variant.id, starts]);
    box.write('tune/runs/small/model', 'other\n');
    await until(() => box.status('small').altered.length > 0, 'the daemon to see the change');
    box.write('tune/runs/small/model', '0.5\n');
    await until(() => box.status('small').altered.length === 0, 'the daemon to see it undone');
    renameSync(box.path('flaky'), box.path('moved'));
    box.write('moved/fixed', '');
    t.like(await box.json('run', 'moved/plan.yaml'), { id: before.status.runs[3].id, state: 'completed' });

    const after = await answers(box, [box.path('moved')]);
    t.deepEqual(await archive(box), []);
    t.deepEqual(await answers(box, [box.path('moved')]), after);
    t.deepEqual(await problemsOf(box), []);
  },
);

/** A home whose runs fill several pages, with a plan that wants the output of one of them. */
async function archivedHome(t, count = 12) {
  const box = new Sandbox(t);
  await manyRuns(box, count, { files: true });
  box.write('runs/run-3/rival.yaml', {
    stages: { a: { run: 'echo 0 > model.bin', outputs: ['model.bin'] } },
  });
  return box;
}

/** Changes entries of the archive, and signs the snapshot with the real key. */
function forgeEntries(box, changesFor) {
  const forger = new Forger(box.home);
  const [key, bodies] = [forger.key(), forger.bodies()];
  forger.sql((db) => {
    const { seq, state } = db.prepare('SELECT * FROM snapshots').get();
    const read = db.prepare('SELECT CAST(page AS BLOB) FROM archive WHERE id = ?').pluck();
    const tree = new PageTree(JSON.parse(state).archive.root, (row) => read.get(row));
    const write = (text) => db.prepare('INSERT INTO archive (page) VALUES (?)').run(text).lastInsertRowid;
    const forged = state.replace(
      tree.root,
      tree.changed(changesFor([...tree.checkedEntries()]), { write, retire() {} }),
    );
    const text = `tritium snapshot v${SNAPSHOT_VERSION}\n${seq} ${hashOf(bodies[seq - 1])} blake3:${hashOf(forged)}\n`;
    db.prepare('UPDATE snapshots SET state = ?, note = ?').run(forged, key.sign(text));
  });
}

test.serial(
  'a forged or damaged archive misleads no reader and no daemon, fails verify, and is written anew',
  async (t) => {
    const box = await archivedHome(t);
    const expected = await answers(box, ['run-3']);
    const [file, intact] = [join(box.home, 'ledger.db'), join(box.root, 'intact.db')];
    sql(box, 'PRAGMA wal_checkpoint(TRUNCATE)');
    copyFileSync(file, intact);
    t.deepEqual(await problemsOf(box), []);

    const withKey = {
      'a changed state': (all) =>
        all
          .filter(([key]) => key.startsWith('state:'))
          .map(([key, value]) => [key, value.replace('"run-3"', '"x"')]),
      'a changed row': (all) =>
        all
          .filter(([key]) => key.startsWith('row:'))
          .map(([key, value]) => [key, value.replace('completed', 'failed')]),
      'a missing key': (all) => [[all.find(([key]) => key.startsWith('claim'))[0], undefined]],
      'a further key': () => [['name"other"000000002', '']],
    };
    for (const [what, changesFor] of Object.entries(withKey)) {
      forgeEntries(box, changesFor);
      t.deepEqual(await problemsOf(box), ['snapshot'], what);
      copyFileSync(intact, file);
    }

    for (const damage of [
      "UPDATE archive SET page = replace(page, 'completed', 'failed')",
      'DELETE FROM archive WHERE id % 3 = 0',
      "UPDATE archive SET page = replace(page, 'claim', 'clain')",
    ]) {
      copyFileSync(intact, file);
      sql(box, damage);
      t.deepEqual(await answers(box, ['run-3']), expected, damage);
      t.deepEqual(await problemsOf(box), ['snapshot'], damage);
    }
    const rival = await box.tritium('run', 'runs/run-3/rival.yaml');
    t.regex(rival.stderr, /model.bin is claimed by run 0000000000000003/);

    await box.killDaemon('SIGTERM');
    const ledger = await reopen(homeOf(box));
    ledger.append({ id: '0000000000000003' }, [
      { type: 'run.closed', data: { as: 'cancelled', reason: 'r' } },
    ]);
    ledger.saveSnapshot();
    ledger.close();
    t.deepEqual(await problemsOf(box), []);
  },
);

test.serial(
  'a home without an archive is read as it is, a daemon gives it one, and status stays a screenful',
  async (t) => {
    const box = new Sandbox(t);
    await manyRuns(box, 560);
    const expected = box.reading((reader) => reader.status());
    t.true(box.reading((reader) => reader.head()) > 5000);
    sql(box, 'DROP TABLE archive; UPDATE snapshots SET version = 1; PRAGMA user_version = 3');
    const version = () => sql(box, (db) => db.pragma('user_version', { simple: true }));

    const unmigrated = await box.tritium('status');
    t.is(version(), 3);
    await box.daemon();

    t.is(version(), 4);
    const { state } = sql(box, (db) =>
      db.prepare('SELECT state FROM snapshots WHERE version = ?').get(SNAPSHOT_VERSION),
    );
    t.like(JSON.parse(state), { active: { length: 0 }, runCount: 560 });
    t.deepEqual(
      box.reading((reader) => reader.status()),
      expected,
    );
    const { stdout } = await box.tritium('status');
    t.is(stdout, unmigrated.stdout);
    const listed = stdout.match(/^[0-9a-f]{16} +run-\d+/gm);
    t.true(stdout.split('\n').length <= 41 && listed.at(-1).endsWith('run-559'));
    t.regex(stdout, new RegExp(`--all shows ${560 - listed.length} more: all completed`));
    t.is((await box.tritium('status', '--all')).stdout.match(/^[0-9a-f]{16} /gm).length, 560);
  },
);

test.serial('old pages are deleted, and a reader that stays open moves on to the new ones', async (t) => {
  const box = await archivedHome(t, 41);
  const reader = new LedgerReader({ home: box.home });
  t.teardown(() => reader.close());
  t.is(reader.statusOf('run-1').closed, null);
  const ledger = await reopen(homeOf(box));
  const { root } = JSON.parse(ledger.store.snapshot().state).archive;
  const held = ledger.state.runs.get('0000000000000001');

  for (let number = 1; number <= 40; number++) {
    const id = number.toString(16).padStart(16, '0');
    ledger.append({ id }, [{ type: 'run.closed', data: { as: 'cancelled', reason: 'r' } }]);
    ledger.saveSnapshot();
  }
  ledger.anchor();

  t.true(ledger.state.runs.get(held.id) === held && held.closed !== null);
  ledger.close();
  const firstRoot = Number.parseInt(root);
  t.is(
    sql(box, (db) => db.prepare('SELECT id FROM archive WHERE id = ?').get(firstRoot)),
    undefined,
  );
  t.is(reader.status().runs.filter(({ closed }) => closed).length, 40);
  t.deepEqual(reader.latest.state.runs.heldRuns(), []);
  t.deepEqual(await problemsOf(box), []);
});
