// Installs the project as its users do. It needs git, the npm registry, PyTorch, and what .ci/install-user-tools installs.
import { execFileSync } from 'node:child_process';
import { chmodSync, cpSync, existsSync, mkdirSync, readFileSync, realpathSync, symlinkSync } from 'node:fs';
import { dirname, join } from 'node:path';
import ava from 'ava';
import { inLongForm } from '../../support/long-form.js';
import { GATED, given } from '../../support/plans.js';
import { Sandbox, until } from '../../support/sandbox.js';

const test = ava.serial;
const ROOT = join(import.meta.dirname, '../../..');
const QUIET = ['--no-audit', '--no-fund', '--prefer-offline'];
/** Builds as .ci/run does, to share its cache. Nothing prebuilt is fetched. */
const BUILDING = {
  CC: `${ROOT}/.ci/cached gcc`,
  CXX: `${ROOT}/.ci/cached g++`,
  TRITIUM_WERROR: '1',
  JOBS: 'max',
  npm_config_build_from_source: 'true',
};
/** With a space, which make and gyp are apt to split at. */
const PREFIX = 'my tools';
const EXAMPLE = `${PREFIX}/lib/node_modules/tritium/examples/tiny-campaign`;
const AS_NOBODY = ['setpriv', '--reuid=nobody', '--regid=nogroup', '--clear-groups'];
const UNPRIVILEGED = process.getuid() === 0 ? AS_NOBODY : [];

const onPath = (name) => realpathSync(execFileSync('which', [name], { encoding: 'utf8' }).trim());
const tracked = (...paths) =>
  execFileSync('git', ['ls-files', '-z', ...paths], { cwd: ROOT, encoding: 'utf8' })
    .split('\0')
    .filter(Boolean);

function copyOfCheckout(box) {
  const clone = join(box.root, 'clone');
  tracked().forEach((name) => cpSync(join(ROOT, name), join(clone, name)));
  return clone;
}

function packed(box) {
  const [{ filename }] = JSON.parse(
    npm(ROOT, 'pack', '--json', '--ignore-scripts', '--pack-destination', box.root),
  );
  return join(box.root, filename);
}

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
  const clone = copyOfCheckout(box);
  npm(clone, 'install', '--ignore-scripts', ...QUIET);
  box.write('altered', readFileSync(box.path('bundle'), 'utf8').replace('\nrest\n', '\nbest\n'));

  t.like(await audit(clone, 'verify', 'bundle', '--key', key), { status: 0 });
  t.like(await audit(clone, 'verify', 'altered', '--key', key), { status: 3 });
  t.false(['build', 'node_modules/better-sqlite3/build'].some((path) => existsSync(join(clone, path))));
});

test('the tarball installed with --ignore-scripts does too, and its other commands say what is missing', async (t) => {
  const { box, key, audit } = await bundled(t);
  box.write('auditor/package.json', {});
  npm(box.path('auditor'), 'install', '--ignore-scripts', packed(box), ...QUIET);
  const installed = box.path('auditor/node_modules/tritium');

  t.like(await audit(installed, 'audit', 'unpack', 'bundle', '--key', key, '--output', 'opened'), {
    status: 0,
  });
  t.is(box.read('opened/evidence/model'), 'half\nrest\n');
  const { status, stderr } = await audit(installed, 'status');
  t.is(status, 6);
  t.regex(stderr, /^tritium: .* was not built; install a C\+\+ compiler/);

  const old = await box.spawn('node-12', [join(installed, 'bin/tritiumd.js')]).done;
  t.is(old.status, 6);
  t.regex(old.stderr, /^tritiumd: .* is Node 12\..*too old; install Node 20\.19 or later.*\n$/);
});

function installGlobally(box, words, env) {
  const args = ['install', '--global', '--prefix', join(box.root, PREFIX), ...words, ...QUIET];
  return box.spawn('npm', args, { env: { ...BUILDING, ...env } }).done;
}

function succeeded(t, { status, stdout, stderr }) {
  t.is(status, 0, stderr);
  return stdout;
}

/** Starts the installed programs by name, with a home and a folder that the user may write. */
function userOf(box, name, { node = process.execPath, under = [], path = '/usr/bin:/bin' } = {}) {
  const cwd = join(box.root, name);
  mkdirSync(cwd);
  chmodSync(box.root, 0o755);
  chmodSync(cwd, 0o777);
  // A copy, since this Node may lie in a folder that another user cannot enter.
  (under === AS_NOBODY ? cpSync : symlinkSync)(node, join(cwd, 'node'));
  const env = {
    PATH: `${box.root}/${PREFIX}/bin:${cwd}:${path}`,
    HOME: cwd,
    TRITIUM_HOME: '',
    XDG_STATE_HOME: '',
  };
  return (...words) => {
    const [command, ...args] = [...under, ...words];
    return box.spawn(command, args, { cwd, env });
  };
}

/** With `tritiumd` in the foreground. Returns what both programs said on standard error. */
async function distils(t, box, start) {
  const example = join(box.root, EXAMPLE);
  const daemon = start('tritiumd');
  await until(() => daemon.output.stderr.includes('serving') || daemon.child.exitCode !== null);
  const request = [`${example}/teacher`, '--text', `${example}/moby-dick.txt`, '--output', 'out'];
  const small = ['--engine', 'native', '--steps', '2', '--held-out-tokens', '256', '--json'];
  const distilled = await start('tritium', 'distill', ...request, ...small).done;

  t.true(JSON.parse(succeeded(t, distilled)).evaluation.perplexity > 1);
  t.like(JSON.parse(succeeded(t, await start('tritium', 'verify', '--json').done)), { ok: true });
  daemon.child.kill();
  const served = await daemon.done;
  succeeded(t, served);
  return distilled.stderr + served.stderr;
}

async function findsPython(t, box) {
  const text = readFileSync(join(box.root, EXAMPLE, 'moby-dick.txt'), 'utf8').slice(0, 1000);
  const request = [
    join(box.root, EXAMPLE, 'teacher'),
    '--corpus',
    box.write('short.txt', text),
    '--seq-len',
    '32',
  ];
  const start = userOf(box, 'torch', { path: process.env.PATH });
  const scored = await start('tritium', 'campaign', 'score', ...request, '--engine', 'torch').done;
  t.true(JSON.parse(succeeded(t, scored)).perplexity > 1);
}

test('without a compiler, the install stops and says how to get one', async (t) => {
  const box = new Sandbox(t);

  const { status, stderr } = await installGlobally(box, [packed(box)], { CXX: 'no-such-compiler' });

  t.not(status, 0);
  t.regex(
    stderr,
    /needs a C\+\+20 compiler \(no-such-compiler was not found\).*apt install build-essential/s,
  );
  t.notRegex(stderr, /gyp ERR/);
});

test('the tarball, in a path with a space, runs a campaign for a user other than root, on the torch engine, and on Node 22 in 4 GB', async (t) => {
  const box = new Sandbox(t);
  const installed = join(box.root, PREFIX, 'lib/node_modules/tritium');
  succeeded(t, await installGlobally(box, [packed(box)]));

  const missing = tracked('python', 'schemas').filter((name) => !existsSync(join(installed, name)));
  t.deepEqual(missing, []);
  await distils(t, box, userOf(box, 'other', { under: UNPRIVILEGED }));
  await findsPython(t, box);

  const node = onPath('node-22');
  const onNewer = userOf(box, 'newer', { node, under: ['prlimit', `--as=${4 * 2 ** 30}`] });
  const { status, stderr } = await onNewer('tritium', 'status').done;
  const [, remedy, cwd] =
    /^tritium: .*built for another Node.*, v22\..*run `npm (.*)` in (.*)\n$/.exec(stderr) ?? [];
  t.is(status, 6);
  t.truthy(remedy, stderr);
  const env = {
    ...BUILDING,
    PATH: `${dirname(node)}:${process.env.PATH}`,
    npm_config_nodedir: join(node, '../..'),
    // The cache has no build for this Node, and SQLite takes a minute to optimise.
    CFLAGS: '-O0',
    CXXFLAGS: '-O0',
  };
  succeeded(t, await box.spawn('npm', remedy.split(' '), { cwd, env }).done);
  t.notRegex(await distils(t, box, onNewer), /Warning/);
});

inLongForm(test)(
  'an install from a git URL runs a campaign, and a global one is told to pack first',
  async (t) => {
    const box = new Sandbox(t);
    const clone = copyOfCheckout(box);
    const git = (...args) =>
      execFileSync('git', ['-c', 'user.name=t', '-c', 'user.email=t@localhost', ...args], { cwd: clone });
    git('init', '--quiet');
    git('add', '--all', '--force');
    git('commit', '--quiet', '--message', 'All of it');

    const url = `git+file://${clone}`;

    const refused = await installGlobally(box, [url]);
    t.not(refused.status, 0);
    t.regex(refused.stderr, /for a git URL run `npm pack URL`/);
    const pack = await box.spawn('npm', ['pack', url, '--json', ...QUIET], { env: BUILDING }).done;
    const [{ filename }] = JSON.parse(succeeded(t, pack));
    succeeded(t, await installGlobally(box, [box.path(filename)]));

    await distils(t, box, userOf(box, 'other', { under: UNPRIVILEGED }));
    await findsPython(t, box);
  },
);
