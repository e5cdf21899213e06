// Other people's code reads our output. It needs outside-verifier (built from the folder beside this file),
// sqlite3, b3sum and sha256sum.
import { spawnSync } from 'node:child_process';
import { join } from 'node:path';
import test from 'ava';
import { honestHome } from '../../audit/forgery.js';
import { buildHistory, complete } from '../../audit/history.js';

const LINES = `seq 3000 | sed 's/.*/{"type":"metric","step":&,"loss":0.&}/' >> "$TRITIUM_EVENTS"`;

const given = honestHome(test, async (box) => {
  const facts = await buildHistory(box);
  box.write('long/plan.yaml', { stages: { train: { run: LINES } } });
  await complete(box, 'long/plan.yaml');
  return facts;
});

function tool(command, args, input, cwd) {
  const { status, stdout, stderr, error } = spawnSync(command, args, { input, cwd, encoding: 'utf8' });
  if (error) throw error;
  return { status, stdout: stdout.trimEnd(), stderr };
}

const outside = (input, ...args) => tool('outside-verifier', args, input);
const printed = async (box, ...args) => (await box.tritium('audit', ...args)).stdout;

test("Go's sumdb/note opens the signed head, and tlog rebuilds its root from an export", async (t) => {
  const { box, forger, key } = given(t);
  const size = String(forger.bodies().length);
  const head = await printed(box, 'anchor');
  await box.json('audit', 'export', '--all', '--output', 'all');

  t.like(outside(head, 'head', key), { status: 0, stdout: size });
  t.like(outside(box.read('all'), 'ledger', key), { status: 0, stdout: size });
  t.like(outside(head.replace(size, '7'), 'head', key), { status: 1 });
  t.like(outside(box.read('all').replace('"loss":2.5', '"loss":0.5'), 'ledger', key), { status: 1 });
});

test("a run's bundle, with thousands of other events left out, has the root that was signed", async (t) => {
  const { box, key } = given(t);
  await box.json('audit', 'export', 'study', '--output', 'run');

  t.like(outside(box.read('run'), 'run', key), { status: 0, stdout: String(box.events().length) });
  t.like(outside(box.read('run').replace('"loss":2.5', '"loss":0.5'), 'run', key), { status: 1 });
  t.true(box.lines('run').length < 100);
});

test("Go's tlog accepts inclusion proofs in each tile, and a consistency proof", async (t) => {
  const { box, forger, key, kept } = given(t);
  const bodies = forger.bodies();

  for (const seq of [1, 2, 1024, 1025, 2500, bodies.length]) {
    t.like(outside(await printed(box, 'prove', String(seq)), 'inclusion', key), {
      status: 0,
      stdout: bodies[seq - 1],
    });
  }
  t.like(outside((await printed(box, 'prove', '9')).replace('index 8', 'index 9'), 'inclusion', key), {
    status: 1,
  });
  const proof = await printed(box, 'prove', '--anchor', kept);
  t.like(outside(proof, 'consistency', key, kept), { status: 0, stdout: String(bodies.length) });
  t.like(outside(proof.replace(/\n.{44}/, ''), 'consistency', key, kept), { status: 1 });
});

test("go-securesystemslib and in-toto's schemas accept each attestation, and sha256sum its subjects", async (t) => {
  const { box, original } = given(t);
  const pem = box.write('key.pem', await printed(box, 'key', '--pem'));
  const envelopes = (await printed(box, 'attest', 'study')).trimEnd().split('\n');

  const subjects = envelopes.map((envelope) => outside(envelope, 'attestation', pem).stdout).join('\n');

  t.like(tool('sha256sum', ['--check', '--strict'], subjects, original.path('study')), {
    status: 0,
    stdout: 'model: OK\nfigures/mirror: OK\nfigures/size: OK',
  });
  const { payload, ...rest } = JSON.parse(envelopes[0]);
  const edited = JSON.stringify({ ...rest, payload: btoa(atob(payload).replace('"model"', '"other"')) });
  t.like(outside(edited, 'attestation', pem), { status: 1 });
});

test("b3sum of an event's body, as sqlite3 prints it, is its hash and the next event's prev", (t) => {
  const { box } = given(t);
  const query = (sql) => tool('sqlite3', [join(box.home, 'ledger.db'), sql]).stdout;

  const { stdout } = tool('b3sum', ['--no-names'], query('SELECT body FROM events WHERE seq = 2'));

  t.regex(stdout, /^[0-9a-f]{64}$/);
  t.is(query('SELECT lower(hex(hash)) FROM events WHERE seq = 2'), stdout);
  t.is(query("SELECT body ->> 'prev' FROM events WHERE seq = 3"), stdout);
});
