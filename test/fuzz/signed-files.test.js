import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import ava from 'ava';
import canonicalize from 'canonicalize';
import fc from 'fast-check';
import { BundleFile } from '../../dist/audit/bundle/file.js';
import { TritiumError } from '../../dist/errors.js';
import { verifyBundle } from '../../dist/index.js';
import { digestOf } from '../../dist/proofs/chain.js';
import { leafHash, TreeEdge } from '../../dist/proofs/merkle.js';
import { parsePolicy } from '../../dist/proofs/policy.js';
import { NoteError, openNote, signerFromSeed } from '../../dist/proofs/signed-note.js';
import { CARRY } from '../../dist/proofs/statements.js';
import { parseTreeHead, signTreeHead } from '../../dist/proofs/tree-head.js';
import { hashOf } from '../audit/forgery.js';
import { scratchFolder } from '../formats/helpers.js';
import { changed, changes, damage, damaged, holds, ODD_VALUES, unlessRefused } from './fuzzing.js';

const test = ava.serial;
const bytes32 = fc.uint8Array({ minLength: 32, maxLength: 32 }).map((bytes) => Buffer.from(bytes));
const signer = signerFromSeed('example.org/log', Buffer.alloc(32, 1));
const isRefusal = (error) => error instanceof NoteError || error instanceof TritiumError;
const line = fc.string({ unit: 'grapheme' });

test('notes: a signed text opens, and no damage makes it open as another', (t) =>
  holds(t, 150, [fc.array(line, { minLength: 1 }), damage], async (lines, edits) => {
    const text = `${lines.join('\n')}\n`;
    const note = signer.sign(text);
    assert.equal(openNote(note, signer.verifierKey), text);

    const found = await unlessRefused(
      () => openNote(String(damaged(note, edits)), signer.verifierKey),
      isRefusal,
    );

    assert.equal(found ?? text, text);
  }));

test('notes: heads and carries come back whole, and damaged ones, keys and policies are refused with an expected error', (t) => {
  return holds(t, 150, [fc.integer({ min: 1 }), bytes32, line, damage], async (size, root, name, edits) => {
    const head = signTreeHead({ size, root }, signer);
    const body = {
      ...{ ledger: signer.name, public_key: signer.verifierKey, seq: size, hash: root.toString('hex') },
      ...{
        run: 'a'.repeat(16),
        name: `run ${name}`,
        spent_ms: size,
        budget: { limit_ms: null, grace_ms: 0, deadline: null },
      },
    };
    const carry = CARRY.sign(body, signer);
    assert.deepEqual([parseTreeHead(head.note), CARRY.open(carry)], [head, body]);

    const reading = (read, text) => unlessRefused(() => read(String(damaged(text, edits))), isRefusal);
    assert.deepEqual((await reading(CARRY.open, carry)) ?? body, body);
    await reading(parseTreeHead, head.note);
    await reading((key) => openNote(head.note, key), signer.verifierKey);
    await reading((text) => parsePolicy(text, 'policy'), `log ${signer.verifierKey}\nquorum none\n`);
  });
});

function storedBundle(t, name) {
  const archive = join(import.meta.dirname, '../stored-formats/v2.tar.gz');
  const original = execFileSync('tar', ['-xzOf', archive, `work/auditor/${name}.bundle`]);
  const path = join(scratchFolder(t), 'bundle');
  const verified = (bytes) => {
    writeFileSync(path, bytes);
    return unlessRefused(() => verifyBundle(path));
  };
  return { original, verified };
}

test('bundles: blobs and files of any bytes are found again', (t) => {
  const path = join(scratchFolder(t), 'bundle');
  const texts = fc.uniqueArray(fc.string({ unit: 'binary' }));
  const contents = fc.uniqueArray(fc.uint8Array(), { selector: String });
  const asLine = (value) => Buffer.from(`${JSON.stringify(value)}\n`);

  return holds(t, 50, [texts, contents], (blobs, files) => {
    const parts = [
      asLine({ bundle: 1, run: null, head: 'head' }),
      ...blobs.map((text) => asLine({ blob: digestOf(text), text })),
      ...files.flatMap((bytes) => [
        asLine({ file: digestOf(bytes), bytes: bytes.length }),
        bytes,
        Buffer.from('\n'),
      ]),
      asLine({ end: true }),
    ];
    writeFileSync(path, Buffer.concat(parts));

    return BundleFile.with(path, async (file) => {
      assert.deepEqual(
        [...file.blobs.keys()].map((digest) => file.text(digest)),
        blobs,
      );
      for (const bytes of files) {
        const found = [];
        file.readFile(file.files.get(digestOf(bytes)), (chunk) => found.push(...chunk));
        assert.deepEqual(found, [...bytes]);
      }
    });
  });
});

test('bundles: a damaged one never verifies', async (t) => {
  const { original, verified } = storedBundle(t, 'plan');
  t.like(await verified(original), { ok: true });

  await holds(t, 100, [damage], async (edits) => {
    const spoiled = damaged(original, edits);
    assert.equal((await verified(spoiled))?.ok === true, spoiled.equals(original));
  });
});

test('bundles: a skip is not passed over because its keys are in another order', async (t) => {
  const { original, verified } = storedBundle(t, 'plan');
  const stray = `\n${JSON.stringify({ root: '0'.repeat(64), skip: 1 })}\n`;

  const found = await verified(Buffer.from(original.toString('latin1').replace('\n', stray), 'latin1'));

  t.regex(found.problems[0].message, /line 2, at byte \d+, is malformed/);
});

/** Gives a stored bundle's parts under a key of our own. What only its real keys could sign is skipped. */
function takenOver(original) {
  const [header, ...parts] = String(original)
    .split('\n')
    .filter((each) => /^\{"(bundle|at|skip|blob)":/.test(each))
    .map((each) => JSON.parse(each));
  const isTheirs = ({ type }) => type === 'key.rotated' || type === 'run.attested';
  const leaves = parts
    .filter(({ blob }) => !blob)
    .map((leaf) => (isTheirs(leaf) ? { skip: 1, root: hashOf('') } : leaf));
  const holder = signerFromSeed(leaves[0].data.ledger, Buffer.alloc(32, 2));
  leaves[0].data.public_key = holder.verifierKey;
  leaves.at(-1).data.evidence = false;
  leaves.filter(({ run }) => run === header.run).forEach((event, index) => (event.n = index + 1));
  const blobs = parts.filter(({ blob }) => blob && JSON.stringify(leaves).includes(blob));
  return { header, leaves, blobs, holder };
}

/** `old` is a blob whose text is now `text`. */
function signedAgain({ header, leaves, blobs, holder }, { old, text } = {}) {
  const renamed = (json) => (old ? json.replaceAll(old.blob, digestOf(text)) : json);
  const edge = new TreeEdge();
  let prev = '0'.repeat(64);
  const lines = leaves.map((leaf) => {
    const body = leaf.root ? JSON.stringify(leaf) : renamed(canonicalize({ ...leaf, prev }));
    edge.append(leaf.root ? Buffer.from(leaf.root, 'hex') : leafHash(Buffer.from(body)), leaf.skip);
    prev = hashOf(body);
    return body;
  });
  const head = signTreeHead({ size: edge.size, root: edge.root() }, holder).note;
  const blobLines = blobs.map((each) => renamed(JSON.stringify(each === old ? { ...old, text } : each)));
  return `${[JSON.stringify({ ...header, head }), ...blobLines, ...lines, '{"end":true}'].join('\n')}\n`;
}

// Whoever holds a key can sign anything, so the checks behind the signature meet odd shapes too.
for (const name of ['plan', 'campaign']) {
  test(`bundles: a ${name}'s validly signed but odd events and blobs get a verdict`, async (t) => {
    const { original, verified } = storedBundle(t, name);
    const bundle = takenOver(original);
    const event = fc.constantFrom(...bundle.leaves.filter(({ type }) => type));
    const blob = fc.constantFrom(...bundle.blobs.filter(({ text }) => /^[[{]\S/.test(text)));
    const picks = changes(ODD_VALUES.filter((value) => value !== '\ud800'));
    t.deepEqual((await verified(signedAgain(bundle))).problems, []);

    await holds(t, 20, [fc.noBias(event), blob, picks], async (one, old, some) => {
      const leaves = bundle.leaves.map((leaf) => (leaf === one ? changed(leaf, some) : leaf));
      await verified(signedAgain({ ...bundle, leaves }));
      await verified(signedAgain(bundle, { old, text: canonicalize(changed(JSON.parse(old.text), some)) }));
    });
  });
}
