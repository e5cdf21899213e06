import { execFileSync } from 'node:child_process';
import { renameSync, writeFileSync } from 'node:fs';
import { Sandbox } from '../../support/sandbox.js';
import { waitFor } from '../../support/plans.js';

export const SOURCES = {
  'src/train.sh': 'cat src/lib/rate data/train.txt\n',
  'src/score.sh': 'echo scored; cat src/lib/rate\n',
  'src/lib/rate': 'rate 1\n',
  'data/train.txt': 'rows\n',
};
export const MODEL = 'rate 1\nrows\n';
export const SCORE = 'scored\nrate 1\n';

/** The README's plan. Training reads its sources only once `go` exists, and notes its start outside the project. */
export function project(t, { forbid, plan = {}, files = {} } = {}) {
  const box = new Sandbox(t, { forbid });
  const train = `echo $$ >> ../starts; ${waitFor('../go')}; sh src/train.sh > work/model`.replaceAll(
    '..',
    box.root,
  );
  box.write('plan.yaml', {
    inputs: ['src/', 'data/train.txt'],
    stages: {
      train: { run: train, inputs: ['src/train.sh'], keep: ['work/checkpoints'], outputs: ['work/model'] },
      score: { run: 'sh src/score.sh > work/score', outputs: ['work/score'] },
    },
    ...plan,
  });
  for (const [name, contents] of Object.entries({ ...SOURCES, ...files })) box.write(name, contents);
  return box;
}

export function saveByRename(box, name, text) {
  writeFileSync(box.path(`${name}.new`), text);
  renameSync(box.path(`${name}.new`), box.path(name));
}

export function git(box, ...args) {
  const identity = ['-c', 'user.name=Test', '-c', 'user.email=test@example.com'];
  return execFileSync('git', [...identity, ...args], { cwd: box.work, encoding: 'utf8', stdio: 'pipe' });
}
