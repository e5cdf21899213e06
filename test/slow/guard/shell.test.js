// The `shell` key, through the real daemon. It needs Python, and util-linux's unshare with user namespaces.
import { execFileSync } from 'node:child_process';
import { chmodSync } from 'node:fs';
import test from 'ava';
import { pausedEarlier } from '../../support/earlier-release.js';
import { given, run, stageStates } from '../../support/plans.js';
import { TRITIUM, until } from '../../support/sandbox.js';

const HALF = `sh -c 'echo half > model; exit 3' | tee log`;

test('a failed part of a pipe fails the stage and is named, unless the plan has another shell', async (t) => {
  const stages = { train: { run: HALF, outputs: ['model'] } };
  const box = given(t, { stages });

  const { status, stderr } = await run(box);

  t.is(status, 1);
  t.true(stderr.includes(`line 1 failed with status 3 | 0: ${HALF}`), stderr);
  t.deepEqual(stageStates(box), { train: 'failed' });

  box.write('plan.yaml', { shell: ['sh', '-c'], stages });
  t.like(await box.json('run', 'plan.yaml', '--fresh'), { state: 'completed' });
});

test('a check and a service fail on a failed line', async (t) => {
  const box = given(t, { stages: { train: { run: 'true', check: 'false\ntrue' } } });
  const serve = `node -e 'require("net").createServer().listen({{port}}, "127.0.0.1")'`;
  box.write('served/plan.yaml', {
    services: { gym: { run: `false\n${serve}` } },
    stages: { train: { run: 'true', uses: ['gym'] } },
  });

  t.regex((await run(box)).stderr, /the check of stage train exited with status 1/);
  t.regex(
    (await box.tritium('run', 'served/plan.yaml')).stderr,
    /gym exited with status 1 before it was ready/,
  );
});

test("a Slurm job's script fails on a failed part of a pipe", async (t) => {
  const box = given(t, { slurm: { cpus: 1 }, stages: { train: { run: HALF, outputs: ['model'] } } });
  const sbatch = 'for script; do :; done; SLURM_JOB_ID=1 sh "$script" > /dev/null 2>&1; echo 1';
  for (const [name, text] of Object.entries({ sbatch, squeue: '', scancel: '', sacct: 'exit 1' }))
    chmodSync(box.write(`bin/${name}`, `#!/bin/sh\n${text}\n`), 0o755);
  box.env.PATH = `${box.path('bin')}:${box.env.PATH}`;

  t.regex((await run(box)).stderr, /stage train exited with status 3/);
});

test('a change of shell resets the stages that have text commands, and no others', async (t) => {
  const stages = { listed: { run: ['true'] }, text: { run: 'true', needs: [] } };
  const box = given(t, { stages });
  await box.json('run', 'plan.yaml');
  box.write('plan.yaml', { shell: ['sh', '-c'], stages });

  t.like(await run(box), { status: 3 });
  t.like(await box.json('amend', '.', '--reason', 'sh'), { changes: ['`shell` changed'], reset: ['text'] });
});

test('a replay runs in the shell that the run had', async (t) => {
  const train = { run: 'echo $0 > model', outputs: ['model'], deterministic: true };
  const box = given(t, { stages: { train } });
  await box.json('run', 'plan.yaml');

  t.is(box.read('model'), 'bash\n');
  t.like(await box.json('audit', 'replay', '.'), { ok: true });
});

test('with no bash a plan is refused with the remedy, before a run is made', async (t) => {
  const box = given(t, { stages: { train: { run: 'true' } } });
  const hide = 'mount -t tmpfs none /bin/ && PATH=/nowhere exec "$@"';
  const node = box.path('node');
  execFileSync('cp', [process.execPath, node]);

  const { status, stderr } = await box.spawn('unshare', [
    ...['-rm', 'sh', '-c', hide, 'sh'],
    ...[node, TRITIUM, 'run', 'plan.yaml'],
  ]).done;

  t.is(status, 2, stderr);
  t.regex(stderr, /bash.*install it, or .*`shell: \[sh, -ec\]`/);
  t.deepEqual(box.events('run.created'), []);
});

test("Python's output reaches the logs of a stage and a service that are stopped", async (t) => {
  const script = `import socket, sys, time
listening = socket.create_server(("127.0.0.1", int(sys.argv[2])))
print("hello from", sys.argv[1])
open(sys.argv[1], "w").close()
time.sleep(600)`;
  const plan = {
    services: { gym: { run: 'python3 speak.py gym {{port}}' } },
    stages: { train: { run: 'python3 speak.py train 0', uses: ['gym'] } },
  };
  const box = given(t, plan, { 'speak.py': script });
  const { id } = await box.json('run', 'plan.yaml', '--detach');
  await until(() => box.exists('train') && box.exists('gym'));
  await box.json('pause', id);

  for (const name of ['train', 'gym'])
    t.regex((await box.tritium('logs', id, name)).stdout, new RegExp(`hello from ${name}`));
});

test('a run that was frozen without a shell resumes from its unchanged file, with its old meaning', async (t) => {
  const box = pausedEarlier(t);

  t.like(await box.json('run', 'plan.yaml'), {
    state: 'completed',
    stages: [{ launches: 1 }, { launches: 2 }],
  });
  t.is(box.read('model'), 'made0up1for2this3test\n');
  t.like(await box.json('verify'), { ok: true });
  t.like(await box.json('audit', 'replay', '.'), { ok: true });
});

test('such a run keeps its shell through an amendment, until its file names another', async (t) => {
  const box = pausedEarlier(t);
  await box.start(['run', 'plan.yaml', '--detach'], { env: { HOLD: '1' } }).done;
  await box.json('pause', '.');
  const longer = box.read('plan.yaml').replace('1h', '2h');

  box.write('plan.yaml', longer);
  t.like(await box.json('amend', '.', '--reason', 'time'), {
    changes: ['`budget` changed'],
    reset: { length: 0 },
  });
  box.write('plan.yaml', `shell: [bash, -ec]\n${longer}`);
  t.like(await box.json('amend', '.', '--dry-run'), {
    changes: ['`shell` changed'],
    reset: ['prepare', 'train'],
  });

  box.write('plan.yaml', `shell: [sh, -c]\n${longer}`);
  t.like(await box.json('run', 'plan.yaml'), { state: 'completed' });
});
