/** The units under systemd's own checkers, and the daemon on sockets that these tests make. No manager runs. */
import { chmodSync, mkdirSync, readdirSync, rmSync, statSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { packagePath } from '../../../dist/platform/installation.js';
import { rankEnvironment } from '../../../dist/recipes/campaign/engine/torch/processes.js';
import { GATED, given, living, run, started, stopped } from '../../support/plans.js';
import { isAlive, Sandbox, TRITIUMD, until } from '../../support/sandbox.js';

const TRIVIAL = { stages: { a: { run: 'env > seen' } } };
const AWKWARD_FOLDER = 'my "runs" 100% $HOME';
const socketOf = (box) => join(box.home, 'tritiumd.sock');

async function generated(t, ...flags) {
  const box = new Sandbox(t);
  mkdirSync(box.path(AWKWARD_FOLDER));
  const { files } = await box.json('units', '--folder', AWKWARD_FOLDER, '--output', 'units', ...flags);
  return { box, files };
}

function analyze(box, ...args) {
  return box.spawn('systemd-analyze', args, { env: { XDG_RUNTIME_DIR: box.root } }).done;
}

/** Without --recursive-errors, a misspelt key is only a warning. */
function verify(box, files) {
  const scope = files[0].includes('@') ? '--system' : '--user';
  return analyze(box, 'verify', scope, '--recursive-errors=no', ...files);
}

for (const [kind, flags] of Object.entries({ user: [], system: ['--system'] })) {
  test.serial(`systemd-analyze verify passes the ${kind} units, generated and shipped`, async (t) => {
    const { box, files } = await generated(t, ...flags);
    const shipped = readdirSync(box.path('units')).map((name) => packagePath(`deploy/${name}`));

    t.like(await verify(box, files), { status: 0, stderr: '' });
    t.like(await verify(box, shipped), { status: 0, stderr: '' });

    const service = files[0].slice(box.work.length);
    t.regex(box.read(service), /^KillMode=process$/m);
    t.notRegex(box.read(service), /^PrivateTmp/m);
    box.write(service, box.read(service).replace('KillMode', 'KilMode'));
    t.is((await verify(box, files)).status, 1, 'the check can fail');
  });
}

test.serial('systemd-analyze security scores the system unit at most 3', async (t) => {
  const { box, files } = await generated(t, '--system');

  const { status, stdout } = await analyze(box, 'security', '--offline=true', '--threshold=30', files[0]);

  const score = Number(/Overall exposure level for \S+ ([\d.]+)/.exec(stdout)[1]);
  t.log(`exposure ${score}`);
  t.is(status, 0);
  t.true(score <= 3);
});

test.serial("the unit's own command accepts its folder, and refuses another with the remedy", async (t) => {
  const { box, files } = await generated(t);
  const dump = await box.spawn('systemd-analyze', ['verify', '--user', files[0]], {
    env: { XDG_RUNTIME_DIR: box.root, SYSTEMD_LOG_LEVEL: 'debug' },
  }).done;
  // systemd prints the words that it parsed, quoted for a shell, with `$$` still to be undone.
  const command = /Command Line: (.*tritiumd\.js.*)/.exec(dump.stdout)[1].replaceAll('\\$\\$', '\\$');
  const daemon = box.spawn('sh', ['-c', `exec ${command}`]);
  await until(() => daemon.output.stderr.includes('serving'));
  box.write(`${AWKWARD_FOLDER}/plan.yaml`, TRIVIAL);
  box.write('plan.yaml', TRIVIAL);

  t.is((await box.tritium('run', `${AWKWARD_FOLDER}/plan.yaml`)).status, 0);
  const { status, stderr } = await run(box);

  t.is(status, 2);
  t.true(stderr.includes(`tritium units --folder ${box.work}`));
});

/** Node has no datagram sockets of this family. Each message is printed with its sender's pid. */
const NOTIFY_LISTENER = `
import socket, struct, sys
listener = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
listener.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
listener.bind(sys.argv[1].replace("@", "\\0"))
print("bound", flush=True)
while True:
    message, control, _, _ = listener.recvmsg(4096, 64)
    print(struct.unpack("3i", control[0][2])[0], message.decode().split("\\n")[0], flush=True)`;

for (const [kind, prefix] of Object.entries({ 'a path': '', 'an abstract name': '@' })) {
  test.serial(`on ${kind}, it reports ready, feeds the watchdog, and stops cleanly on SIGTERM`, async (t) => {
    const box = given(t, GATED);
    const NOTIFY_SOCKET = `${prefix}${box.root}/notify`;
    const { output } = box.spawn('python3', ['-c', NOTIFY_LISTENER, NOTIFY_SOCKET]);
    await until(() => output.stdout.includes('bound'));
    const { child, done } = await box.daemon({ env: { NOTIFY_SOCKET, WATCHDOG_USEC: '300000' } });
    await until(() => output.stdout.includes('READY=1'));
    t.truthy((await box.greeting()).greeting);
    await started(box);
    await until(() => output.stdout.split('WATCHDOG=1').length > 3);

    child.kill('SIGTERM');

    t.is((await done).status, 0);
    await until(() => output.stdout.includes('STOPPING=1'));
    t.deepEqual(
      [...new Set(output.stdout.trim().split('\n').slice(1))],
      ['READY=1', 'WATCHDOG=1', 'STOPPING=1'].map((message) => `${child.pid} ${message}`),
    );
    t.true(isAlive(Number(box.lines('starts')[0])), 'the stage was spared');
    t.deepEqual(
      readdirSync(box.home).filter((name) => /\.(sock|pid|new)$/.test(name)),
      [],
    );
  });
}

/** systemd-socket-activate listens, and becomes the daemon at the first connection. */
async function activated(box) {
  mkdirSync(box.home, { recursive: true });
  const passed = ['TRITIUM_HOME', 'LC_SANDBOX'].flatMap((name) => ['-E', name]);
  const command = ['-l', socketOf(box), ...passed, process.execPath, TRITIUMD];
  const activator = box.spawn('systemd-socket-activate', command);
  await until(() => activator.output.stderr.includes('Listening'));
  return activator;
}

test.serial('a connection activates the daemon, which leaves the socket to its manager', async (t) => {
  const box = given(t, TRIVIAL);
  const { child, done } = await activated(box);

  const { status } = await box.start(['run', 'plan.yaml'], { env: { NOTIFY_SOCKET: '/not/ours' } }).done;

  t.is(status, 0);
  t.is(box.read('../home/tritiumd.pid'), `${child.pid}\n`);
  t.notRegex(box.read('seen'), /^(LISTEN_|NOTIFY_SOCKET)/m);
  child.kill('SIGTERM');
  t.is((await done).status, 0);
  t.true(statSync(socketOf(box)).isSocket());
});

test.serial('an activated daemon tells its client why it will not serve', async (t) => {
  const box = given(t, TRIVIAL);
  await run(box);
  await box.killDaemon('SIGTERM');
  rmSync(join(box.home, 'ledger.db'));
  const { done } = await activated(box);

  t.is((await run(box)).status, 3);
  t.is((await done).status, 3, 'which the unit does not restart');
});

test.serial('a daemon that was there before the unit does not take its socket away', async (t) => {
  const box = given(t, TRIVIAL);
  const earlier = await box.daemon();
  rmSync(socketOf(box));
  const { child } = await activated(box);

  earlier.child.kill('SIGTERM');
  await earlier.done;

  t.is((await box.greeting()).greeting.pid, child.pid);
});

test.serial('in the journal, a line has a level and no time', async (t) => {
  const box = given(t, { stages: { a: { run: 'false' } } });
  const script = 'exec 2>journal; export JOURNAL_STREAM=$(stat -c %d:%i journal); exec "$@"';
  box.spawn('sh', ['-c', script, 'sh', process.execPath, TRITIUMD]);
  await until(() => box.lines('journal').length > 0);

  await run(box);

  t.regex(box.read('journal'), /^<6>serving .*\n(<\d>.*\n)*<4>run \w+: stage a exited with status 1/);
});

test.serial("another user is refused even where the socket's mode lets them in", async (t) => {
  const box = given(t, TRIVIAL);
  const daemon = await box.daemon();
  for (const path of [box.root, box.home]) chmodSync(path, 0o755);
  chmodSync(socketOf(box), 0o777);
  const client = `import socket, sys
peer = socket.socket(socket.AF_UNIX)
peer.connect(sys.argv[1])
print(peer.makefile().read())`;
  const asNobody = ['setpriv', '--reuid=65534', '/usr/bin/python3', '-c', client, socketOf(box)];
  const [command, ...args] = process.getuid() === 0 ? asNobody : ['sudo', '-n', ...asNobody];

  const { stdout, stderr } = await box.spawn(command, args).done;

  t.regex(stdout, /^\{"leaving":.*another user's home.*\}\s*$/, stderr);
  t.regex(daemon.output.stderr, /refused a connection from user 65534/);
});

test.serial('a service takes over from a daemon that a command started, and adopts its stage', async (t) => {
  const box = given(t, GATED);
  await started(box);

  const { child, output } = await box.daemon({ env: { NOTIFY_SOCKET: join(box.root, 'notify') } });

  t.is(child.exitCode, null, output.stderr);
  await until(() => output.stderr.includes('adopted launch 1, which kept running'));
  t.notRegex(output.stderr, /interrupted/);
  box.write('go', '');
  t.is((await stopped(box)).state, 'completed');
  t.is(box.lines('starts').length, 1);
});

test.serial('a service leaves alone a daemon that a user runs', async (t) => {
  const box = new Sandbox(t);
  const first = await box.daemon();

  const second = await box.daemon({ env: { NOTIFY_SOCKET: join(box.root, 'notify') } });

  t.is((await second.done).status, 5);
  t.is((await box.greeting()).greeting.pid, first.child.pid);
});

/** The stage saves once `may-save` exists, and notes whether its service was still there. */
const SAVER = `import os, signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: open("signals", "a").write("TERM\\n"))
open("starts", "a").write("started\\n")
while not os.path.exists("may-save"): time.sleep(0.02)
open("saved", "w").write(str(os.path.exists("/proc/" + open("service.pid").read().strip())))`;

const WITH_SERVICE = {
  budget: { grace: '5m' },
  services: {
    helper: { run: 'echo $$ > service.pid; exec python3 -m http.server --bind 127.0.0.1 {{port}}' },
  },
  stages: { train: { run: ['python3', '-c', SAVER], uses: ['helper'] } },
};

const SHUTDOWNS = {
  async 'the units'(box) {
    await box.killDaemon('SIGTERM');
    return box.spawn(process.execPath, [TRITIUMD, '--stop-stages']).child.pid;
  },
  async "a daemon's own scope"(box) {
    const { pid } = (await box.greeting()).greeting;
    for (const each of box.processes()) process.kill(each.pid, 'SIGURG');
    return pid;
  },
  async 'a scope whose daemon has left'(box) {
    await box.killDaemon('SIGTERM');
    const left = box.processes();
    for (const each of left) process.kill(each.pid, 'SIGURG');
    return left.find(({ isGuard, command }) => isGuard && command.includes('--while-locked')).pid;
  },
};

for (const [name, shutDown] of Object.entries(SHUTDOWNS)) {
  test.serial(`the stop of ${name} gives a stage one SIGTERM, keeps its service, and waits`, async (t) => {
    const box = given(t, WITH_SERVICE);
    await started(box);

    const waiting = await shutDown(box);
    await until(() => box.exists('signals'));
    t.true(isAlive(waiting));
    box.write('may-save', '');
    await until(() => !isAlive(waiting));

    t.deepEqual([box.lines('signals'), box.read('saved')], [['TERM'], 'True']);
    await until(() => living(box).length === 0);
    await box.daemon();
    t.is((await stopped(box)).state, 'completed');
    t.is(box.lines('starts').length, 2);
  });
}

test('the engine has Triton cache where the system template lets it write, unless the user chose a place', (t) => {
  const cacheOf = (environment) =>
    rankEnvironment({ HOME: '/home/ada', ...environment }, { host: 'node', link: '', threads: 1 })
      .TRITON_CACHE_DIR;

  t.is(cacheOf({}), '/home/ada/.cache/tritium/triton');
  t.is(cacheOf({ XDG_CACHE_HOME: '/scratch' }), '/scratch/tritium/triton');
  t.is(cacheOf({ TRITON_CACHE_DIR: '/mine' }), '/mine');
  t.is(cacheOf({ TRITON_HOME: '/mine' }), undefined);
});

test.serial("doctor names the headers and the compiler that Triton's first run needs", async (t) => {
  const box = new Sandbox(t);
  for (const name of ['torch', 'numpy', 'blake3', 'triton', 'pynvml']) box.write(`modules/${name}.py`, '');
  // Debian's Python, in a prefix that has its library and no headers.
  mkdirSync(box.path('prefix'));
  symlinkSync('/usr/lib', box.path('prefix/lib'));
  const env = {
    TRITIUM_ENGINE_PYTHON: '/usr/bin/python3',
    PYTHONHOME: box.path('prefix'),
    PYTHONPATH: box.path('modules'),
    PATH: box.work,
    CC: '',
  };

  const { stdout } = await box.start(['doctor', '--json'], { env }).done;

  const engine = JSON.parse(stdout).checks.find(({ name }) => name === 'engine');
  t.is(engine.state, 'note');
  t.regex(engine.detail, /install gcc.*install python3-dev/);
});
