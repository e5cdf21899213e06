import { rmSync, symlinkSync } from 'node:fs';
import test from 'ava';
import { verifyBundle } from '../../../dist/index.js';
import { given } from '../../support/plans.js';

test('a link in a sealed folder is checked from a bundle, and unpacking lists it without making it', async (t) => {
  const stages = {
    save: {
      run: 'mkdir out; cat ../in > out/best; echo 2 > out/last; ln -s best out/latest',
      outputs: ['out'],
    },
  };
  const box = given(t, '', { 'run/plan.yaml': { inputs: ['../in'], stages }, in: '1' });
  await box.json('run', 'run/plan.yaml');
  await box.json('audit', 'export', 'run', '--output', 'bundle', '--evidence');
  const problems = async (dir) => (await verifyBundle(box.path('bundle'), { dir: box.path(dir) })).problems;
  t.deepEqual(await problems('.'), []);

  await box.json('audit', 'unpack', 'bundle', '--output', 'opened');
  rmSync(box.path('run/out/latest'));
  symlinkSync('last', box.path('run/out/latest'));

  t.like(await problems('.'), { length: 1, 0: { kind: 'altered', path: 'out/latest' } });
  t.like(await problems('opened/evidence'), { length: 1, 0: { kind: 'missing', path: 'out/latest' } });
  t.deepEqual(JSON.parse(box.read('opened/links.json')), [{ path: 'out/latest', link: 'best' }]);
});
