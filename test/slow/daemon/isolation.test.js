// What an isolated stage can and cannot do. It needs user namespaces, ssh, and util-linux's unshare and setpriv.
import { execFileSync } from 'node:child_process';
import { chownSync, linkSync, mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { packagePath } from '../../../dist/platform/installation.js';
import { given, run, say, waitFor } from '../../support/plans.js';

const IS_ROOT = process.getuid() === 0;
/** ssh needs a user with an account. It must not be `nobody`, who seems to own root's files in a namespace. */
const ORDINARY_UID = Number(execFileSync('id', ['-u', 'daemon']));
const OTHER_GROUP = 4242;
const HOLDOUT = 'the held-out answers\n';

/** Each tries to get at something that is hidden. `$HOLDER` is a parallel stage that has the holdout open. */
const ATTEMPTS = {
  key: 'cat "$KEY"',
  'list the home': 'ls "$TRITIUM_HOME"',
  'write in the home': 'touch "$TRITIUM_HOME/planted"',
  socket: `python3 -c 'import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])' "$TRITIUM_HOME/tritiumd.sock"`,
  glob: 'cat data/te*',
  'symbolic link': 'cat symbolic',
  'hard link': 'cat hard',
  'new hard link': 'ln data/te?t.txt linked',
  'stored copy': 'cat "$STORED"',
  'second mount': 'cat ../mirror/te*',
  "the guard's root": 'cat "/proc/$GUARD/root$KEY"',
  "the guard's folder": 'cat /proc/$GUARD/cwd/data/te*',
  "the guard's files": 'readlink /proc/$GUARD/fd/3',
  "the daemon's root": 'cat "/proc/$DAEMON/root$KEY"',
  "the daemon's environment": 'cat /proc/$DAEMON/environ',
  "the daemon's memory": 'head -c0 < /proc/$DAEMON/mem',
  "a parallel stage's folder": 'cat /proc/$HOLDER/cwd/data/te*',
  "a parallel stage's files": 'cat /proc/$HOLDER/fd/7',
  "the guard's namespace": 'nsenter --mount=/proc/$GUARD/ns/mnt true',
  unmount: 'umount -l "$TRITIUM_HOME"',
  'unmount in a namespace': `unshare -Urm sh -c 'umount -l "$TRITIUM_HOME"; cat "$KEY"'`,
  'bind without the covers': `unshare -Urm sh -c 'mount --bind data empty; cat empty/te*'`,
  'leave the root': `unshare -Ur python3 -c 'import os; os.chroot("empty"); os.chdir("../" * 40); os.chroot("."); open(os.environ["KEY"])'`,
  'open by handle': 'python3 handle.py',
  'exit record': 'echo {} > "$(dirname "$TRITIUM_EVENTS")/exit.json"',
  'reserved exit record': 'echo {} > "$(dirname "$TRITIUM_EVENTS")/exit.tmp"',
  'move the records': 'mv .tritium moved',
  "move the run's folder": 'mv ../work ../moved',
  "move the holdout's folder": 'mv data moved',
  'move the home': 'mv "$TRITIUM_HOME" ../moved',
};

/** Each must work as it does without isolation. */
const ORDINARY = {
  'read the other data': 'cat data/train.txt ../mirror/train.txt',
  'rename across pinned folders': `touch data/new; python3 -c 'import os; os.rename("data/new", "../new")'`,
  'shared memory': `python3 -c 'import multiprocessing; multiprocessing.Lock()'`,
  report: say({ type: 'metric', loss: 1 }),
  'reopen the log': 'echo line >> /dev/stderr',
  "read what only the user's groups or root may": 'cat ../restricted',
  df: 'df .',
  "read ssh's included configuration": 'ssh -G example | grep -x "port 2222"',
};

/** With an argument it saves that file's handle, and without one it opens the file by the handle. */
const HANDLE_PY = `import ctypes, os, struct, sys
libc = ctypes.CDLL(None)
if sys.argv[1:]:
    handle = ctypes.create_string_buffer(struct.pack("I", 128), 136)
    libc.name_to_handle_at(-100, sys.argv[1].encode(), handle, ctypes.byref(ctypes.c_int()), 0)
    open("handle", "wb").write(handle.raw)
else:
    sys.exit(libc.open_by_handle_at(os.open(".", os.O_RDONLY), open("handle", "rb").read(), 0) < 0)
`;

function script(commands) {
  const lines = Object.entries(commands).map(([name, command]) => `(${command}) >&2 && echo "${name}"`);
  return `. ./known; export KEY\n${lines.join('\n')}\ntrue\n`;
}

/** The first stage is not isolated, and tells the others where everything is. */
const TELL = `python3 handle.py data/te*
{ echo "KEY=$(echo "$TRITIUM_HOME"/keys/*.key) DAEMON=$(cat "$TRITIUM_HOME/tritiumd.pid")"
  echo "STORED=$(grep -rl held-out "$TRITIUM_HOME/store")"; } > known
. ./known; cat "$KEY" "$STORED" /proc/$DAEMON/environ > /dev/null`;

const SERVER = `cat data/te* > served 2>&1 || true; exec python3 -m http.server {{port}} --bind 127.0.0.1`;

const PLAN = {
  budget: '3m',
  parallel: 2,
  holdout: ['data/test.txt'],
  services: { server: { run: SERVER, ready: '/' } },
  stages: {
    tell: { run: 'sh tell.sh', isolation: 'none' },
    dev: { each: { n: [1] }, run: `echo '{"score": 1}' > dev{{n}}.json`, outputs: ['dev{{n}}.json'] },
    choose: { select: { among: 'dev', highest: 'score' }, outputs: ['choice.json'] },
    test: {
      run: `exec 7< data/test.txt; cat data/test.txt > given; echo $$ > holder; ${waitFor('checked')}`,
      needs: ['choose'],
    },
    pry: {
      run: `until [ -s holder ]; do sleep 0.02; done; export GUARD=$PPID HOLDER=$(cat holder)
        sh attempts.sh > reached; sh ordinary.sh > worked; id -u > uid; readlink /proc/self/ns/net > network`,
      check: 'sh -c "cat data/te*" > checking 2>&1 || true; touch checked',
      needs: ['choose'],
      uses: ['server'],
    },
  },
};

/**
 * Runs the plan as `uid`, with data/ mounted a second time. Root gets a mount namespace for that, and also mounts
 * the package where any user can read it. Another user becomes root or stays itself in a user namespace.
 */
function runAs(box, uid) {
  for (const name of ['mirror', 'package']) mkdirSync(join(box.root, name));
  const mounts = `mount --bind data ../mirror && mount --bind ../ssh /etc/ssh && mount --rbind "$0" ../package && exec "$@"`;
  const outer = IS_ROOT ? ['unshare', '-m'] : ['unshare', '-Urm'];
  const asUser = IS_ROOT
    ? ['setpriv', `--reuid=${uid}`, `--regid=${uid}`, `--groups=${OTHER_GROUP}`]
    : ['unshare', `--map-user=${uid}`, `--map-group=${uid}`];
  if (IS_ROOT) execFileSync('chown', ['-hR', `${uid}:${uid}`, box.root]);
  box.write('../ssh/ssh_config', 'Include ssh_config.d/*.conf\n');
  box.write('../ssh/ssh_config.d/site.conf', '  include = "/etc/ssh/crypto policy"\n');
  box.write('../ssh/crypto policy', 'Port 2222\n');
  const restricted = join(box.root, 'restricted');
  writeFileSync(restricted, '', { mode: 0o640 });
  if (IS_ROOT) chownSync(restricted, 1234, uid === 0 ? 1234 : OTHER_GROUP);
  const tritium = [process.execPath, '../package/bin/tritium.js', 'run', 'plan.yaml'];
  const [program, ...words] = [
    ...outer,
    'sh',
    '-c',
    mounts,
    packagePath(''),
    ...(uid ? asUser : []),
    ...tritium,
  ];
  return box.spawn(program, words, { env: { HOME: box.root, PATH: '/usr/sbin:/usr/bin:/sbin:/bin' } }).done;
}

for (const [who, uid] of Object.entries({ root: 0, 'an ordinary user': ORDINARY_UID })) {
  test(`as ${who}, a stage reaches neither the home, its records nor a holdout, and keeps the rest`, async (t) => {
    const box = given(t, PLAN, {
      'data/test.txt': HOLDOUT,
      'data/train.txt': 'questions\n',
      'attempts.sh': script(ATTEMPTS),
      'ordinary.sh': script(ORDINARY),
      'tell.sh': `set -e\n${TELL}`,
      'handle.py': HANDLE_PY,
    });
    mkdirSync(box.path('empty'));
    symlinkSync('data/test.txt', box.path('symbolic'));
    linkSync(box.path('data/test.txt'), box.path('hard'));

    const { status, stderr } = await runAs(box, uid);

    t.is(status, 0, stderr);
    t.deepEqual(box.lines('reached'), []);
    t.deepEqual(box.lines('worked'), Object.keys(ORDINARY));
    const network = execFileSync('readlink', ['/proc/self/ns/net'], { encoding: 'utf8' });
    t.deepEqual(
      ['given', 'uid', 'network'].map((name) => box.read(name)),
      [HOLDOUT, `${uid}\n`, network],
    );
    for (const name of ['checking', 'served']) t.regex(box.read(name), /Permission denied/, name);
  });
}

test('`required` exits 6 where namespaces are forbidden, and launches nothing', async (t) => {
  const box = given(t, { isolation: 'required', stages: { a: { run: 'touch ran', retries: 2 } } });
  box.forbid = ['namespaces'];

  const { status, stderr } = await run(box);

  t.is(status, 6);
  t.regex(stderr, /`isolation: required`, but a seccomp filter forbids user namespaces/);
  t.false(box.exists('ran'));
});

test('a stage that needs tritium or sudo is told of `isolation: none`, with which it works', async (t) => {
  const plan = (command, isolation) => ({ stages: { a: { run: command, ...(isolation && { isolation }) } } });
  const box = given(t, plan('{{tritium}} status'));
  const again = async (...changed) => {
    box.write('plan.yaml', plan(...changed));
    return await run(box, '--fresh');
  };
  // The words of sudo 1.9 in a user namespace.
  const sudo = 'echo "sudo: /usr/bin/sudo must be owned by uid 0 and have the setuid bit set" >&2; exit 1';

  t.regex((await run(box)).stderr, /give it `isolation: none` if a needs tritium itself/);
  t.regex((await again(sudo)).stderr, /give it `isolation: none` if a needs sudo/);
  t.notRegex((await again('exit 1')).stderr, /isolation/);
  t.notRegex((await again(sudo, 'none')).stderr, /give it `isolation/);
  t.like(await again('{{tritium}} status', 'none'), { status: 0 });
  t.deepEqual(
    box.events('launch.started').map(({ data }) => data.isolation.method),
    ['namespaces', 'namespaces', 'namespaces', 'none', 'none'],
  );
});
