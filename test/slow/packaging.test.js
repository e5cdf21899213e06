// Installs the project as its users do. It needs git and the npm registry.
import { execFileSync } from 'node:child_process';
import { cpSync, existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import ava from 'ava';
import { GATED, given } from '../support/plans.js';

const test = ava.serial;
const ROOT = join(import.meta.dirname, '../..');
const QUIET = ['--no-audit', '--no-fund', '--prefer-offline'];

async function bundled(t) {
  const box = given(t, GATED, { go: '' });
  await box.json('run', 'plan.yaml');
  const { key } = await box.json('audit', 'export', 'work', '--output', 'bundle', '--evidence');
  // Only Node is on the path, so there is no compiler, and the home does not exist.
  const env = { PATH: '', TRITIUM_HOME: box.path('nowhere') };
  const audit = (root, ...args) =>
    box.spawn(process.execPath, [join(root, 'bin/tritium.js'), ...args], { env }).done;
  return { box, key, audit };
}

function npm(cwd, ...args) {
  return execFileSync('npm', args, { cwd, encoding: 'utf8', stdio: 'pipe' });
}

test('a clone installed with --ignore-scripts verifies a bundle, and refuses an altered one', async (t) => {
  const { box, key, audit } = await bundled(t);
  const clone = join(box.root, 'clone');
  const tracked = execFileSync('git', ['ls-files', '-z'], { cwd: ROOT, encoding: 'utf8' })
    .split('\0')
    .filter(Boolean);
  tracked.forEach((name) => cpSync(join(ROOT, name), join(clone, name)));
  npm(clone, 'install', '--ignore-scripts', ...QUIET);
  box.write('altered', readFileSync(box.path('bundle'), 'utf8').replace('\nrest\n', '\nbest\n'));

  t.like(await audit(clone, 'verify', 'bundle', '--key', key), { status: 0 });
  t.like(await audit(clone, 'verify', 'altered', '--key', key), { status: 3 });
  t.false(['build', 'node_modules/better-sqlite3/build'].some((path) => existsSync(join(clone, path))));
});

test('so does the packed tarball, whose other verbs say what is missing', async (t) => {
  const { box, key, audit } = await bundled(t);
  const [{ filename }] = JSON.parse(
    npm(ROOT, 'pack', '--json', '--ignore-scripts', '--pack-destination', box.root),
  );
  box.write('auditor/package.json', {});
  npm(box.path('auditor'), 'install', '--ignore-scripts', join(box.root, filename), ...QUIET);
  const installed = box.path('auditor/node_modules/tritium');

  t.like(await audit(installed, 'audit', 'unpack', 'bundle', '--key', key, '--output', 'opened'), {
    status: 0,
  });
  t.is(box.read('opened/evidence/model'), 'half\nrest\n');
  const { status, stderr } = await audit(installed, 'status');
  t.is(status, 6);
  t.regex(stderr, /^tritium: .* was not built; install a C\+\+ compiler/);
});
