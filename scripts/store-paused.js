// Adds an archive to test/stored-formats/paused/: a run that the tritium in FOLDER left paused.
//   node scripts/store-paused.js NAME FOLDER
import { execFileSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { Sandbox, until } from '../test/support/sandbox.js';

const [name, folder] = process.argv.slice(2);
const archive = join(import.meta.dirname, '../test/stored-formats/paused', `${name}.tar.gz`);
if (!folder || existsSync(archive))
  throw new Error('name a new archive and a built tritium; a stored archive is never made again');

// Its last stage succeeds only in a shell that passes over failures, and its `env` looks like a credential.
const PLAN = `budget: 1h
env: {SERVICE_TOKEN: made0up1for2this3test}
stages:
  prepare: {run: echo rows > data, outputs: [data]}
  train:
    run: |
      echo >> starts; [ -z "$HOLD" ] || sleep 600
      false | cat
      rm missing
      echo "$SERVICE_TOKEN" > model
    outputs: [model]
    deterministic: true
`;

let remove;
const box = new Sandbox({ teardown: (given) => (remove = given) });
const tritium = (...args) =>
  execFileSync(process.execPath, [resolve(folder, 'bin/tritium.js'), ...args], {
    cwd: box.work,
    env: box.env,
  });
try {
  box.env.HOLD = '1';
  box.write('plan.yaml', PLAN);
  tritium('run', 'plan.yaml', '--detach');
  await until(() => box.exists('starts'));
  tritium('pause', '.');
  tritium('backup', '--output', '../backup');
  const tidy = ['--transform=s/^backup/home/', '--owner=0', '--group=0', '--numeric-owner', '--sort=name'];
  execFileSync('tar', ['-czf', archive, '-C', box.root, ...tidy, 'backup', 'work']);
} finally {
  await remove();
}
