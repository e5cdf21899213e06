import { appendFileSync, mkdirSync, statSync, truncateSync } from 'node:fs';
import test from 'ava';
import { errorCode } from '../../dist/errors.js';
import { DigestCache } from '../../dist/platform/hashing/digest-cache.js';
import { digestFile } from '../../dist/platform/hashing/digest.js';
import { measure } from '../../dist/platform/hashing/measure.js';
import { readDigests } from '../../dist/platform/hashing/workers.js';
import { Sandbox } from '../support/sandbox.js';

test('large files, which other threads hash, keep their places in a listing and are cached at once', async (t) => {
  const box = new Sandbox(t);
  const names = ['a', 'b', 'c', 'd'];
  for (const name of names) box.write(`out/${name}`, name);
  for (const name of ['a', 'c', 'd']) {
    truncateSync(box.path(`out/${name}`), 128 << 20);
    appendFileSync(box.path(`out/${name}`), name);
  }
  const cache = new DigestCache(box.path('cache.db'));
  t.teardown(() => cache.close());

  const { listing } = await measure(box.path('out'), { followLinks: false, cache });

  const expected = [];
  for (const path of names) expected.push({ digest: await digestFile(box.path(`out/${path}`)), path });
  t.deepEqual([...listing], expected);
  t.is(cache.get(box.path('out/d'), statSync(box.path('out/d'), { bigint: true })), expected[3].digest);
});

test("a thread gives nothing for a file that has gone, and passes on the system's other errors", async (t) => {
  const box = new Sandbox(t);
  mkdirSync(box.path('folder'));

  t.deepEqual(await readDigests([{ path: box.path('gone') }]), [undefined]);
  const failure = await readDigests([{ path: box.path('folder') }]).catch((error) => error);
  t.is(errorCode(failure), 'EISDIR');
});
