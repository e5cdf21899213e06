import * as fs from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import test from 'ava';
import { walk } from '../../dist/platform/files/walk.js';
import { KnownTree } from '../../dist/platform/hashing/known-tree.js';
import { os } from '../../dist/platform/os.js';
import { flipByte } from '../support/plans.js';

const oddName = (root) => Buffer.concat([Buffer.from(`${root}/a/caf`), Buffer.of(0xe9)]);

/** A remembered folder in which `*.tmp` is ignored, and so is `lock` while it is empty. */
async function remembered(t) {
  const top = fs.mkdtempSync(join(tmpdir(), 'tritium-tree-'));
  t.teardown(() => fs.rmSync(top, { recursive: true }));
  const root = join(top, 'root');
  fs.mkdirSync(join(root, 'a'), { recursive: true });
  for (const file of [`${root}/a/file`, `${top}/target`, oddName(root)]) fs.writeFileSync(file, 'text');
  fs.writeFileSync(join(root, 'lock'), '');
  fs.symlinkSync('../target', join(root, 'link'));
  fs.symlinkSync('../absent', join(root, 'dangling'));
  await sleep(60);
  const ignores = (path) => path.endsWith('.tmp') || (path === 'lock' && !fs.statSync(join(root, path)).size);
  const [options, ignored] = [{ followLinks: true, ignores }, []];
  const tree = new KnownTree(root, options, Date.now());
  for (const entry of walk(root, { ...options, onSkip: (path) => ignored.push(path) })) tree.add(entry);
  return { root, tree: tree.finish(ignored) };
}

test('a tree stands while only ignored entries come and go', async (t) => {
  const { root, tree } = await remembered(t);
  t.deepEqual(await tree.revalidate(), []);
  fs.writeFileSync(join(root, 'a/new.tmp'), '');
  t.like(await tree.revalidate(), [{ path: 'a', hasIgnored: true }]);
});

const CHANGES = {
  'a write that keeps the size and times': (root) => flipByte(join(root, 'a/file')),
  'a write to a name that is not UTF-8': (root) => fs.appendFileSync(oddName(root), 'more'),
  "a write to a link's target": (root) => flipByte(join(root, '../target')),
  "a dangling link's new target": (root) => fs.writeFileSync(join(root, '../absent'), ''),
  'a new file': (root) => fs.writeFileSync(join(root, 'a/new'), ''),
  'a removed file': (root) => fs.rmSync(join(root, 'a/file')),
  'a removed folder': (root) => fs.rmSync(join(root, 'a'), { recursive: true }),
  'an ignored file that now counts': (root) => fs.writeFileSync(join(root, 'lock'), 'data'),
};

for (const [name, change] of Object.entries(CHANGES)) {
  test(`a tree must be walked again after ${name}`, async (t) => {
    const { root, tree } = await remembered(t);
    change(root);
    t.is(await tree.revalidate(), undefined);
  });
}

test('the addon refuses stamps that do not fit the paths', (t) => {
  for (const stamps of [new BigInt64Array(7), new Uint8Array(8)])
    t.throws(() => os().changedStamps(Buffer.from('/\0'), stamps), { instanceOf: RangeError });
});
