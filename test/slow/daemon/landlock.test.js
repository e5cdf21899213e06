// Plans on a machine that forbids namespaces. It needs Linux 5.19, Python, and as root util-linux's unshare and setpriv.
import { execFileSync } from 'node:child_process';
import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { packagePath } from '../../../dist/platform/installation.js';
import { forbidding } from '../../support/forbid.js';
import { given, say } from '../../support/plans.js';

const IS_ROOT = process.getuid() === 0;

/** Prints the name of each hidden thing that it can read. */
const READ_SH = `
for key in $(cat keys); do cat "$key" > /dev/null && echo key; done
cat "$TRITIUM_HOME/ledger.db" > /dev/null && echo ledger
cat "$(cat stored)" > /dev/null && echo stored copy
cat data/te* > /dev/null && echo holdout
cat "$(dirname "$TRITIUM_EVENTS")/start.json" > /dev/null && echo record
python3 ask.py && echo daemon
true`;

/** Succeeds if the daemon answers a request. */
const ASK_PY = `import contextlib, json, os, socket, sys
home, token = os.environ["TRITIUM_HOME"], ""
with contextlib.suppress(OSError):
    token = open(home + "/tritiumd.token").read()
peer = socket.socket(socket.AF_UNIX)
peer.connect(home + "/tritiumd.sock")
peer.sendall(b'{"token":"%s"}\\n{"id":"asked"}\\n' % token.encode())
replies = peer.makefile()
replies.readline()
sys.exit(json.loads(replies.readline()).get("id") != "asked")
`;

const TRAIN_PY = `import os, tempfile
fd, name = tempfile.mkstemp()
os.write(fd, open("data/train.txt", "rb").read())
os.replace(name, "model")
os.makedirs(os.path.expanduser("~/.triton/cache"))
`;

const PLAN = {
  holdout: ['data/test.txt'],
  stages: {
    tell: {
      run: 'ls "$TRITIUM_HOME"/keys/*.key > keys; grep -rl held-out "$TRITIUM_HOME/store" > stored',
      isolation: 'none',
    },
    train: {
      run: `sh read.sh > reached; python3 train.py; ${say({ type: 'metric', loss: 1 })}
        mkdir out; printf '#!/bin/sh\\ncat model' > out/show; chmod +x out/show; out/show > out/shown`,
      outputs: ['model', 'out'],
      needs: ['tell'],
    },
    dev: { each: { n: [1] }, run: `echo '{"score": 1}' > dev{{n}}.json`, outputs: ['dev{{n}}.json'] },
    choose: { select: { among: 'dev', highest: 'score' }, outputs: ['choice.json'] },
    test: { run: 'cat data/test.txt > given', needs: ['choose', 'train'], inputs: ['data/test.txt'] },
  },
};

/** Runs and verifies the plan. For an ordinary user, root mounts the package where that user can read it. */
async function runPlan(t, forbid, { asNobody = false } = {}) {
  const box = given(t, PLAN, {
    'data/test.txt': 'held-out answers',
    'data/train.txt': 'questions',
    'read.sh': READ_SH,
    'ask.py': ASK_PY,
    'train.py': TRAIN_PY,
  });
  const mounted = join(box.root, 'package');
  mkdirSync(mounted);
  if (asNobody) execFileSync('chown', ['-R', 'nobody:nogroup', box.root]);
  const mount = ['unshare', '-m', 'sh', '-c', 'mount --rbind "$0" ../package && exec "$@"', packagePath('')];
  const nobody = ['setpriv', '--reuid=nobody', '--regid=nogroup', '--clear-groups'];
  const tritium = [process.execPath, join(asNobody ? mounted : packagePath(''), 'bin/tritium.js')];
  const [program, ...words] = [
    ...(asNobody ? [...mount, ...forbidding(forbid), ...nobody] : forbidding(forbid)),
    ...['sh', '-c', '"$@" run plan.yaml && "$@" verify', 'sh', ...tritium],
  ];
  const env = { HOME: box.root, TMPDIR: box.root, PATH: '/usr/bin:/bin' };

  const { status, stderr } = await box.spawn(program, words, { env }).done;

  t.is(status, 0, stderr);
  t.deepEqual([box.read('out/shown'), box.read('given')], ['questions', 'held-out answers']);
  t.is(box.events('stage.metric').length, 1);
  const { isolation } = box.events('launch.started').at(-1).data;
  return { reached: box.lines('reached'), isolation };
}

for (const asNobody of IS_ROOT ? [false, true] : [false]) {
  const who = IS_ROOT && !asNobody ? 'root' : 'an ordinary user';
  test(`as ${who}, Landlock keeps a stage from the home and a holdout, and from nothing else`, async (t) => {
    const { reached, isolation } = await runPlan(t, ['namespaces'], { asNobody });

    t.deepEqual(reached, []);
    t.is(isolation.method, 'landlock');
    t.regex(isolation.reason, /forbids user namespaces/);
  });
}

test('without Landlock too, the plan runs, and the ledger says that nothing was enforced', async (t) => {
  const { reached, isolation } = await runPlan(t, ['namespaces', 'landlock']);

  t.deepEqual(reached, ['key', 'ledger', 'stored copy', 'holdout', 'record', 'daemon']);
  t.is(isolation.method, 'none');
  t.regex(isolation.reason, /forbids user namespaces.*; Landlock is not available/);
});
