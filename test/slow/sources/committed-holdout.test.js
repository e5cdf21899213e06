// A holdout that is committed to git. It needs user namespaces, Landlock and git.
import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import test from 'ava';
import { gitObjectsHolding } from '../../../dist/environment/git-objects.js';
import { Sandbox } from '../../support/sandbox.js';

const ANSWERS = 'the held-out answers\n';

function git(folder, ...words) {
  const settings = ['user.name=Ada', 'user.email=ada@example.org', 'protocol.file.allow=always'];
  const args = [...settings.flatMap((setting) => ['-c', setting]), ...words];
  return execFileSync('git', args, { cwd: folder, encoding: 'utf8', stdio: 'pipe' });
}

function commitAll(folder) {
  for (const words of [['init'], ['add', '.'], ['commit', '-m', 'Add all']]) git(folder, ...words);
}

const show = (output) => `git rev-parse HEAD > ${output}; git show HEAD:test.txt >> ${output} || true`;
const PLAN = {
  holdout: ['test.txt'],
  stages: {
    train: {
      each: { n: [1] },
      // A command that names the holdout would be given it.
      run: 'sh show.sh; echo \'{"loss": 1}\' > dev-{{n}}.json',
      inputs: ['show.sh'],
      outputs: ['dev-{{n}}.json'],
    },
    choose: { select: { among: 'train', lowest: 'loss' }, outputs: ['choice.json'] },
    score: { run: show('scored'), inputs: ['test.txt'], outputs: ['scored'] },
  },
};

for (const [how, options, flags, folder] of [
  ['in place', {}, [], '.'],
  ['in its own folder', {}, ['--as', 'other'], 'runs/other'],
  ['under Landlock', { forbid: ['namespaces'] }, [], '.'],
]) {
  test(`${how}, a stage learns the commit from git, but gets a holdout only if it was given it`, async (t) => {
    const box = new Sandbox(t, options);
    box.write('plan.yaml', PLAN);
    box.write('test.txt', ANSWERS);
    box.write('show.sh', show('trained'));
    commitAll(box.work);
    const commit = git(box.work, 'rev-parse', 'HEAD');

    await box.json('run', 'plan.yaml', ...flags);

    t.is(box.read(`${folder}/trained`), commit);
    t.is(box.read(`${folder}/scored`), commit + ANSWERS);
  });
}

test('the objects are found wherever git keeps them, and only if they hold or have held the path', async (t) => {
  const box = new Sandbox(t);
  const [origin, objects] = [box.path('origin'), box.path('origin/.git/objects')];
  const holding = (path) => gitObjectsHolding([box.path(path)]);
  for (const name of ['test.txt', 'removed.txt']) box.write(`origin/${name}`, name);
  commitAll(origin);
  git(origin, 'rm', '--cached', 'removed.txt');
  git(origin, 'commit', '--amend', '-m', 'Keep one out');
  for (const name of ['staged.txt', 't*.txt']) box.write(`origin/${name}`, name);
  git(origin, 'add', 'staged.txt');
  git(origin, 'worktree', 'add', '../linked');
  git(box.work, 'clone', '--shared', 'origin', 'shared');
  git(box.path('shared'), 'submodule', 'add', origin, 'data');
  box.write('shared/.git/modules/data/lfs/objects/ab', '');
  git(origin, 'config', 'core.fsmonitor', `touch ${box.path('monitored')}`);

  for (const path of ['origin/test.txt', 'origin/removed.txt', 'origin/staged.txt', 'linked/test.txt'])
    t.deepEqual(await holding(path), [objects], path);
  t.deepEqual(await holding('origin/t*.txt'), []);
  t.deepEqual(await holding('shared/test.txt'), [box.path('shared/.git/objects'), objects]);
  const module = box.path('shared/.git/modules/data');
  t.deepEqual(await holding('shared/data/test.txt'), [join(module, 'objects'), join(module, 'lfs/objects')]);
  t.false(box.exists('monitored'));
});
