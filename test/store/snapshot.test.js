import test from 'ava';
import { measure } from '../../dist/platform/hashing/measure.js';
import { ContentStore } from '../../dist/store/content-store.js';
import { INPUT_LIMITS } from '../../dist/store/manifest.js';
import { storeInputs } from '../../dist/store/snapshot.js';
import { Sandbox } from '../support/sandbox.js';

test('of an input over the limits, a folder of data is named once, and data beside a copy by itself', async (t) => {
  const box = new Sandbox(t);
  const files = [
    'a.jpg',
    'b.jpg',
    'load.py',
    'x/1.jpg',
    'x/2.jpg',
    'x/y/3.jpg',
    'z/4.jpg',
    'z/5.jpg',
    'z/6.jpg',
  ];
  for (const name of files) box.write(`data/${name}`, name);
  INPUT_LIMITS.files = 2;
  const inputs = [];
  for (const path of ['data', 'data/z/5.jpg'])
    inputs.push({ path, measured: await measure(box.path(path), { followLinks: true }) });

  const manifest = await storeInputs(new ContentStore(box.path('store')), inputs, {
    folder: box.work,
    secrets: [],
  });

  const paths = (entries) => entries.map(({ path }) => path);
  t.deepEqual(paths(manifest.files), ['data/load.py', 'data/z/5.jpg']);
  t.deepEqual(paths(manifest.folders), ['data', 'data/z']);
  t.deepEqual(paths(manifest.uncopied), [
    'data/a.jpg',
    'data/b.jpg',
    'data/x',
    'data/z/4.jpg',
    'data/z/6.jpg',
  ]);
});
