/** How a job's end is judged, on a real Slurm that gives a preempted job a grace and soon forgets a job. */
import { chmodSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { given, run, stopped, waitFor } from '../../support/plans.js';
import { until } from '../../support/sandbox.js';
import { Cluster, preloadable } from './slurm-cluster.js';
import { NFS_CACHE } from './slurm-nfs-cache.js';

const cluster = new Cluster('MinJobAge=2\nPartitionName=DEFAULT GraceTime=120');
test.before(() => cluster.start());
test.after.always(() => cluster.stop());

/** Slurm purges jobs once a minute, and looks at time limits twice. */
const SLURM_PERIOD_MS = 180_000;

function onSlurm(t, train, plan = {}, files = {}) {
  const box = given(t, { budget: '1h', slurm: {}, stages: { train }, ...plan }, files);
  Object.assign(box.env, cluster.env);
  return box;
}

/** A task that leaves half an output and exits 0 at a signal, and the whole of it once it has heard one. */
const leavesAt = (signal, saving = ':') =>
  `if [ -e heard ]; then echo whole > model; exit; fi
  trap '${saving}; echo ${signal} >> heard; echo half > model; exit 0' ${signal}
  echo $SLURM_JOB_ID >> starts; while :; do sleep 0.1 & wait $! || :; done`;

async function running(box) {
  const { id } = await box.json('run', 'plan.yaml', '--detach');
  await until(() => box.lines('starts').length > 0);
  return { id, job: await until(() => box.events('job.started')[0]?.data.job) };
}

const forgotten = (job) =>
  until(
    async () => !(await cluster.call('squeue', '-h', '-tall', '-o%i')).split('\n').includes(job),
    'Slurm to forget the job',
    SLURM_PERIOD_MS,
  );

async function isSubmittedAgain(t, box) {
  const { status, stderr } = await run(box);
  t.is(status, 0, stderr);
  t.is(box.read('model'), 'whole\n');
  t.deepEqual(
    box.events('stage.interrupted').map(({ data }) => data.by),
    ['scheduler'],
  );
  t.like(await box.tritium('verify'), { status: 0 });
}

function standIn(box, program, script) {
  chmodSync(box.write(`../bin/${program}`, `#!/bin/sh\n${script}\n`), 0o755);
  box.env.PATH = `${join(box.root, 'bin')}:${box.env.PATH}`;
}

// It takes the first node whole, and the other tests take the second.
test('a task that exits 0 on preemption does not seal, though Slurm has forgotten the job', async (t) => {
  const box = onSlurm(t, {
    run: ['srun', 'sh', '-c', leavesAt('TERM')],
    outputs: ['model'],
    slurm: { args: ['--nodelist=n1'] },
  });
  const { job } = await running(box);
  await box.killDaemon();

  await cluster.call('sbatch', '-purgent', '-wn1', '--exclusive', '--output=/dev/null', '--wrap=true');
  await forgotten(job);

  await isSubmittedAgain(t, box);
});

const onSecondNode = (...args) => ({ args: ['--nodelist=n2', ...args] });

test("where the guard cannot tell, Slurm's accounts say how a forgotten job ended", async (t) => {
  const train = `echo $$ >> starts; if [ -e go ]; then echo whole; else ${waitFor('go')}; echo half; fi > model`;
  const box = onSlurm(t, { run: train, outputs: ['model'], slurm: onSecondNode() });
  // This cluster keeps no accounts. The first row is of an older job with the same id.
  standIn(box, 'sacct', `cat ${box.path('accounts')}`);
  const { id, job } = await running(box);
  await box.killDaemon();
  box.write('accounts', `other|COMPLETED\n${id}-1|CANCELLED by 1000\n`);

  box.write('go', '');
  await forgotten(job);

  await isSubmittedAgain(t, box);
});

test('a forgotten job that succeeded seals, on a cluster that keeps no accounts', async (t) => {
  const box = onSlurm(t, { run: `echo $$ >> starts; ${waitFor('go')}`, slurm: onSecondNode() });
  const { job } = await running(box);
  await box.killDaemon();

  box.write('go', '');
  await forgotten(job);

  t.like(await run(box), { status: 0 });
  t.is(box.lines('starts').length, 1);
});

test('a forgotten job that exited 0 is held in doubt if its guard could not ask Slurm either', async (t) => {
  const train = `echo $$ >> starts; ${waitFor('go')}; echo whole > model`;
  const box = onSlurm(t, { run: train, outputs: ['model'], slurm: onSecondNode() });
  // Only the guard asks about one job by its id.
  standIn(box, 'squeue', `case "$*" in *--jobs=*) exit 1;; esac; PATH='${box.env.PATH}' exec squeue "$@"`);
  const { id, job } = await running(box);
  await box.killDaemon();

  box.write('go', '');
  await forgotten(job);

  const { status, stderr } = await run(box);
  t.is(status, 6, stderr);
  t.regex(stderr, new RegExp(`Slurm could not say whether job ${job} was preempted`));
  t.deepEqual([box.events('stage.sealed'), box.read('model')], [[], 'whole\n']);
  await box.json('amend', id, '--keep', 'train', '--reason', 'it was not');
  t.like(await run(box), { status: 0 });
  t.is(box.lines('starts').length, 1);
});

test('a job that died with the daemon is charged by its heartbeat, and the downtime is free', async (t) => {
  const box = onSlurm(t, { run: `echo $$ >> starts; ${waitFor('go')}`, slurm: onSecondNode() });
  const { id } = await running(box);
  await box.killEverything();
  const [start, beat] = ['start', 'heartbeat'].map((name) =>
    JSON.parse(box.read(`.tritium/${id}/1/${name}.json`)),
  );
  box.write('go', '');

  const tenHoursLater = `const fs = require('node:fs'), read = fs.readFileSync, now = Date.now;
    fs.readFileSync = (path, ...rest) => (String(path).endsWith('/boot_id') ? 'another' : read(path, ...rest));
    Date.now = () => now() + 10 * 3600e3;
    require('node:module').syncBuiltinESMExports();`;
  await box.daemon({ env: { NODE_OPTIONS: `--require ${box.write('../later.cjs', tenHoursLater)}` } });

  t.like(await stopped(box), { state: 'completed' });
  const [chargedMs, livedMs] = [box.events('job.ended')[0].data.duration_ms, beat.mono_ms - start.mono_ms];
  t.true(chargedMs > livedMs && chargedMs <= livedMs + 60_000, `${chargedMs} ms for ${livedMs} ms`);
});

const WARNINGS = [
  ['B:USR1@120', 'USR1', []],
  ['USR1@120', 'USR1', ['srun']],
  ['SIGURG@120', 'URG', ['srun']],
  ['12@120', 'USR2', []],
];

for (const [option, signal, launcher] of WARNINGS) {
  test(`${[...launcher, 'sh'].join(' ')} hears --signal=${option}, and does not seal by exiting 0`, async (t) => {
    const box = onSlurm(t, {
      run: [...launcher, 'sh', '-c', leavesAt(signal)],
      outputs: ['model'],
      slurm: onSecondNode(`--signal=${option}`),
    });
    const { job } = await running(box);

    await cluster.call('scontrol', 'update', `job=${job}`, 'EndTime=now+140');

    await isSubmittedAgain(t, box);
    t.deepEqual(box.lines('heard'), [signal]);
  });
}

test('a stage gets its grace before `slurm.time` is up', async (t) => {
  const box = onSlurm(
    t,
    { run: leavesAt('TERM', 'sleep 1'), outputs: ['model'], slurm: { ...onSecondNode(), time: '1m' } },
    { budget: { wall: '1h', grace: '30s' } },
  );

  await isSubmittedAgain(t, box);

  t.true(box.events('job.ended')[0].data.duration_ms < 60_000);
});

test('a submission that Slurm refuses only for now is repeated', async (t) => {
  await cluster.call('scontrol', 'create', 'PartitionName=drained', 'Nodes=n2', 'State=DRAIN');
  const box = onSlurm(t, { run: 'true', slurm: { partition: 'drained' } });
  await box.json('run', 'plan.yaml', '--detach');
  await until(() => box.events('job.reported').some(({ data }) => /inactive or drain/.test(data.reason)));

  await cluster.call('scontrol', 'update', 'PartitionName=drained', 'State=UP');

  t.like(await stopped(box), { state: 'completed', stages: [{ launches: 1 }] });
});

test('a variable that asks for another cluster is refused before anything is submitted', async (t) => {
  const box = onSlurm(t, { run: 'true', slurm: onSecondNode() });

  const { status, stderr } = await box.start(['run', 'plan.yaml'], { env: { SLURM_CLUSTERS: 'other' } }).done;

  t.deepEqual([status, box.events('launch.started')], [2, []]);
  t.regex(stderr, /SLURM_CLUSTERS is set.*unset it/);
  t.like(await run(box), { status: 0 });
});

/** The daemon sees `nfs/` through the caches, and the job's node sees it as it is. */
async function onNfs(t, train, plan) {
  const box = onSlurm(t, { ...train, slurm: onSecondNode() }, plan, { 'nfs/data': 'frozen\n' });
  const cache = preloadable(join(box.root, 'nfs.so'), NFS_CACHE);
  const env = { NFS_FOLDER: box.path('nfs'), NFS_NOCTO: box.path('nocto') };
  await box.daemon({ env: { ...env, LD_PRELOAD: `${cluster.env.LD_PRELOAD}:${cache}` } });
  return box;
}

const WRITES_MODEL = { run: 'echo $$ >> starts; echo whole > nfs/model', outputs: ['nfs/model'] };

async function finishedUnseen(t) {
  const box = await onNfs(t, WRITES_MODEL);
  box.write('nocto', '');
  const { id } = await running(box);
  await until(() => box.events('job.ended').length > 0);
  // This cluster forgets a job within seconds, so the daemon may never see its final state.
  await until(() => ['COMPLETED', null].includes(box.events('job.reported').at(-1)?.data.state));
  return { box, id };
}

test('an output that NFS shows late is waited for, while another run goes on', async (t) => {
  const { box } = await finishedUnseen(t);
  const other = box.write('other/plan.yaml', { stages: { a: { run: 'true' } } });
  t.like(await box.tritium('run', other), { status: 0 });

  rmSync(box.path('nocto'));

  t.like(await run(box), { status: 0 });
  t.deepEqual([box.lines('starts').length, box.events('stage.failed')], [1, []]);
});

test('a pause does not wait for an output that NFS hides, nor fail the stage', async (t) => {
  const { box, id } = await finishedUnseen(t);

  t.like(await box.tritium('pause', id), { status: 0 });

  t.like(box.status(), { state: 'paused', stages: [{ state: 'interrupted' }] });
});

test('an output that never shows fails its stage in the end', async (t) => {
  const { status, stderr } = await run(
    onSlurm(t, { run: 'true', outputs: ['model'], slurm: onSecondNode() }),
  );

  t.is(status, 1);
  t.regex(stderr, /did not write its output model/);
});

test("an input that a node changed is noticed through NFS's cached attributes", async (t) => {
  const box = await onNfs(t, { run: 'echo edited > nfs/data' }, { inputs: ['nfs/data'] });

  t.like(await run(box), { status: 3 });
  t.deepEqual(box.events('stage.sealed'), []);
});

test('a job is sampled on its node, and one that stalls fails instead of counting as evicted', async (t) => {
  const work = 'for step in $(seq 15); do echo $step; sleep 0.2; done; touch worked; sleep 600';
  const box = onSlurm(t, { run: work, stall: '2s', slurm: onSecondNode() });

  const { stderr } = await run(box);

  t.regex(stderr, /stage train stalled/);
  t.true(box.exists('worked') && box.events('launch.sampled').length > 0);
  t.like(box.status().stages[0], { state: 'failed', launches: 1 });
});
