// `verify`, bundles, replay and backups judge a run by its stored copies, whatever has become of the working tree.
import {
  chmodSync,
  readFileSync,
  renameSync,
  rmSync,
  symlinkSync,
  truncateSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { Forger, hashOf, removeFolderAnchors } from '../../audit/forgery.js';
import { first, refused } from '../../audit/history.js';
import { flipByte, given, run } from '../../support/plans.js';

const PLAN = {
  inputs: ['src'],
  stages: { make: { run: 'src/make.sh > model', outputs: ['model'], deterministic: true } },
};
const FILES = {
  'src/make.sh': '#!/bin/sh\ncat src/words\n',
  'src/words': 'first',
  'src/.env': 'PASSWORD=dotenv-secret',
};

function project(t, files = {}) {
  const box = given(t, PLAN, { ...FILES, ...files });
  chmodSync(box.path('src/make.sh'), 0o755);
  return box;
}

const copyOf = (box, text) => join(box.home, 'store', `blake3-${hashOf(text)}`);
const verdict = async (box, ...flags) => JSON.parse((await box.tritium('verify', '--json', ...flags)).stdout);

test('a working tree that has moved on is no problem, but a damaged copy is, even from before an amendment', async (t) => {
  const box = project(t);
  await box.json('run', 'plan.yaml');
  box.write('src/words', 'second');
  await box.json('amend', 'work', '--reason', 'other words');
  await box.json('run', 'plan.yaml');
  box.write('src/words', 'third');
  box.write('src/added', '');
  box.write('src/.env', 'PASSWORD=renewed');
  rmSync(box.path('src/make.sh'));

  const { status, stdout } = await box.tritium('verify');

  t.is(status, 0, stdout);
  t.regex(
    stdout,
    /3 stored copies checked\n {2}the working tree has moved on: src\/make.sh, src\/words, src\/added\n/,
  );
  t.regex(stdout, /secret files that have changed .* were not checked: src\/\.env\./);

  // A link to its own folder cannot be frozen, and must not stop the check either.
  symlinkSync('.', box.path('src/loop'));
  await box.json('backup', '--output', '../backup');
  await box.killDaemon('SIGTERM');
  chmodSync(copyOf(box, 'first'), 0o600);
  flipByte(copyOf(box, 'first'));
  rmSync(copyOf(box, 'second'));
  refused(t, await box.tritium('verify'), /stored copy of the input src\/words.* restore it from a backup/);
  t.like((await verdict(box)).problems, {
    length: 2,
    0: { kind: 'altered', path: copyOf(box, 'first') },
    1: { kind: 'missing', path: copyOf(box, 'second') },
  });
  const exported = await box.tritium('audit', 'export', 'work', '--evidence', '--output', 'bundle');
  refused(t, exported, /the stored copy of src\/words, .* is missing or was altered/);

  await box.killDaemon('SIGTERM');
  rmSync(box.home, { recursive: true });
  renameSync(join(box.root, 'backup'), box.home);
  rmSync(box.path('.tritium'), { recursive: true });
  renameSync(box.work, join(box.root, 'moved'));
  const restored = await box.start(['verify', '--json'], { cwd: box.root }).done;
  t.like(JSON.parse(restored.stdout), {
    ok: true,
    runs: [{ evidence: 'not checked', sources: { copies: 3 } }],
  });
});

test('data too large to copy must still match, and the message says that no copy is kept', async (t) => {
  const box = project(t, { 'src/data': '' });
  truncateSync(box.path('src/data'), 17 << 20);
  await box.json('run', 'plan.yaml');
  const manifest = box.reading((reader) => reader.blob(box.events('sources.stored')[0].data.manifest));
  const isCloned = JSON.parse(manifest).files.some(({ path }) => path === 'src/data');

  box.write('src/data', 'other data');

  const { status, stdout } = await box.tritium('verify');
  t.is(status, isCloned ? 0 : 3);
  t.regex(stdout, isCloned ? /moved on: src\/data/ : /src\/data was altered .*; no copy of it is kept/);
});

for (const [where, flags, reference] of [
  ['in place', [], 'work'],
  ['in its own folder', ['--as', 'one'], 'one'],
]) {
  test(`a run ${where} is exported and replayed after its sources are deleted`, async (t) => {
    const box = project(t, { '../private/notes': 'outside-secret', '../scratch/.keep': '' });
    symlinkSync('../../private', box.path('src/linked'));
    await box.json('run', 'plan.yaml', ...flags);
    rmSync(box.path('src'), { recursive: true });
    if (flags.length > 0) rmSync(box.path('runs/one/src/words'));

    const exporting = ['audit', 'export', reference, '--evidence', '--output'];
    const { withheld } = await box.json(...exporting, '../bundle');

    t.deepEqual(
      withheld.map(({ path, reason }) => `${path} ${reason}`),
      ['src/.env secret', 'src/linked/notes outside'],
    );
    t.false(box.read('../bundle').includes('-secret'));
    t.like(await box.json('audit', 'unpack', '../bundle', '--output', '../opened'), { runs: [{ files: 3 }] });
    t.is(box.read('../opened/evidence/src/words'), 'first');
    await box.json(...exporting, '../more', '--include', 'src/linked');
    t.true(box.read('../more').includes('outside-secret'));
    t.like(await box.json('audit', 'replay', reference, '--scratch', '../scratch'), {
      replays: [{ verdict: 'reproduced' }],
    });
    t.true((await box.json('verify', '--run', reference)).runs[0].sources.moved_on.includes('src/words'));
  });
}

test('a signed manifest that disagrees with the frozen inputs is illegal', async (t) => {
  const box = project(t);
  t.like(await run(box), { status: 0 });
  await box.killDaemon('SIGTERM');
  removeFolderAnchors(box.work);
  const forger = new Forger(box.home);
  const { manifest } = first(forger.events(), 'sources.stored').data;
  const honest = readFileSync(join(box.home, 'blobs', manifest.replace(':', '-')), 'utf8');
  const forge = (text) =>
    forger.resign((events) => (first(events, 'sources.stored').data.manifest = forger.putBlob(text)));

  writeFileSync(copyOf(box, 'other'), 'other');
  forge(honest.replace(hashOf('first'), hashOf('other')));
  refused(t, await box.tritium('verify'), /its manifest has a src\/words that was not frozen/);

  forge(JSON.stringify({ ...JSON.parse(honest), uncopied: [] }));
  refused(t, await box.tritium('verify'), /its manifest leaves out the frozen input src\/\.env/);
});
