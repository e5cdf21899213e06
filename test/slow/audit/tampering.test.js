// The tamper matrix. The forger removes the anchors in run folders first, as anyone would.
import { randomBytes } from 'node:crypto';
import { readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import ava from 'ava';
import canonicalize from 'canonicalize';
import { verifyHome } from '../../../dist/audit/verify.js';
import { Home } from '../../../dist/platform/home.js';
import { hashOf, honestHome, keyFrom, removeFolderAnchors, signedHead } from '../../audit/forgery.js';
import { buildHistory, first, refused } from '../../audit/history.js';

const test = ava.serial;
const given = honestHome(ava, async (box) => {
  const facts = await buildHistory(box);
  removeFolderAnchors(box.path('study'), box.path('secret'));
  return facts;
});

const lowerTheLoss = (events) => (first(events, 'stage.metric').data.values.loss = 0.5);

async function firstProblem({ home }, options) {
  return (await verifyHome(new Home(home, {}), options)).problems[0]?.message;
}

test('the honest ledger passes, and so does one that the forger only wrote out again', async (t) => {
  const { box, forger, key, kept } = given(t);
  forger.resign(() => {});
  const size = forger.bodies().length;

  const found = await box.json('verify', '--key', key, '--anchor', kept);

  t.like(found, { ok: true, hash_linked: size, signed: size, witnessed: 0, extends: size, key_pinned: true });
  t.like(found.runs[0], {
    state: 'completed',
    attempts: 2,
    amendments: ['the rows were mislabelled'],
    files: 5,
  });
});

const EDITS = {
  seq: (seq) => seq + 1,
  prev: (prev) => [...prev].reverse().join(''),
  run: () => '0123456789abcdef',
  n: (n) => n + 1,
  type: () => 'stage.progress',
  v: (v) => v + 1,
  at: (at) => at - 1,
  data: (data) => ({ ...data, step: 2 }),
};

for (const [field, edit] of Object.entries(EDITS)) {
  test(`an edited \`${field}\` names its event, whether or not that row's hash is updated`, async (t) => {
    const { box, forger } = given(t);
    const event = first(forger.events(), 'stage.metric');
    const body = canonicalize({ ...event, [field]: edit(event[field]) });

    forger.sql((db) => db.prepare('UPDATE events SET body = ? WHERE seq = ?').run(body, event.seq));
    refused(
      t,
      await box.tritium('verify'),
      new RegExp(`event ${event.seq} .* its body does not match its hash`),
    );

    forger.sql((db) =>
      db.prepare('UPDATE events SET hash = unhex(?) WHERE seq = ?').run(hashOf(body), event.seq),
    );
    t.regex(await firstProblem(box), new RegExp(`event ${event.seq} `));
  });
}

const CHAIN_CASES = {
  'an edited hash': [
    (f) => f.sql('UPDATE events SET hash = zeroblob(32) WHERE seq = 5'),
    /event 5 .* does not match its hash/,
  ],
  'a deleted event': [(f) => f.sql('DELETE FROM events WHERE seq = 7'), /event 7 .* it is missing/],
  'an inserted event': [
    (f) => f.write(f.bodies().toSpliced(7, 0, f.bodies()[6])),
    /event 8 .* belongs at another place/,
  ],
  'two events swapped': [
    (f) => f.write(f.bodies().toSpliced(6, 2, ...f.bodies().slice(6, 8).reverse())),
    /event 7 .* belongs at another place/,
  ],
  'a cut tail': [
    (f) => f.sql('DELETE FROM events WHERE seq > 20'),
    /it ends at event 20, but event \d+ was anchored/,
  ],
  'everything hashed again': [
    (f) => f.rehash(lowerTheLoss),
    /its event \d+ is not the one that was anchored/,
  ],
  'an edited anchor': [
    (f) => writeFileSync(f.anchorPath, readFileSync(f.anchorPath, 'utf8').replace('"at":1', '"at":2')),
    /the anchor .* its signature does not match its text/,
  ],
  'a signed tree of other bytes than the signed chain': [
    (f) => f.anchor(f.key(), { head: signedHead(f.bodies().with(3, '{}'), f.key()) }),
    /its first \d+ events are not the ones that were signed/,
  ],
  'an edited plan': [
    (f) => writeFileSync(join(f.home, 'blobs', f.events()[1].data.plan.replace(':', '-')), '{}'),
    /the blob .* was altered/,
  ],
  'a forged generated column': [
    (f) =>
      f.sql(`PRAGMA writable_schema = ON;
        UPDATE sqlite_schema SET sql = replace(sql, '$.type', '$.data.stage') WHERE name = 'events'`),
    /columns or indexes .* table events is not as tritium made it/,
  ],
  'an index that hides events': [
    (f) => {
      const rewrite = (sql) =>
        f.sql(
          `PRAGMA writable_schema = ON; UPDATE sqlite_schema SET sql = ${sql} WHERE name = 'events_by_run'`,
        );
      f.sql('DROP INDEX events_by_run; CREATE INDEX events_by_run ON events (run, seq) WHERE seq > 9');
      rewrite("replace(sql, ' WHERE seq > 9', '')");
    },
    /columns or indexes .* index events_by_run/,
  ],
};

for (const [what, [tamper, cause]] of Object.entries(CHAIN_CASES)) {
  test(`${what} is exit 3`, async (t) => {
    const { box, forger } = given(t);
    tamper(forger);
    refused(t, await box.tritium('verify'), cause);
  });
}

test('everything hashed again, with the anchor and the last signature removed, is exit 3 and is never signed again', async (t) => {
  const { box, forger, key } = given(t);
  const early = box.write('early.head', signedHead(forger.bodies().slice(0, 1), forger.key()));
  forger.rehash(lowerTheLoss);
  rmSync(forger.anchorPath);
  refused(t, await box.tritium('verify', '--key', key, '--anchor', early), /no signature by tritium/);
  refused(t, await box.tritium('audit', 'why', early), /is not the one that was signed/);

  forger.sql('DELETE FROM last_commit');

  refused(t, await box.tritium('verify'), /its last commit is not signed/);
  refused(t, await box.tritium('pause', 'study'), /its last commit is not signed/);
  t.deepEqual(readdirSync(join(box.home, 'anchors')), []);
});

test('a legal event appended without the key is exit 3, and the daemon signs nothing on top of it', async (t) => {
  const { box, forger, id } = given(t);
  const size = forger.bodies().length;
  const data = { as: 'superseded', reason: 'nothing to see' };
  forger.rehash((events) => events.push({ run: id, type: 'run.closed', v: 1, at: Date.now(), data }));
  const cause = new RegExp(`the events after ${size} were added without its key`);

  refused(t, await box.tritium('verify'), cause);
  refused(t, await box.tritium('pause', 'secret'), cause);
});

test('a forgery that poses as the work of a newer release is still exit 3', async (t) => {
  const { box, forger, kept } = given(t);
  const pose = (events) => (first(events, 'stage.metric').type = 'stage.metrik');

  forger.rehash(pose);
  refused(t, await box.tritium('verify'), /is not the one that was anchored/);
  forger.resign(pose);
  refused(t, await box.tritium('verify', '--anchor', kept), /does not extend the head/);
});

test('a plan, a recipe or an anchor of a newer release is not established, and not altered', async (t) => {
  const { box, forger } = given(t);
  const honest = forger.events();
  const plan = JSON.parse(readFileSync(join(box.home, 'blobs', honest[1].data.plan.replace(':', '-'))));
  const problems = async () => (await verifyHome(new Home(box.home, {}))).problems.map(({ kind }) => kind);

  for (const change of [{ colour: 'blue' }, { recipe: 'alchemy' }]) {
    forger.resign((events) => (events[1].data.plan = forger.putBlob(canonicalize({ ...plan, ...change }))));
    t.deepEqual(await problems(), ['unproven']);
  }
  forger.resign((events) => events.splice(0, Infinity, ...honest));
  const [, json] = readFileSync(forger.anchorPath, 'utf8').split('\n');
  writeFileSync(forger.anchorPath, forger.key().sign(`tritium anchor v2\n${json}\n`));
  t.deepEqual(await problems(), ['unproven']);
});

test('everything signed again with another key of the same name is caught by --key', async (t) => {
  const { box, forger, key } = given(t);
  const own = keyFrom(forger.key().name, randomBytes(32));
  forger.resign((events) => (events[0].data.public_key = own.verifier), own);

  t.is(await firstProblem(box), undefined);
  refused(t, await box.tritium('verify', '--key', key), /the trusted key .* was never one of its keys/);
});

test('handing over to the trusted key, which then signs nothing, does not borrow its trust', async (t) => {
  const { box, forger, key } = given(t);
  const own = keyFrom(forger.key().name, randomBytes(32));
  forger.resign((events) => (events[0].data.public_key = own.verifier), own);
  const bodies = forger.bodies();
  const endorsement = own.sign(`tritium key v1\n${bodies.length} ${hashOf(bodies.at(-1))}\n${key}\n`);
  const data = { public_key: key, endorsement, reason: 'routine' };
  forger.rehash((events) => events.push({ run: null, type: 'key.rotated', v: 1, at: Date.now(), data }));

  t.regex(await firstProblem(box, { key }), /no signature by tritium/);
});

test('everything signed again with the real key is caught by a head kept elsewhere, and verify says that it needs one', async (t) => {
  const { box, forger, key, kept } = given(t);
  forger.resign(lowerTheLoss);

  const unaided = await box.json('verify', '--key', key);

  t.regex(unaided.not_established.join(), /Whoever holds the ledger's key could have rewritten or cut it/);
  refused(
    t,
    await box.tritium('verify', '--anchor', kept),
    /does not extend the head .* are not the ones that were signed/,
  );
  refused(t, await box.tritium('audit', 'prove', '--anchor', kept), /does not extend the head/);
});

test('a tail cut and signed again is caught by a head kept elsewhere, and so is a home that is gone', async (t) => {
  const { box, forger, kept } = given(t);
  forger.resign((events) => events.splice(20));
  refused(
    t,
    await box.tritium('verify', '--anchor', kept),
    /it ends at event 20, but a head of \d+ events was signed/,
  );

  rmSync(box.home, { recursive: true });
  refused(t, await box.tritium('verify', '--anchor', kept), /does not extend the head/);
});

const ILLEGAL_HISTORIES = {
  "another run's events spliced in": [
    (events, { id, other }) => {
      const borrowed = events.filter(({ run, type }) => run === other && /^(evidence|stage)\./.test(type));
      events.splice(
        events.indexOf(first(events, 'stage.failed')),
        1,
        ...borrowed.map((event) => ({ ...event, run: id })),
      );
    },
    /launch 1 is not running hidden/,
  ],
  'a failed stage sealed': [
    (events) =>
      Object.assign(first(events, 'stage.failed'), {
        type: 'stage.sealed',
        data: { stage: 'train', launch: 1 },
      }),
    /train was sealed though its launch did not succeed/,
  ],
  'spend that fell': [
    (events) => (events.findLast(({ type }) => type === 'budget.tick').data.spent_ms = 0),
    /spend fell/,
  ],
  'a launch that was not charged': [
    (events) => events.splice(events.indexOf(first(events, 'budget.tick')), 1),
    /launch 1 was not charged in full/,
  ],
  'a launch given more than was left': [
    (events) => (events.findLast(({ type }) => type === 'launch.started').data.allowance_ms = 3_600_000),
    /launch 3 was given more than was left/,
  ],
  'a budget above the plan': [(events) => (events[1].data.budget.limit_ms *= 2), /more than its plan allows/],
  'an input changed with no amendment': [
    (events) => events.splice(events.indexOf(first(events, 'run.amended')), 1),
    /changed without an amendment/,
  ],
  'an amendment that keeps work done on the old input': [
    (events) => events.splice(events.indexOf(first(events, 'stage.reset')), 1),
    /the amendment affects train, but keeps its work/,
  ],
  'an input that was never frozen': [
    (events) =>
      ['input.frozen', 'sources.stored'].forEach((type) =>
        events.splice(events.indexOf(first(events, type)), 1),
      ),
    /the input data was never frozen/,
  ],
  'a launch that outlived its allowance': [
    (events) => (first(events, 'launch.started').data.allowance_ms = 1),
    /launch 1 ran on past its allowance/,
  ],
  'an amendment above its plan': [
    (events) => (first(events, 'run.amended').data.budget.limit_ms *= 100),
    /more than its plan allows/,
  ],
  'a stage run before its need': [
    (events) => (first(events, 'launch.started').data.name = 'report'),
    /report started before train was sealed/,
  ],
  'a key that the old one did not endorse': [
    (events, { forger }) => {
      const own = keyFrom(forger.key().name, randomBytes(32));
      const data = { public_key: own.verifier, endorsement: own.sign('mine\n'), reason: 'routine' };
      events.push({ run: null, type: 'key.rotated', v: 1, at: Date.now(), data });
    },
    /its key is not endorsed/,
  ],
  'a carry that gives spend back': [
    (events, { forger, key, other }) => {
      const [run, { name: ledger }, budget] = [
        '0123456789abcdef',
        forger.key(),
        { limit_ms: null, grace_ms: 0, deadline: null },
      ];
      const signed = {
        ledger,
        public_key: key,
        seq: 1,
        hash: events[1].prev,
        run,
        name: 'old',
        spent_ms: 9000,
        budget,
      };
      const note = forger.putBlob(forger.key().sign(`tritium carry v1\n${canonicalize(signed)}\n`));
      events.find((event) => event.run === other).data.carry = { id: run, ledger, run, spent_ms: 0, note };
    },
    /spend fell across its carry/,
  ],
};

for (const [what, [edit, cause]] of Object.entries(ILLEGAL_HISTORIES)) {
  test(`a validly signed history with ${what} is illegal`, async (t) => {
    const home = given(t);
    home.forger.resign((events) => edit(events, home));

    const { status, stdout } = await home.box.tritium('verify', '--key', home.key, '--json');

    const { problems, hash_linked } = JSON.parse(stdout);
    t.is(status, 3);
    t.is(problems[0].seq, hash_linked + 1);
    t.regex(problems[0].message, new RegExp(`^event ${hash_linked + 1} of the ledger .* it is illegal`));
    t.regex(problems[0].message, cause);
  });
}

test('a repeated key, which SQLite and a JSON parser read differently, is refused though it is signed, and so are unsorted keys', async (t) => {
  const { box, forger } = given(t);
  const bodies = forger.bodies();
  forger.write(bodies.with(-1, bodies.at(-1).replace('"n":', '"run":"hidden","n":')));
  forger.anchor();

  t.regex(await firstProblem(box), new RegExp(`event ${bodies.length} .* is not canonical JSON`));

  const { v, ...rest } = JSON.parse(bodies.at(-1));
  forger.write(bodies.with(-1, JSON.stringify({ v, ...rest })));
  forger.anchor();
  t.regex(await firstProblem(box), /is not canonical JSON/);
});

test('swapped evidence is altered, and deleted evidence is missing', async (t) => {
  const { box, original } = given(t);
  const [size, mirror, model] = ['figures/size', 'figures/mirror', 'model'].map((name) => `study/${name}`);
  const before = Object.fromEntries([size, mirror, model].map((name) => [name, original.read(name)]));
  t.teardown(() => Object.entries(before).forEach(([name, text]) => original.write(name, text)));
  original.write(size, before[mirror]);
  original.write(mirror, before[size]);
  rmSync(original.path(model));

  const { status, stdout } = await box.tritium('verify', '--json');

  t.is(status, 3);
  t.like(JSON.parse(stdout).problems, [
    { subject: 'output', kind: 'missing', path: original.path(model) },
    { subject: 'output', kind: 'altered', path: original.path(mirror) },
  ]);
  t.is(await firstProblem(box, { evidence: false }), undefined);
});

test('verify changes no byte of the ledger, and needs no key', async (t) => {
  const { box } = given(t);
  rmSync(join(box.home, 'keys'), { recursive: true });
  const contents = () => [readFileSync(join(box.home, 'ledger.db')), readdirSync(join(box.home, 'anchors'))];
  const before = contents();

  t.is(await firstProblem(box), undefined);
  t.deepEqual(contents(), before);
});
