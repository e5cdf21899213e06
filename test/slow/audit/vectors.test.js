// Public test vectors. It needs a folder that holds data/vectors/.
import { readdirSync, readFileSync } from 'node:fs';
import test from 'ava';
import { canonicalJson } from '../../../dist/events/canonical.js';
import { BulkHasher } from '../../../dist/platform/hashing/digest.js';
import { blake3Hex } from '../../../dist/proofs/chain.js';
import { preAuthenticationEncoding } from '../../../dist/proofs/dsse.js';
import { checkConsistency, checkInclusion, leafHash } from '../../../dist/proofs/merkle.js';
import { openNote, parseSigner } from '../../../dist/proofs/signed-note.js';
import { TiledTree } from '../../../dist/proofs/tiled-tree.js';
import { dataFile } from '../../support/data-folder.js';

const text = (name) => readFileSync(dataFile('vectors', name), 'utf8');
const json = (name) => JSON.parse(text(name));
const bytes = (base64) => Buffer.from(base64 ?? '', 'base64');

test('RFC 6962: the roots of sizes 0 to 8', (t) => {
  const { leafInputsHex, rootsBySizeHex } = json('rfc6962/tree.json');
  const tree = new TiledTree();
  const roots = [tree.root()];
  for (const leaf of leafInputsHex) {
    tree.append(leafHash(Buffer.from(leaf, 'hex')));
    roots.push(tree.root());
  }
  t.deepEqual(
    roots.map((root) => root.toString('hex')),
    rootsBySizeHex,
  );
});

test('RFC 6962: 98 inclusion cases', (t) => {
  const cases = json('rfc6962/inclusion.json');
  const accepts = ({ leafIdx: index, treeSize: size, root, leafHash: hash, proof }) =>
    checkInclusion({ index, hash: bytes(hash) }, { size, root: bytes(root) }, (proof ?? []).map(bytes));

  t.is(cases.length, 98);
  t.deepEqual(
    cases.filter((each) => accepts(each) === each.wantErr),
    [],
  );
});

test('RFC 6962: 98 consistency cases, but for the one whose roots are not 32 bytes', (t) => {
  const cases = json('rfc6962/consistency.json');
  const accepts = ({ size1, size2, root1, root2, proof }) =>
    checkConsistency(
      { older: { size: size1, root: bytes(root1) }, newer: { size: size2, root: bytes(root2) } },
      (proof ?? []).map(bytes),
    );

  const disagreeing = cases.filter((each) => accepts(each) === each.wantErr);

  t.is(cases.length, 98);
  t.deepEqual(
    disagreeing.map(({ file }) => file.split('/').at(-1)),
    ['sizes-are-equal-one-and-proof-is-empty.json'],
  );
});

test("signed notes open, fail once edited, and are signed to Go's very bytes", (t) => {
  const cases = json('note/notes.json');
  for (const { note, vkey } of cases) {
    t.true(note.startsWith(`${openNote(note, vkey)}\n— `));
    t.throws(() => openNote(`!${note}`, vkey), { message: /does not match/ });
  }
  const { skey, vkey, text: message, note } = cases.find((each) => each.skey);
  t.is(parseSigner(skey).verifierKey, vkey);
  t.is(parseSigner(skey).sign(message), note);
});

test('RFC 8785: six documents and seven numbers', (t) => {
  const names = readdirSync(dataFile('vectors/jcs/input'));
  const numbers = text('jcs/numbers.csv').trim().split('\n');
  t.deepEqual([names.length, numbers.length], [6, 7]);
  for (const name of names) t.is(canonicalJson(json(`jcs/input/${name}`)), text(`jcs/output/${name}`));
  for (const [bits, expected] of numbers.map((line) => line.trim().split(','))) {
    t.is(canonicalJson(Buffer.from(bits.padStart(16, '0'), 'hex').readDoubleBE()), expected);
  }
});

test('BLAKE3: 35 lengths, for events, bulk data and derived keys', (t) => {
  const { cases, context_string } = json('blake3/test_vectors.json');
  t.is(cases.length, 35);
  for (const { input_len, hash, derive_key } of cases) {
    const input = Buffer.from(Array.from({ length: input_len }, (_, index) => index % 251));
    t.is(blake3Hex(input), hash.slice(0, 64));
    t.is(new BulkHasher().update(input).hex(), hash.slice(0, 64));
    t.is(new BulkHasher(context_string).update(input).hex(), derive_key.slice(0, 64));
  }
});

test('DSSE: the bytes that are signed', (t) => {
  const { body, payloadType, pae } = json('dsse/hello-world.json');
  t.is(preAuthenticationEncoding(payloadType, Buffer.from(body)).toString(), pae);
});
