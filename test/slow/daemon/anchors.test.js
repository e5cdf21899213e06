import { copyFileSync, cpSync, mkdirSync, readdirSync, renameSync, rmSync, truncateSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import Database from 'better-sqlite3';
import { GATED, given, run, started } from '../../support/plans.js';
import { until } from '../../support/sandbox.js';

const FAILS_UNTIL_GO = {
  budget: '1h',
  stages: { a: { run: 'echo a > a', outputs: ['a'] }, b: { run: 'echo >> starts; sleep 0.1; test -e go' } },
};

/** Two failed attempts, with a copy of the home as it was after the first. */
async function givenBackup(t) {
  const box = given(t, FAILS_UNTIL_GO);
  for (const attempt of [1, 2]) {
    await run(box);
    await box.killDaemon('SIGTERM');
    if (attempt === 1) cpSync(box.home, join(box.root, 'backup'), { recursive: true });
  }
  box.write('go', '');
  return box;
}

const ledgerOf = (box) => join(box.home, 'ledger.db');

const LOSSES = {
  'an older copy of ledger.db put back': [
    (box) => copyFileSync(join(box.root, 'backup/ledger.db'), ledgerOf(box)),
    /ends at event \d+, but event \d+ was anchored/,
  ],
  'a deleted ledger': [(box) => rmSync(ledgerOf(box)), /missing or empty/],
  'a ledger cut to half its size': [(box) => truncateSync(ledgerOf(box), 16_384), /is damaged/],
  'a ledger edited to name another stage': [
    (box) => {
      const db = new Database(ledgerOf(box));
      for (const name of db.prepare("SELECT name FROM sqlite_schema WHERE type = 'trigger'").pluck().all())
        db.exec(`DROP TRIGGER "${name}"`);
      db.exec(`UPDATE events SET body = replace(body, '"name":"b"', '"name":"c"')`);
      db.close();
    },
    /event \d+/,
  ],
  "another home's ledger": [
    async (box) => {
      const other = join(box.root, 'other');
      await box.daemon({ env: { TRITIUM_HOME: other } });
      await box.killDaemon('SIGTERM');
      copyFileSync(join(other, 'ledger.db'), ledgerOf(box));
    },
    /but the anchor is of ledger/,
  ],
};

for (const [loss, [cause, message]] of Object.entries(LOSSES)) {
  test.serial(`${loss} starts nothing, until a successor takes over the anchored spend`, async (t) => {
    const box = await givenBackup(t);
    const { id, budget } = box.status();
    await cause(box);

    const refused = await run(box, '--fresh');

    t.is(refused.status, 3);
    t.regex(refused.stderr, message);
    t.is((await box.tritium('verify')).status, 3);
    t.is(box.lines('starts').length, 2);

    const { superseded_ledger } = await box.json('recover', '--reason', 'the disk was swapped');
    const successor = await box.json('run', 'plan.yaml');

    t.true(readdirSync(superseded_ledger).includes('ledger.anchor'));
    t.is(successor.budget.carried_seconds, budget.spent_seconds);
    t.like(box.events('anchor.superseded')[0].data, { reason: 'the disk was swapped', marks: { run: id } });
    t.is((await box.tritium('verify')).status, 0);
  });
}

test.serial('an older ledger put back under a living daemon is refused too', async (t) => {
  const box = await givenBackup(t);
  await box.daemon();

  copyFileSync(join(box.root, 'backup/ledger.db'), join(box.home, 'old'));
  renameSync(join(box.home, 'old'), ledgerOf(box));

  t.is((await run(box)).status, 3);
  t.is(box.lines('starts').length, 2);
});

test.serial(
  "a whole home rolled back is caught by the folder's anchor, which stops that folder alone",
  async (t) => {
    const box = await givenBackup(t);
    const { budget } = box.status();
    rmSync(box.home, { recursive: true });
    renameSync(join(box.root, 'backup'), box.home);
    box.write('../unrelated/plan.yaml', { stages: { a: { run: 'true' } } });

    const { status, stderr } = await run(box);

    t.is(status, 3);
    t.true(stderr.includes(`${ledgerOf(box)} does not extend the anchor`));
    t.regex(stderr, /tritium recover .* --fresh/);
    t.is((await box.tritium('verify')).status, 3);
    t.is((await box.tritium('run', '../unrelated/plan.yaml')).status, 0);
    t.is((await run(box)).status, 3, 'growing past the anchor does not help');

    await box.json('recover', '.', '--reason', 'restored from an image');
    t.is((await box.json('run', 'plan.yaml')).budget.carried_seconds, budget.spent_seconds);
  },
);

test.serial(
  'with all state lost, a partial output is not trusted, and its open launch is charged',
  async (t) => {
    const box = given(t, { ...GATED, budget: '1h' });
    await started(box);
    await box.killEverything();
    rmSync(box.home, { recursive: true });
    box.write('go', '');
    t.is((await run(box)).status, 3);

    const { runs } = await box.json('recover', '.', '--reason', 'the home was lost');
    const { budget } = await box.json('run', 'plan.yaml');

    t.true(runs[0].spent_seconds > 0, 'the anchor had no spend, only an open launch');
    t.is(budget.carried_seconds, runs[0].spent_seconds);
    t.is(box.read('model'), 'half\nrest\n');
  },
);

test.serial('a sound ledger has nothing to recover', async (t) => {
  const box = given(t, FAILS_UNTIL_GO);
  await run(box);

  t.is((await box.tritium('recover', '.', '--reason', 'just in case')).status, 2);
});

test.serial('TRITIUM_ANCHORS keeps the anchor beyond the reach of a deleted home', async (t) => {
  const box = given(t, FAILS_UNTIL_GO);
  box.env.TRITIUM_ANCHORS = join(box.root, 'anchors');
  await run(box);
  await box.killDaemon('SIGTERM');

  rmSync(box.home, { recursive: true });
  rmSync(box.path('.tritium'), { recursive: true });

  t.is((await run(box)).status, 3);
});

test.serial('a moved folder keeps its run, and a copy needs --fresh', async (t) => {
  const box = given(t, FAILS_UNTIL_GO);
  await run(box);
  const { id } = box.status();
  box.write('go', '');
  cpSync(box.work, join(box.root, 'copy'), { recursive: true });

  const copy = await box.tritium('run', '../copy/plan.yaml');
  t.is(copy.status, 2);
  t.regex(copy.stderr, /is a copy of .* use --fresh/);
  t.not((await box.json('run', '../copy/plan.yaml', '--fresh')).id, id);

  renameSync(box.work, (box.work = join(box.root, 'renamed')));
  t.is((await box.json('verify')).runs[0].evidence, 'not checked');
  t.is((await box.tritium('verify', '--run', id)).status, 3);
  t.is((await box.json('verify', '--dir', '.')).runs[0].evidence, 'checked');
  t.like(await box.json('run', 'plan.yaml'), { id, state: 'completed', folder: box.work });
  t.is(box.events('run.moved').length, 1);
});

test.serial('a folder that is gone is never recreated, and one made anew gets a new run', async (t) => {
  const box = given(t, GATED);
  const id = await started(box);
  await box.killEverything();
  const folder = box.work;
  rmSync(folder, { recursive: true });
  box.work = box.root;

  const daemon = await box.daemon();
  await until(() => daemon.output.stderr.includes('is gone'));
  t.false(box.exists('work'));

  mkdirSync((box.work = folder));
  box.write('plan.yaml', GATED);
  box.write('go', '');
  t.not((await box.json('run', 'plan.yaml')).id, id);
});

test.serial('deleting .tritium gives no budget back', async (t) => {
  const box = given(t, { budget: '300ms', stages: { a: { run: 'sleep 600' } } });
  await run(box);
  t.is(box.read('.tritium/.gitignore'), '*\n');

  rmSync(box.path('.tritium'), { recursive: true });

  t.is((await run(box)).status, 4);
  t.is(box.events('launch.started').length, 1);
});
