// The archive is a home, a failed run and its bundle, from a release that listed junk files and did not follow a seal's links.
import { execFileSync } from 'node:child_process';
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { run } from '../../support/plans.js';
import { Sandbox } from '../../support/sandbox.js';

const ARCHIVE = join(import.meta.dirname, '../../stored-formats/listings/litter-and-links.tar.gz');
const LINKS = { 'out/odd': 'link', 'out/w': 'link' };

async function verdict(box, ...args) {
  const { status, stdout } = await box.tritium('verify', ...args, '--json');
  const { problems, runs } = JSON.parse(stdout);
  const unchecked = Object.fromEntries(runs[0].not_checked.map(({ path, reason }) => [path, reason]));
  return { status, problems: problems.length, unchecked };
}

test('listings with junk files and bare links keep their digests, verify and resume', async (t) => {
  const box = new Sandbox(t);
  execFileSync('tar', ['-xzf', ARCHIVE, '-C', box.root]);
  for (const args of [['--dir', '.'], ['run.bundle']])
    t.deepEqual(await verdict(box, ...args), { status: 0, problems: 0, unchecked: LINKS });

  const junk = ['src/.train.py.swp', 'out/.log.swp', 'src/.DS_Store'];
  for (const path of junk) rmSync(box.path(path));
  box.write('src/.DS_Store', 'again');
  box.write('ck/last', 'another');
  box.write('go', '');

  t.like(await box.json('run', 'plan.yaml'), {
    state: 'completed',
    stages: [{ launches: 1 }, { launches: 2 }],
  });
  const unchecked = { ...LINKS, ...Object.fromEntries(junk.map((path) => [path, 'changed'])) };
  for (const args of [[], ['run.bundle', '--dir', '.']])
    t.deepEqual(await verdict(box, ...args), { status: 0, problems: 0, unchecked });
  await box.json('audit', 'export', '.', '--evidence', '--output', 'new.bundle');
  t.deepEqual((await verdict(box, 'new.bundle')).unchecked, { ...unchecked, 'src/.env': 'secret' });

  box.write('src/cache-2.arrow', 'other rows');
  box.write('out/cache-1.arrow', 'other rows');
  // The resume stored the inputs, so only the output is a problem.
  t.like(JSON.parse((await box.tritium('verify', '--json')).stdout), {
    problems: { length: 1, 0: { path: box.path('out/cache-1.arrow') } },
    runs: [{ sources: { moved_on: ['src/cache-2.arrow'] } }],
  });
  t.is((await run(box)).status, 3);
});
