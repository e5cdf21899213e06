/** Which process gets SIGTERM at a stop, and when: real shells, uv, DataLoader workers and torchrun. */
import { chmodSync, cpSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { freePort } from '../../../dist/daemon/run/probe.js';
import { throughShell } from '../../../dist/plan/shell/shell.js';
import { guard, shell, words } from '../../support/guard.js';
import { Sandbox, until } from '../../support/sandbox.js';

const SAVED = 'signals 1, worker alive';
const UV = 'uv run --offline --no-project --no-cache';
/** Longer than a test may take, so that no test passes by the end of the grace. */
const GRACE = ['--grace-ms', 3_600_000];
const env = { GLOO_SOCKET_IFNAME: 'lo', OMP_NUM_THREADS: '1', CUDA_VISIBLE_DEVICES: '' };
const SHELLS = {
  sh: (command) => shell('--run', command),
  bash: (command) =>
    words(
      '--run',
      throughShell({ shell: 'strict' }, command, () => 'bash'),
    ),
};

function script(box, name, text) {
  chmodSync(box.write(name, `${text}\n`), 0o755);
}

function withSavers(t) {
  const box = new Sandbox(t);
  cpSync(join(import.meta.dirname, 'savers'), box.work, { recursive: true });
  script(box, 'plain.sh', '#!/bin/sh\npython3 save.py\ntouch next');
  script(box, 'tidy.sh', "#!/bin/bash\ntrap 'cp saved tidied' EXIT\npython3 save.py\ntouch next");
  script(box, 'forward.sh', "#!/bin/bash\ntrap 'kill $!; wait; exit' TERM\npython3 save.py &\nwait");
  box.write('relay.py', 'import os\nfor line in os.popen("python3 save.py"): print(line)\nopen("next", "w")');
  return box;
}

async function stopOnceUp(box, flags, { savers = 1, signal = 'SIGTERM' } = {}) {
  const launch = guard(box, [...GRACE, ...flags], { env });
  const isUp = () => box.lines('up').length >= savers || launch.child.exitCode !== null;
  await until(isUp, 'the savers', 300_000);
  launch.signal(signal);
  return { record: await launch.record(), log: launch.output.stdout + launch.output.stderr };
}

const COMMANDS = [
  'cd . && python3 save.py && touch next',
  'python3 save.py 2>&1 | tee log; touch next',
  'python3 save.py | while read -r line; do echo "$line" >> log; done',
  'python3 save.py & wait; touch next',
  `${UV} python3 save.py | tee log`,
  `${UV} ./plain.sh`,
  'timeout 1h ./tidy.sh',
  './forward.sh | tee log',
  'python3 relay.py',
];

for (const [name, running] of Object.entries(SHELLS)) {
  for (const command of COMMANDS) {
    test.serial(`under ${name}, a script saves behind: ${command}`, async (t) => {
      const box = withSavers(t);

      const { record, log } = await stopOnceUp(box, running(command));

      t.is(record.cause, 'stopped');
      t.deepEqual(box.lines('saved'), [SAVED], log);
      t.false(box.exists('next'), 'no further command was started');
      if (command.includes('log')) t.is(box.lines('log').at(-1), 'done');
      if (command.includes('tidy')) t.deepEqual(box.lines('tidied'), [SAVED]);
      t.deepEqual(box.processes(), []);
    });
  }

  test.serial(`under ${name}, a trap saves, with its commands and its pipe left alone`, async (t) => {
    const box = new Sandbox(t);
    const trap = "trap 'sleep 0.3 && echo saved; exit' TERM";
    script(
      box,
      'train.sh',
      `#!/usr/bin/env ${name}\n${trap}\nsh -c 'echo >> up; exec sleep 600'\ntouch next`,
    );

    await stopOnceUp(box, running('./train.sh | tee log'));

    t.deepEqual([box.lines('log'), box.exists('next')], [['saved'], false]);
  });

  test.serial(`under ${name}, the command's own trap runs once its trainer has saved`, async (t) => {
    const box = withSavers(t);

    await stopOnceUp(box, running("trap 'cp saved copy; exit' TERM\npython3 save.py\ntouch next"));

    t.deepEqual([box.lines('copy'), box.exists('next')], [[SAVED], false]);
  });
}

test.serial('a server in the background is signalled only once the trainer has saved', async (t) => {
  const box = withSavers(t);
  script(box, 'server.sh', "#!/bin/sh\ntrap 'cp saved seen; exit' TERM\necho >> up\nsleep 600");

  await stopOnceUp(box, shell('--run', './server.sh & python3 save.py'), { savers: 2 });

  t.deepEqual(box.lines('seen'), [SAVED]);
});

test.serial('the helpers of a process that will not exit get SIGTERM before the grace ends', async (t) => {
  const box = new Sandbox(t);
  script(box, 'helper.sh', "#!/bin/sh\ntrap 'echo >> heard; exit' TERM\necho >> up\nsleep 600");
  box.write(
    'deaf.py',
    'import os, signal\nsignal.signal(15, print)\nos.system("./helper.sh")\nsignal.pause()',
  );

  const { record } = await stopOnceUp(box, [...words('--run', ['python3', 'deaf.py']), '--grace-ms', 8000]);

  t.like(record, { cause: 'stopped', signal: 9 });
  t.is(box.lines('heard').length, 1);
});

for (const method of ['fork', 'spawn', 'forkserver']) {
  test.serial(`a script saves with DataLoader workers started by ${method}`, async (t) => {
    const box = withSavers(t);

    const { log } = await stopOnceUp(box, shell('--run', `cd . && python3 loader.py ${method} | tee log`));

    t.deepEqual(box.lines('saved'), ['rank 0, signals 1'], log);
  });
}

test.serial('each rank of torchrun gets one SIGTERM, and keeps its workers', async (t) => {
  const box = withSavers(t);
  const torchrun = `torchrun --nproc-per-node 2 --master-addr 127.0.0.1 --master-port ${await freePort()}`;

  const { log } = await stopOnceUp(box, shell('--run', `${UV} ${torchrun} loader.py fork | tee log`), {
    savers: 2,
  });

  t.deepEqual(box.lines('saved').sort(), ['rank 0, signals 1', 'rank 1, signals 1'], log);
});

test.serial('SIGUSR1 reaches the script, whose exit 0 is then no success', async (t) => {
  const box = withSavers(t);
  const flags = [...shell('--run', 'python3 save.py | tee log'), ...shell('--check', 'touch checked')];

  const { record } = await stopOnceUp(box, flags, { signal: 'SIGUSR1' });

  t.like(record, { cause: 'stopped', code: 0 });
  t.deepEqual([box.lines('saved'), box.exists('checked')], [[SAVED], false]);
});

test.serial('SIGUSR2, which nothing handles, harms neither the guard nor the command', async (t) => {
  const box = new Sandbox(t);
  const flags = shell('--run', 'kill -USR2 $PPID; sleep 0.5');

  t.like(await guard(box, flags).record(), { cause: 'exit', code: 0 });
});

test.serial(
  'a process that has blocked every signal, as around a fork, is not taken for a handler',
  async (t) => {
    const blocking = `import os, signal, time
signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
os.kill(os.getppid(), signal.SIGUSR2); time.sleep(1)
signal.pthread_sigmask(signal.SIG_SETMASK, [])`;
    const flags = shell('--run', `exec python3 -c '${blocking}'`);

    t.like(await guard(new Sandbox(t), flags).record(), { cause: 'exit', code: 0 });
  },
);
