/** Plans on a real Slurm. */
import { execFileSync } from 'node:child_process';
import { chmodSync, readdirSync, readFileSync, rmSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import test from 'ava';
import { forbidding } from '../../support/forbid.js';
import { GATED, given, run, say, stopped, waitFor } from '../../support/plans.js';
import { until } from '../../support/sandbox.js';
import { Cluster, preloadable } from './slurm-cluster.js';

const cluster = new Cluster();
test.before(() => cluster.start());
test.after.always(() => cluster.stop());

// These tests mostly wait, but all at once they would starve each other's clocks.
const lanes = { free: 5, waiting: [] };
test.beforeEach(async () => {
  if (lanes.free-- <= 0) await new Promise((resolve) => lanes.waiting.push(resolve));
});
test.afterEach.always(() => {
  lanes.free++;
  lanes.waiting.shift()?.();
});

const HELD = { args: ['--hold'] };
const CLOCK_ROUNDING_MS = 5;
const SBATCH = execFileSync('which', ['sbatch'], { encoding: 'utf8' }).trim();
/** Writes how long it has lived so far, by its own clock. */
const LIVE = `s=$(date +%s%3N); trap '' TERM; while :; do echo $(($(date +%s%3N) - s)) >> "lived.$TRITIUM_LAUNCH"; sleep 0.1; done`;

function onSlurm(t, plan, slurm = {}) {
  const box = given(t, { budget: '1h', slurm, ...plan });
  Object.assign(box.env, cluster.env);
  return box;
}

/** Puts a script ahead of the real sbatch. */
function wrapSbatch(box, script) {
  chmodSync(box.write('../bin/sbatch', `#!/bin/sh\ncd ${box.work}\n${script}\n`), 0o755);
  box.env.PATH = `${join(box.root, 'bin')}:${box.env.PATH}`;
}

const detach = (box) => box.json('run', 'plan.yaml', '--detach');
const jobOf = (box, stage = 0) => until(() => box.status().stages[stage].job?.id);
const starts = (box, count) => until(() => box.lines('starts').length >= count);
const outcomes = (box) => box.status().attempts.map(({ outcome }) => outcome);
const spentMs = (box) => box.status().budget.spent_seconds * 1000;
const listed = (id, launch) => cluster.call('squeue', '-h', '-o%i', `--name=${id}-${launch}`);

async function running(box) {
  const { id } = await detach(box);
  await starts(box, 1);
  return { id, job: await until(() => box.events('job.started')[0]?.data.job) };
}

async function completes(t, box) {
  const { status, stderr } = await run(box);
  t.is(status, 0, stderr);
  t.like(await box.tritium('verify'), { status: 0 });
}

async function resumesAfter(t, state, evict) {
  const box = onSlurm(t, GATED, { time: '10m' });
  const { job } = await running(box);

  await evict(job);
  await starts(box, 2);
  box.write('go', '');

  await completes(t, box);
  t.is(box.events('job.reported').findLast(({ data }) => data.job === job).data.state, state);
  t.deepEqual(outcomes(box), ['interrupted', 'completed']);
}

// These two wait longest, so they go first. Slurm looks at time limits every 30 s.
test("Slurm's own timeout leads to a new attempt", (t) =>
  resumesAfter(t, 'TIMEOUT', (job) => cluster.call('scontrol', 'update', `job=${job}`, 'EndTime=now+1')));

test('a job that is still queued at the deadline is withdrawn', async (t) => {
  const budget = { deadline: new Date(Date.now() + 20_000).toISOString(), grace: '1s' };
  const box = onSlurm(t, { ...GATED, budget }, HELD);

  const { status, stderr } = await run(box);

  t.is(status, 4);
  t.regex(stderr, /is queued[^]*the deadline .* has come/);
  t.deepEqual([spentMs(box), await listed(box.status().id, 1)], [0, '']);
});

test('a plan completes, with the resources that it names, beside a local stage', async (t) => {
  const shown = 'scontrol show job $SLURM_JOB_ID';
  const box = onSlurm(
    t,
    {
      stages: {
        train: {
          run: `${shown} > job; srun printenv SLURMD_NODENAME | sort > nodes; echo "$TOKEN $CUDA_VISIBLE_DEVICES" | tr a-z A-Z > seen; ${say({ type: 'metric', loss: 2 })}`,
          outputs: ['job', 'nodes', 'seen'],
          slurm: { nodes: 2, cpus: 2, memory: '100M', gpus: 1, args: ['--comment=ours'] },
        },
        local: { run: 'echo "[$SLURM_JOB_ID]" > local', slurm: false },
      },
    },
    { partition: 'main', account: 1234 },
  );
  Object.assign(box.env, { TOKEN: 'a-secret', CUDA_VISIBLE_DEVICES: '7', SBATCH_ARRAY_INX: '1-3' });

  await completes(t, box);

  const { id, stages } = box.status();
  const expected = [`JobName=${id}-1`, 'Requeue=0', 'TimeLimit=01:02:00', 'Account=1234', 'Partition=main'];
  for (const fact of [...expected, 'CPUs/Task=2', 'MinMemoryNode=100M', 'gpu:1', 'Comment=ours'])
    t.true(box.read('job').includes(fact), fact);
  t.false(box.read('job').includes('Array'));
  t.deepEqual(
    [box.lines('nodes'), box.read('seen'), box.read('local')],
    [['n1', 'n2'], 'A-SECRET 0\n', '[]\n'],
  );
  t.deepEqual(stages[0].metrics, { loss: 2 });
  const files = readdirSync(box.root, { recursive: true }).map((name) => join(box.root, name));
  t.deepEqual(
    files.filter((path) => statSync(path).isFile() && readFileSync(path).includes('a-secret')),
    [],
  );
});

for (const folder of [`it's 100%j`, 'back\\slash %j']) {
  test(`a job runs and logs in a folder named ${folder}`, async (t) => {
    const box = onSlurm(t, { stages: {} });
    const plan = box.write(`${folder}/plan.yaml`, {
      slurm: true,
      stages: { a: { run: ['echo', "a'\r\nb"] } },
    });

    t.like(await box.tritium('run', plan), { status: 0 });

    t.like(await box.tritium('logs', plan), { stdout: "a'\r\nb\n" });
  });
}

test('a queued job is shown with its reason, costs nothing, and is adopted by the next daemon', async (t) => {
  const box = onSlurm(t, { ...GATED, budget: '30s' }, HELD);
  const { id } = await detach(box);
  const job = await jobOf(box);
  await until(() => box.status().stages[0].job.reason);
  await box.killDaemon();
  await box.daemon();
  await until(() => box.events('launch.adopted').length > 0);
  await sleep(6000);

  t.like(box.status(), { state: 'queued', budget: { spent_seconds: 0 }, stages: [{ state: 'queued' }] });
  t.regex((await box.tritium('status')).stdout, new RegExp(`train +queued +job ${job} is queued \\(JobHeld`));
  t.is(await listed(id, 1), job);

  const releasedAt = Date.now();
  box.write('go', '');
  await cluster.call('scontrol', 'release', job);
  await completes(t, box);
  t.true(spentMs(box) > 0 && spentMs(box) < Date.now() - releasedAt);
  t.is(box.events('launch.started').length, 1);
});

test('an edit shows while a job is queued, and costs nothing if it is undone before the job starts', async (t) => {
  const box = onSlurm(t, { ...GATED, inputs: ['data'] }, HELD);
  box.write('data', 'old');
  await detach(box);
  const job = await jobOf(box);

  box.write('data', 'new');
  await until(() => box.status().edited);
  box.write('data', 'old');
  await until(() => box.events('launch.checked').length > 0);

  box.write('go', '');
  await cluster.call('scontrol', 'release', job);
  await completes(t, box);
});

test('a running job is adopted by the next daemon, even after a reboot of its machine', async (t) => {
  const box = onSlurm(t, GATED);
  await running(box);
  const seenAt = Date.now();
  await box.killDaemon();
  const anotherBoot = `const fs = require('node:fs'), read = fs.readFileSync;
    fs.readFileSync = (path, ...rest) => (String(path).endsWith('/boot_id') ? 'another' : read(path, ...rest));
    require('node:module').syncBuiltinESMExports();`;
  await box.daemon({ env: { NODE_OPTIONS: `--require ${box.write('../boot.cjs', anotherBoot)}` } });
  await until(() => box.events('launch.adopted').length > 0);
  const livedMs = Date.now() - seenAt;
  box.write('go', '');

  await completes(t, box);

  t.deepEqual([box.lines('starts').length, box.events('budget.rebased').length], [1, 1]);
  t.deepEqual(outcomes(box), ['interrupted', 'completed']);
  t.true(spentMs(box) >= livedMs);
});

test('a job that starts and ends while no daemon lives is charged its own time, and seals', async (t) => {
  const box = onSlurm(t, { stages: { a: { run: 'sleep 1; echo $$ >> starts' } } }, HELD);
  const { id } = await detach(box);
  const job = await jobOf(box);
  await box.killDaemon();
  await cluster.call('scontrol', 'release', job);
  await until(() => box.exists(`.tritium/${id}/1/exit.json`));

  await completes(t, box);

  const [start, exit] = ['start', 'exit'].map((name) =>
    JSON.parse(box.read(`.tritium/${id}/1/${name}.json`)),
  );
  t.is(Math.round(spentMs(box)), exit.ended_mono_ms - start.mono_ms);
  t.true(spentMs(box) >= 1000);
  t.is(box.lines('starts').length, 1);
});

test('scancel leads to a new attempt and uses no retry, though the command exits 0', async (t) => {
  const train = { ...GATED.stages.train, run: `trap 'exit 0' TERM; ${GATED.stages.train.run}` };
  const box = onSlurm(t, { stages: { train } });
  const { job } = await running(box);

  await cluster.call('scancel', job);
  await starts(box, 2);
  box.write('go', '');

  await completes(t, box);
  t.like(box.events('stage.interrupted'), [{ data: { by: 'scheduler' } }]);
  t.deepEqual([outcomes(box), box.read('model')], [['interrupted', 'completed'], 'half\nrest\n']);
});

test('with no budget, a stage that Slurm always ends is submitted three times', async (t) => {
  const stages = { a: { run: 'echo $$ >> starts; scancel $SLURM_JOB_ID; sleep 60' } };
  const box = onSlurm(t, { budget: undefined, stages });

  const { status, stderr } = await run(box);

  t.deepEqual([status, box.lines('starts').length, box.status().state], [1, 3, 'failed']);
  t.regex(stderr, /Slurm ended 3 jobs of stage a in a row.*raise `slurm.time` or set a `budget`/);
  t.like(await box.tritium('verify'), { status: 0 });
});

test('a job whose guard dies with no record is charged until it is gone, and resumed', async (t) => {
  const box = onSlurm(t, GATED);
  await running(box);

  await box.killGuards();
  await starts(box, 2);
  box.write('go', '');

  await completes(t, box);
  t.like(box.events('launch.ended'), [{ data: { cause: 'lost' } }, { data: { cause: 'exit' } }]);
  t.true(box.events('launch.ended')[0].data.duration_ms > 0);
});

test('a failed command fails its stage, and is in the log', async (t) => {
  const { status, stderr } = await run(onSlurm(t, { stages: { a: { run: 'echo broken; exit 3' } } }));

  t.is(status, 1);
  t.regex(stderr, /\| broken[^]*stage a exited with status 3/);
});

test('a background writer that fails after its command fails the stage', async (t) => {
  const writer = '(echo half; while test -e /proc/$$; do sleep 0.1; done; sleep 1; exit 3) > model &';

  const { status, stderr } = await run(onSlurm(t, { stages: { a: { run: writer, outputs: ['model'] } } }));

  t.is(status, 1);
  t.regex(stderr, /stage a left bash running in the background, which then exited with status 3/);
});

test('a helper that logs into the output folder is ended, and the stage seals', async (t) => {
  const script = 'mkdir out; while :; do date >> out/gpu.log; sleep 1; done & echo > out/model';
  const box = onSlurm(t, { stages: { a: { run: script, outputs: ['out'], limit: '2m' } } });

  t.like(await run(box), { status: 0 });
  t.true(box.events('launch.killed')[0].data.processes.includes('monitor-loop'));
});

test('two jobs that start at different times stop at their one budget', async (t) => {
  const box = onSlurm(t, {
    budget: { wall: '12s', grace: '2s' },
    parallel: 2,
    stages: { a: { run: LIVE }, b: { run: LIVE, needs: [], slurm: HELD } },
  });
  const { id } = await detach(box);
  await until(() => box.lines(`lived.${id}-1`).length > 10);
  await cluster.call('scontrol', 'release', await jobOf(box, 1));

  t.like(await stopped(box), { state: 'exhausted' });

  // The first had lived a second by then. Its own allowance is no measure, as a lagging fence may shorten it.
  const [, second] = box.events('job.started').map(({ data }) => data);
  t.true(second.allowance_ms < 12_000 - 1000, `the second was allowed ${second.allowance_ms} ms`);
  t.true(spentMs(box) >= Number(box.lines(`lived.${id}-1`).at(-1)));
  const records = [1, 2].map((launch) => JSON.parse(box.read(`.tritium/${id}/${launch}/start.json`)));
  const [from, to] = records.map(({ wall, allowance_ms }, index) => wall + index * allowance_ms);
  t.true(
    to - from <= 12_000 + CLOCK_ROUNDING_MS,
    'the second had to end with the budget that the first began',
  );
  t.deepEqual(
    box.events('launch.ended').map(({ data }) => data.cause),
    ['deadline', 'deadline'],
  );
  t.like(await run(box), { status: 4 });
  t.like(await box.tritium('verify'), { status: 0 });
});

test('pause gives the tasks on every node their grace, and returns once the job is gone', async (t) => {
  const task = `trap 'sleep 0.5; echo $SLURMD_NODENAME >> saved; exit' TERM; echo $$ >> starts; ${waitFor('go')}`;
  const box = onSlurm(t, { stages: { a: { run: ['srun', 'sh', '-c', task] } } }, { nodes: 2 });
  const { id } = await running(box);
  await starts(box, 2);

  t.like(await box.tritium('pause', id), { status: 0 });

  t.deepEqual([await listed(id, 1), box.lines('saved').sort()], ['', ['n1', 'n2']]);
  t.like(box.status(), { state: 'paused', stages: [{ state: 'interrupted' }] });
});

test('cancel takes a queued job out of the queue, with no daemon there before', async (t) => {
  const box = onSlurm(t, GATED, HELD);
  const { id } = await detach(box);
  await jobOf(box);
  await box.killDaemon();

  t.like(await box.start(['cancel', id], { env: { SLURM_CONF: undefined } }).done, { status: 0 });

  t.deepEqual([await listed(id, 1), box.status().state, box.lines('starts')], ['', 'cancelled', []]);
});

test('of two jobs from an sbatch that timed out yet submitted, one runs', async (t) => {
  const box = onSlurm(t, GATED);
  const timedOut = 'echo "sbatch: error: Socket timed out on send/recv operation" >&2; exit 1';
  wrapSbatch(box, `${SBATCH} "$@"; ${SBATCH} "$@"; ${timedOut}`);
  const { id } = await running(box);
  await until(async () => !(await listed(id, 1)).includes('\n'));
  box.write('go', '');

  await completes(t, box);

  t.deepEqual([box.lines('starts').length, box.events('launch.started').length], [1, 1]);
});

test('a launch that a crash kept from sbatch is given up, and its job runs nothing if it comes late', async (t) => {
  const box = onSlurm(t, GATED);
  box.write('go', '');
  wrapSbatch(box, `mkdir first 2>/dev/null && { ${waitFor('late')}; }; exec ${SBATCH} "$@" > submitted`);
  const { id } = await detach(box);
  await until(() => box.exists('first'));
  await box.killDaemon();
  await completes(t, box);

  box.write('late', '');

  const log = `.tritium/${id}/1/output.log`;
  await until(() => box.exists(log) && box.read(log).includes('runs nothing'));
  t.deepEqual([box.lines('starts').length, box.read('model')], [1, 'half\nrest\n']);
});

const REFUSALS = {
  'an unknown partition': [{ partition: 'nope' }, /Invalid partition name specified/],
  'too many GPUs': [{ gpus: 9 }, /Requested node configuration is not available/],
  'a machine with no sbatch': [{}, /there is no sbatch on the PATH/, { PATH: '/nonexistent' }],
};

for (const [what, [slurm, words, env]] of Object.entries(REFUSALS)) {
  test(`${what} is bad input, in Slurm's words`, async (t) => {
    const box = onSlurm(t, { stages: { a: { run: 'true', retries: 2 } } }, slurm);

    const { status, stderr } = await box.start(['run', 'plan.yaml'], { env }).done;

    t.deepEqual([status, box.events('launch.started').length, spentMs(box)], [2, 1, 0]);
    t.regex(stderr, words);
    t.like(await box.tritium('verify'), { status: 0 });
  });
}

test('a node that cannot see the run fails the stage with the reason', async (t) => {
  const box = onSlurm(t, GATED);
  wrapSbatch(box, `sed -i 's|^cd .*|cd /nonexistent \\|\\| exit|' .tritium/*/1/job.sh; exec ${SBATCH} "$@"`);

  const { status, stderr } = await run(box);

  t.is(status, 1);
  t.regex(stderr, /ended \(FAILED.*\) before its guard could start; every node must see/);
});

test('recovering a lost ledger ends its job', async (t) => {
  const box = onSlurm(t, GATED);
  const { id } = await running(box);
  await box.killDaemon();
  for (const suffix of ['', '-wal', '-shm']) rmSync(join(box.home, `ledger.db${suffix}`), { force: true });

  const { runs } = await box.json('recover', '--reason', 'the disk failed');

  t.true(runs[0].spent_seconds > 0);
  t.is(await listed(id, 1), '');
});

test('a run folder with no locks and a plan of both kinds of stage work', async (t) => {
  const box = onSlurm(t, { stages: { a: { run: 'true' }, b: { run: 'sleep 1', slurm: false } } });
  const source = `#define _GNU_SOURCE
    #include <errno.h>
    #include <stdio.h>
    #include <string.h>
    #include <sys/syscall.h>
    #include <unistd.h>
    int flock(int fd, int how) {
      char link[64], path[4096] = "";
      sprintf(link, "/proc/self/fd/%d", fd);
      if (readlink(link, path, sizeof path - 1) < 0 || !strstr(path, "/.tritium/")) return syscall(SYS_flock, fd, how);
      errno = ENOSYS;
      return -1;
    }`;
  box.env.LD_PRELOAD += `:${preloadable(join(box.root, 'noflock.so'), source)}`;

  await completes(t, box);

  t.is(box.events('launch.started').length, 2);
});

test.serial('preemption leads to a new attempt', (t) =>
  resumesAfter(t, 'PREEMPTED', () =>
    cluster.call('sbatch', '-purgent', '-N2', '--exclusive', '--output=/dev/null', '--wrap=true'),
  ),
);

test.serial('a controller that is down for a while loses neither a running job nor a new one', async (t) => {
  const [old, fresh] = [onSlurm(t, GATED), onSlurm(t, GATED)];
  await running(old);
  await cluster.stopController();
  fresh.write('go', '');
  await detach(fresh);
  const silent = (box) => /Unable to contact/.test(box.status().stages[0].job?.reason);
  await until(() => silent(old) && silent(fresh));
  t.deepEqual([old.status().state, fresh.status().state], ['running', 'queued']);

  await cluster.startController();
  old.write('go', '');

  for (const box of [old, fresh]) {
    await completes(t, box);
    t.deepEqual([box.lines('starts').length, outcomes(box)], [1, ['completed']]);
  }
});

test('a job is isolated on its node, and the record says so unless srun started tasks', async (t) => {
  const list = 'ls "$TRITIUM_HOME" > /dev/null 2>&1 && echo listed || echo hidden';
  const stages = { alone: { run: `(${list}) > alone` }, tasks: { run: 'sh tasks.sh > tasks' } };
  const box = onSlurm(t, { stages });
  box.write('tasks.sh', `srun --export=NONE /bin/sh -c 'test -e ${box.home}/keys && echo listed'`);

  await completes(t, box);

  t.deepEqual([box.read('alone'), box.read('tasks')], ['hidden\n', 'listed\n']);
  t.deepEqual(
    box.events('job.started').map(({ data }) => data.isolation),
    [{ method: 'namespaces' }, { method: 'namespaces' }],
  );
  t.like(box.events('job.unisolated'), [{ data: { launch: 2 } }]);
  t.regex((await box.tritium('verify')).stdout, /srun started tasks/);
});

test('`isolation: required` exits 6 with no retry on a node without namespaces, and refuses tasks', async (t) => {
  const plan = (run) => ({ isolation: 'required', stages: { a: { run, retries: 2 } } });
  const [bare, withTasks] = [onSlurm(t, plan('touch ran')), onSlurm(t, plan('srun touch ran || true'))];
  const forbid = forbidding(['namespaces']).join(' ');
  wrapSbatch(
    bare,
    `for script; do :; done; sed -i 's|^exec |exec ${forbid} |' "$script"; exec ${SBATCH} "$@"`,
  );

  const results = await Promise.all([run(bare), run(withTasks)]);

  t.like(results, [{ status: 6 }, { status: 6 }]);
  t.regex(results[0].stderr, /`isolation: required`, but on n\d a seccomp filter forbids/);
  t.regex(results[1].stderr, /`isolation: required`, but on n\d srun started tasks/);
  for (const box of [bare, withTasks])
    t.deepEqual([box.exists('ran'), box.events('job.started').length], [false, 1]);
});
