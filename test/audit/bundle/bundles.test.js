import { randomBytes } from 'node:crypto';
import { cpSync, readdirSync, readFileSync, rmSync, symlinkSync, truncateSync } from 'node:fs';
import ava from 'ava';
import canonicalize from 'canonicalize';
import { verifyBundle } from '../../../dist/index.js';
import { treeHash } from '../../proofs/reference-tree.js';
import { honestHome, keyFrom, rechained, signedHead } from '../forgery.js';
import { buildHistory, first, refused } from '../history.js';

const test = ava.serial;
const given = honestHome(ava, async (box) => {
  const facts = await buildHistory(box);
  await box.json('audit', 'export', 'study', '--output', 'plain.bundle');
  await box.json('audit', 'export', 'study', '--output', 'full.bundle', '--evidence');
  await box.json('audit', 'export', '--all', '--output', 'all.bundle');
  return { ...facts, lines: box.lines('plain.bundle'), allLines: box.lines('all.bundle') };
});

const isEvent = (line) => line.startsWith('{"at":');
const indexOfEvent = (lines, type) =>
  lines.findIndex((line) => isEvent(line) && JSON.parse(line).type === type);
const saved = (box, lines) => box.write('b', `${lines.join('\n')}\n`);

async function problemIn(path, options) {
  const { problems } = await verifyBundle(path, options);
  return problems[0] && `${problems[0].kind}: ${problems[0].message}`;
}

/** A bundle that the key's holder makes of the run's events alone, after `edit`. */
function resigned({ box, forger, lines, id }, edit, { extra = [], key = forger.key() } = {}) {
  const events = lines.filter(isEvent).map((line) => JSON.parse(line));
  const blobs = lines.filter((line) => line.startsWith('{"blob"'));
  const edited = edit(events, blobs) ?? events;
  const bodies = rechained(edited);
  const named = blobs.filter((line) => bodies.some((body) => body.includes(JSON.parse(line).blob)));
  const header = JSON.stringify({ bundle: 1, run: id, head: signedHead(bodies, key) });
  return saved(box, [header, ...named, ...bodies, ...extra, '{"end":true}']);
}

test('a bundle verifies with no home, and shows the failed attempt and the amendment', async (t) => {
  const { box, original, key, kept, id } = given(t);
  rmSync(box.home, { recursive: true });

  const found = await box.json('verify', original.path('plain.bundle'), '--key', key, '--anchor', kept);

  t.like(found, { ok: true, key_pinned: true, signed: found.hash_linked, runs: { length: 1 } });
  t.like(found.runs[0], {
    id,
    attempts: 2,
    amendments: ['the rows were mislabelled'],
    evidence: 'not checked',
  });
  t.regex(found.not_established.join(), /Only the whole ledger .* hid no other try/);
  t.deepEqual(readdirSync(box.root), ['work']);
});

test("a run's bundle holds nothing of other runs, and the whole ledger's holds them all", async (t) => {
  const { original, other, key } = given(t);

  t.notRegex(original.read('full.bundle'), new RegExp(`${other}|secret|hidden`));
  t.like(await verifyBundle(original.path('all.bundle'), { key }), {
    ok: true,
    runs: [{ name: 'study' }, { id: other }],
  });
});

const TAMPERING = {
  'a missing event': [
    (lines) => lines.toSpliced(indexOfEvent(lines, 'stage.failed'), 1),
    /event \d+: it is missing/,
  ],
  'an event replaced by its hash': [
    (lines, at = indexOfEvent(lines, 'stage.metric')) =>
      lines.with(at, JSON.stringify({ skip: 1, root: treeHash([lines[at]]).toString('hex') })),
    /the run's event number \d+ is missing/,
  ],
  'two events in the wrong order': [
    (lines, at = indexOfEvent(lines, 'budget.tick')) => lines.toSpliced(at, 2, lines[at + 1], lines[at]),
    /it is missing, and event \d+ stands in its place/,
  ],
  'an edited event': [
    (lines) => lines.map((line) => line.replace('"loss":2.5', '"loss":0.5')),
    /its hash is not the one that event \d+ names/,
  ],
  'its last events cut off': [
    (lines) => [...lines.slice(0, indexOfEvent(lines, 'run.amended')), lines.at(-1)],
    /it ends at event \d+, but a head of \d+ events was signed/,
  ],
  'its end cut off': [(lines) => lines.slice(0, -1), /it is cut off after byte/],
  'something after its end': [(lines) => [...lines, lines[1]], /something follows its end/],
  'an edited plan': [
    (lines) => lines.map((line) => line.replace('grep -q good', 'true')),
    /the blob .* does not match/,
  ],
  'its plan left out': [(lines) => lines.toSpliced(2, 1), /names the blob .*, which it lacks/],
  'a blob that no event names': [
    (lines) => lines.toSpliced(2, 0, JSON.stringify({ blob: `blake3:${'0'.repeat(64)}`, text: '' })),
    /which no event names/,
  ],
  'a file that was not exported': [
    (lines) => lines.toSpliced(-1, 0, JSON.stringify({ file: `blake3:${'0'.repeat(64)}`, bytes: 1 }), 'x'),
    /was exported without evidence/,
  ],
  'a file larger than the bundle': [
    (lines) => lines.toSpliced(-1, 0, JSON.stringify({ file: `blake3:${'0'.repeat(64)}`, bytes: 2 ** 52 })),
    /it is cut off inside the file/,
  ],
  'a stretch of 2^52 events': [
    (lines) => lines.toSpliced(2, 0, JSON.stringify({ skip: 2 ** 52, root: '0'.repeat(64) })),
    /its proof is out of place/,
  ],
  'an event over the limit': [
    (lines) => lines.map((line) => line.replace('"loss"', `"${'x'.repeat(65_536)}"`)),
    /longer than 65535 bytes/,
  ],
};

for (const [what, [tamper, cause]] of Object.entries(TAMPERING)) {
  test(`a bundle with ${what} is altered`, async (t) => {
    const { box, lines, key } = given(t);

    const problem = await problemIn(saved(box, tamper(lines)), { key });

    t.regex(problem, /^altered: the bundle/);
    t.regex(problem, cause);
  });
}

test('a run cut back to an earlier, genuine head is noticed, with exit 3', async (t) => {
  const { box, lines, key, kept, id } = given(t);
  const header = JSON.stringify({ bundle: 1, run: id, head: readFileSync(kept, 'utf8') });
  const path = saved(box, [header, ...lines.slice(1, indexOfEvent(lines, 'run.attested') - 1), lines.at(-1)]);

  refused(t, await box.tritium('verify', path, '--key', key), /does not end in the run's export/);
});

test("another run's event cannot be put into a run's bundle, nor hidden in the whole ledger's", async (t) => {
  const { box, allLines, lines, key, other } = given(t);
  const at = allLines.findIndex((line) => isEvent(line) && line.includes(other));
  const hidden = allLines.with(
    at,
    JSON.stringify({ skip: 1, root: treeHash([allLines[at]]).toString('hex') }),
  );

  t.regex(
    await problemIn(saved(box, allLines.with(0, lines[0])), { key }),
    new RegExp(`it belongs to run ${other}`),
  );
  t.regex(await problemIn(saved(box, hidden), { key }), /it is missing/);
});

test('no flipped bit anywhere in a bundle goes unnoticed', async (t) => {
  const { box, original, key } = given(t);
  const bytes = readFileSync(original.path('full.bundle'));
  const offsets = [...bytes.keys()].filter((offset) => offset % 151 === 0 || offset > bytes.length - 40);
  const unnoticed = [];
  for (const offset of offsets) {
    const path = box.write('b', bytes.with(offset, bytes[offset] ^ 1));
    if (!/^(altered|missing)/.test(await problemIn(path, { key }))) unnoticed.push(offset);
  }

  t.true(offsets.length > 150);
  t.deepEqual(unnoticed, []);
});

test('a line over the limit is refused without being read whole', async (t) => {
  const { box, lines } = given(t);
  const path = saved(box, lines.slice(0, 1));
  truncateSync(path, 2 ** 36);

  t.regex(await problemIn(path), /over the limit of 134217728 bytes/);
});

test("a bundle signed by a stranger's key fails under --key, and says so without it", async (t) => {
  const home = given(t);
  const own = keyFrom(home.forger.key().name, randomBytes(32));
  const path = resigned(
    home,
    (events) => {
      events[0].data.public_key = own.verifier;
      return events.filter(({ type }) => type !== 'run.attested');
    },
    { key: own },
  );

  t.regex(await problemIn(path, { key: home.key }), /was never one of its keys/);
  t.like(await verifyBundle(path), {
    ok: true,
    key_pinned: false,
    not_established: [
      `No --key was given, so the signatures were checked only against a key that the files themselves name.`,
    ],
  });
});

test("the key's holder can rewrite a bundle, but not so that it extends a kept head or breaks the rules", async (t) => {
  const home = given(t);
  const { key } = home;
  const honest = home.lines.filter(isEvent).map((line) => JSON.parse(line));
  const anchor = [
    home.box.write('early.head', signedHead(rechained(honest).slice(0, 12), home.forger.key())),
  ];

  const rewritten = resigned(home, (events) => void (first(events, 'stage.metric').data.values.loss = 0.5));
  t.is(await problemIn(rewritten, { key }), undefined);
  t.regex(await problemIn(rewritten, { key, anchor }), /^altered: the bundle does not extend the head/);

  const illegal = resigned(home, (events) => events.filter(({ type }) => type !== 'run.amended'));
  t.regex(
    await problemIn(illegal, { key }),
    /it is illegal, as an input or stage was changed without an amendment/,
  );
});

test("a head among other runs' events needs an export with --anchor, and a later head is not an alteration", async (t) => {
  const { box, original, forger, key, other } = given(t);
  const bodies = forger.bodies();
  const within = bodies.findIndex((body) => body.includes(other)) + 2;
  const sizes = [within, within + 1].filter((size) => size % 2 === 1);
  const early = box.write(
    'early.head',
    signedHead(bodies.slice(0, sizes[0]), forger.key()).replaceAll('\n', '\r\n'),
  );
  const late = box.write('late.head', signedHead(bodies, forger.key()));

  refused(
    t,
    await box.tritium('verify', original.path('plain.bundle'), '--anchor', early),
    /ask for an export with `--anchor`/,
    6,
  );
  t.regex(
    await problemIn(original.path('plain.bundle'), { anchor: [late] }),
    /^unproven: .* ask for a new export/,
  );

  await box.json('audit', 'export', 'study', '--output', 'again', '--anchor', early);
  t.like(await verifyBundle(box.path('again'), { key, anchor: [early, late] }), {
    ok: true,
    extends: bodies.length,
  });
});

test('bundled evidence is checked, cannot be stripped, and unpacks to the same files', async (t) => {
  const { box, original, key } = given(t);
  const full = original.read('full.bundle');

  const found = await box.json(
    'audit',
    'unpack',
    original.path('full.bundle'),
    '--key',
    key,
    '--output',
    'opened',
  );

  t.like(found.runs[0], { evidence: 'checked', files: 5, attestations: 2 });
  for (const name of ['outside.txt', 'study/data/rows', 'study/model', 'study/figures/mirror']) {
    t.is(box.read(`opened/evidence/${name}`), original.read(name));
  }
  t.is(box.read('opened/source.txt'), original.read('study/plan.yaml'));
  t.regex(
    await problemIn(box.write('b', full.replace('\ndoog\n', '\ndab!\n'))),
    /^altered: the output figures\/mirror/,
  );
  const stripped = `${full.slice(0, full.indexOf('{"file"'))}{"end":true}\n`;
  t.regex(await problemIn(box.write('b', stripped)), /^missing: the input data\/rows/);
  refused(t, await box.tritium('audit', 'unpack', 'b', '--output', 'never'), /is missing/);
  t.false(box.exists('never'));
});

test('--dir checks a copy of the folder, and opens nothing outside it, by .. or by a link', async (t) => {
  const { box, original } = given(t);
  const bundle = original.path('plain.bundle');
  cpSync(original.work, box.path('copy'), { recursive: true });
  box.write('copy/outside.txt', 'changed');

  t.regex(await problemIn(bundle, { dir: box.path('copy') }), /^altered: the input \.\.\/outside.txt/);

  const inside = { dir: box.path('copy/study') };
  const found = await verifyBundle(bundle, inside);
  t.like(found, { ok: true, runs: [{ files: 4 }] });
  t.regex(
    found.not_established.join(),
    /Nothing outside --dir is read .* leaves 1 of the run's inputs unchecked/,
  );

  rmSync(box.path('copy/study/model'));
  symlinkSync('../outside.txt', box.path('copy/study/model'));
  t.regex(await problemIn(bundle, inside), /^unproven: the output model leads out of --dir/);
});

test('a signed bundle with absurd contents is refused by name, quickly', async (t) => {
  const home = given(t);
  const listed = (text) => (events, blobs) => {
    const digest = home.forger.putBlob(text);
    blobs.push(JSON.stringify({ blob: digest, text }));
    const [ledger, created, frozen] = events;
    const inputs = Array.from({ length: 1001 }, (_, index) => ({
      ...frozen,
      data: { ...frozen.data, digest, path: `${index}` },
    }));
    return [ledger, created, ...inputs, events.at(-1)];
  };
  const entry = (_, index) => ({ digest: `blake3:${'0'.repeat(64)}`, path: `${index}` });
  const cases = [
    [(events) => void (events[1].data.folder = '/a'.repeat(30_000)), /folder or key is not a valid path/],
    [(events) => void (events.at(-1).at = 9e15), /its envelope is malformed/],
    [listed('{}'), /its blob .* is malformed/],
    [listed('nope'), /its data is malformed/],
    [
      listed(JSON.stringify(Array.from({ length: 1000 }, entry))),
      /names more files than a bundle's limit of 1000000/,
    ],
  ];

  for (const [edit, cause] of cases)
    t.regex(await problemIn(resigned(home, edit), { dir: home.box.work }), cause);
});

test('a reason with a newline cannot fake a line of the verdict', async (t) => {
  const home = given(t);
  const path = resigned(home, (events) => {
    first(events, 'run.amended').data.reason = 'typo\n  It extends the head of 99 events that you kept.';
    return events.filter(({ type }) => type !== 'run.attested');
  });

  t.regex((await home.box.tritium('verify', path)).stdout, /amended: typo It extends/);
});

test('a signed path that has .. or is absolute still unpacks inside the output folder', async (t) => {
  const home = given(t);
  const { box, forger } = home;
  const digest = forger.putBlob('payload');
  const paths = ['../'.repeat(12) + box.path('climbed').slice(1), box.path('absolute')];
  const path = resigned(
    home,
    ([ledger, created, frozen, ...rest]) => [
      ledger,
      created,
      ...paths.map((each) => ({ ...frozen, data: { path: each, digest, kind: 'file', bytes: 7 } })),
      { ...rest.at(-1), data: { evidence: true } },
    ],
    { extra: [JSON.stringify({ file: digest, bytes: 7 }), 'payload'] },
  );

  await box.json('audit', 'unpack', path, '--output', 'opened');

  t.deepEqual(readdirSync(box.work), ['b', 'opened']);
  const unpacked = readdirSync(box.path('opened/evidence'), { recursive: true });
  t.is(unpacked.filter((name) => /(climbed|absolute)$/.test(name)).length, 2);
});

function reattested(home, edit) {
  return resigned(home, (events, blobs) => {
    const { data } = first(events, 'run.attested');
    const envelope = JSON.parse(JSON.parse(blobs.find((line) => line.includes(data.envelope))).text);
    const statement = JSON.parse(Buffer.from(envelope.payload, 'base64'));
    edit(statement);
    const payload = canonicalize(statement);
    const signed = Buffer.from(`DSSEv1 28 application/vnd.in-toto+json ${payload.length} ${payload}`);
    const signatures = [{ sig: home.forger.key().signBytes(signed).toString('base64') }];
    const text = JSON.stringify({ ...envelope, payload: btoa(payload), signatures });
    data.envelope = home.forger.putBlob(text);
    blobs.push(JSON.stringify({ blob: data.envelope, text }));
  });
}

test('a signed attestation with false provenance is illegal, and a false SHA-256 shows once the file is available', async (t) => {
  const home = given(t);

  const misstated = reattested(home, ({ predicate }) => predicate.buildDefinition.resolvedDependencies.pop());
  t.regex(await problemIn(misstated), /its attestation misstates the run/);

  const path = reattested(home, ({ subject }) => (subject[0].digest.sha256 = '0'.repeat(64)));
  t.is(await problemIn(path), undefined);
  t.regex(
    await problemIn(path, { dir: home.original.work }),
    /^inconsistent: in run \S+ \([0-9a-f]{16}\), the attestation of model gives sha256:0000/,
  );
});

test('bad usage is exit 2, and overwrites nothing', async (t) => {
  const { box, original, lines } = given(t);
  box.write('taken', 'mine');
  const bundle = original.path('plain.bundle');

  refused(t, await box.tritium('audit', 'export', 'study', '--output', 'taken'), /taken exists/, 2);
  refused(t, await box.tritium('verify', 'taken'), /taken is not a bundle/, 2);
  refused(t, await box.tritium('verify', bundle, '--key', 'nonsense'), /--key: .* `tritium audit key`/, 2);
  await t.throwsAsync(verifyBundle(bundle, { anchor: [box.path('taken')] }), {
    message: /`tritium audit anchor`/,
  });
  const newer = saved(box, lines.with(0, lines[0].replace('"bundle":1', '"bundle":3')));
  t.regex(await problemIn(newer), /^unproven: .* upgrade tritium/);
  t.is(box.read('taken'), 'mine');
});
