import { chmodSync, readdirSync, readFileSync, statSync, symlinkSync, truncateSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { hash } from 'blake3';
import { given, run } from '../support/plans.js';

const TOKEN = `hf_${'aB3dE5gH7jK9mN1pQ2sT4vW6yZ8cF0iLxo'}`;

function manifestOf(box) {
  const { manifest } = box.events('sources.stored').at(-1).data;
  return JSON.parse(box.reading((reader) => reader.blob(manifest)));
}

function storedTexts(box) {
  const folder = join(box.home, 'store');
  return Object.fromEntries(
    readdirSync(folder).map((name) => [name, readFileSync(join(folder, name), 'utf8')]),
  );
}

test('each content is stored once and privately, and secrets and large files are only hashed', async (t) => {
  const plan = { inputs: ['src', 'data'], secrets: ['PASS'], stages: { a: { run: 'true' } } };
  const box = given(t, plan, {
    'src/a.py': 'same',
    'src/b/c.py': 'same',
    'src/run.sh': 'script',
    'src/.env': 'A=1',
    'src/copy-of-env': 'A=1',
    'src/login.py': `login("${TOKEN}")`,
    'src/settings.py': 'PASS = "correct horse"',
    '../id_rsa': 'private',
    'data/shards/0': '',
  });
  box.env.PASS = 'correct horse';
  chmodSync(box.path('src/run.sh'), 0o750);
  symlinkSync('../../id_rsa', box.path('src/linked'));
  truncateSync(box.path('data/shards/0'), (16 << 20) + 1);
  t.like(await run(box), { status: 0 });
  box.write('src/a.py', 'edited');
  t.like(await run(box, '--fresh'), { status: 0 });

  const texts = ['same', 'script', 'edited'];
  t.deepEqual(
    storedTexts(box),
    Object.fromEntries(texts.map((text) => [`blake3-${hash(text).toString('hex')}`, text])),
  );
  t.is(statSync(join(box.home, 'store')).mode & 0o777, 0o700);
  const { files, uncopied } = manifestOf(box);
  t.like(files.at(-1), { path: 'src/run.sh', mode: 0o750, bytes: 6 });
  t.deepEqual(
    uncopied.map(({ path, reason }) => `${reason} ${path}`),
    [
      ...['.env', 'copy-of-env', 'linked', 'login.py', 'settings.py'].map((name) => `secret src/${name}`),
      'size data',
    ],
  );
});

test('of an input over the limit, only the code is stored, and a change to the rest stops even --frozen', async (t) => {
  const stages = { a: { run: 'test -e go' } };
  const box = given(t, { inputs: ['src'], stages }, { 'src/train.py': 'code', 'src/conf/a.yaml': 'conf' });
  for (let shard = 0; shard < 17; shard++) truncateSync(box.write(`src/shards/${shard}`, ''), 16 << 20);
  t.is((await run(box)).status, 1);
  t.deepEqual(Object.values(storedTexts(box)).sort(), ['code', 'conf']);
  t.deepEqual(manifestOf(box).uncopied, [{ path: 'src/shards', reason: 'size' }]);

  box.write('src/shards/3', 'other');
  const { status, stderr } = await run(box, '--frozen');
  t.is(status, 3);
  t.regex(stderr, /src\/shards\/3 was altered .*too large to have a stored copy/);
});
