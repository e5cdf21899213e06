/** How a job is followed, on real files, with a controller whose answers the test gives. */
import { chmodSync, mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { setImmediate as yieldToLoop } from 'node:timers/promises';
import test from 'ava';
import { Cluster, parseListing } from '../../../dist/executors/slurm/cluster.js';
import { jobFiles } from '../../../dist/executors/slurm/job-files.js';
import { SlurmJob } from '../../../dist/executors/slurm/job.js';
import { sbatchArguments } from '../../../dist/executors/slurm/sbatch.js';
import { planKey } from '../../../dist/executors/slurm/schema.js';
import { networkTypeAt } from '../../../dist/platform/home-safety.js';
import { Sandbox, until } from '../../support/sandbox.js';

const START = { version: 1, job: '7', node: 'n1', wall: 1, mono_ms: 1, allowance_ms: null };
const EXIT = { version: 1, cause: 'exit', phase: 'run', code: 0, signal: null, ended_mono_ms: 2 };
const DOWN = { is: 'silence', complaint: 'Unable to contact slurm controller' };
const ORDER = { run: ['true'], check: null, environment: {}, outputs: [], locks: [], whileLocked: null };
const answer = (...jobs) => ({ is: 'answer', output: jobs.map((job) => `run-1|${job}|N/A|None\n`).join('') });

/** A job that an earlier daemon submitted. `reported` is what the ledger last said of it. */
function givenJob(t, reported) {
  const run = { folder: new Sandbox(t).work, id: 'run' };
  const files = jobFiles(run, 1);
  mkdirSync(files.folder, { recursive: true });
  writeFileSync(files.script, '');
  const world = { nowMs: 0, reply: DOWN, listings: 0, cancelled: [], sbatch: DOWN };
  const cluster = {
    watch: () => undefined,
    refresh() {
      world.listings++;
      this.latest = { askedAtMs: world.nowMs, names: new Set(['run-1']), ...parseListing(world.reply) };
    },
    inTurn: async (program, ids) => (program === 'sbatch' ? world.sbatch : world.cancelled.push(...ids)),
    accountedState: async () => ({ state: world.accounted ?? null }),
  };
  const job = new SlurmJob({ run, launch: 1, reported }, cluster, () => world.nowMs);
  /** Observes once a second, as a runner does. */
  const after = (seconds, reply, stopping = false) => {
    world.reply = reply;
    if (stopping) job.stop(5000);
    for (let second = 1; second < seconds; second++, world.nowMs += 1000) job.observe();
    const { state, job: facts } = job.observe();
    return { gone: state === 'ended' || state === 'lost', ...facts };
  };
  const guardStarts = () => writeFileSync(files.startRecord, JSON.stringify(START), { flag: 'wx' });
  return { world, job, files, after, guardStarts };
}

for (const [what, reply] of Object.entries({
  unanswered: DOWN,
  unreadable: { is: 'answer', output: 'usage: …' },
})) {
  test(`an squeue that is ${what} proves nothing`, (t) => {
    const { after, guardStarts } = givenJob(t);

    t.like(after(300, reply), { gone: false, report: { state: null } });
    t.notThrows(guardStarts);
  });
}

test('a job that Slurm does not list is given up only once it can no longer start', (t) => {
  const { after, guardStarts } = givenJob(t);

  t.like(after(10, answer()), { gone: true, start: null });
  t.throws(guardStarts, { code: 'EEXIST' });
});

test('a listing from before its start does not show a job to be gone', (t) => {
  const { after, guardStarts, world } = givenJob(t);
  world.nowMs = 1;
  after(1, answer());

  guardStarts();

  t.like(after(60, answer('7|RUNNING')), { gone: false, start: { job: '7' } });
});

test('a quiet job costs the controller two calls a minute', (t) => {
  const { after, world } = givenJob(t);
  after(120, answer('7|PENDING'));
  const before = world.listings;

  after(601, answer('7|PENDING'));

  t.is(world.listings - before, 20);
});

test('a duplicate is cancelled, and the job that started is left alone', (t) => {
  const { after, world, guardStarts } = givenJob(t);
  guardStarts();

  t.like(after(5, answer('8|PENDING', '7|RUNNING')), { report: { job: '7', state: 'RUNNING' } });
  t.deepEqual(new Set(world.cancelled), new Set(['8']));
});

test('a job whose sbatch gave no answer is taken out of the queue, though the next sbatch was refused', async (t) => {
  const { job, after, world } = givenJob(t);
  job.start(ORDER, { allowanceMs: 1000, graceMs: 0 }, planKey.freeze({}));
  await yieldToLoop();
  world.sbatch = { is: 'refusal', complaint: 'QOSMaxSubmitJobPerUserLimit' };
  after(10, answer());
  await yieldToLoop();
  t.regex(job.observe().job.rejection('a').message, /QOSMaxSubmitJobPerUserLimit/);

  t.like(after(10, answer('7|PENDING'), true), { gone: false });

  t.is(world.cancelled[0], '7');
});

test('a job is cancelled only when it has outstayed the grace of a stop', (t) => {
  const { after, world, guardStarts } = givenJob(t);
  guardStarts();
  after(10, answer('7|SUSPENDED'), true);
  t.deepEqual(world.cancelled, []);

  t.like(after(60, answer('7|SUSPENDED'), true), { gone: false });
  t.is(world.cancelled[0], '7');
});

/** Each case: what the guard noted, what else is known of the forgotten job, and whether its success is in doubt. */
const FORGOTTEN = {
  'is in doubt if nobody could ask Slurm': [{ preemption_unknown: true }, {}, true],
  'is trusted if its guard could': [{}, {}, false],
  'is trusted if the accounts know it': [{ preemption_unknown: true }, { accounted: 'COMPLETED' }, false],
  'is trusted if an earlier daemon saw it complete': [
    { preemption_unknown: true },
    { seen: 'COMPLETED' },
    false,
  ],
  'stays preempted if an earlier daemon saw that': [
    { preemption_unknown: true },
    { seen: 'PREEMPTED' },
    false,
  ],
};

for (const [what, [notes, { accounted, seen }, isInDoubt]] of Object.entries(FORGOTTEN)) {
  test(`a forgotten job that exited 0 ${what}`, async (t) => {
    const { after, files, guardStarts, world } = givenJob(t, {
      job: '7',
      state: seen ?? 'RUNNING',
      reason: null,
    });
    world.accounted = accounted;
    guardStarts();
    writeFileSync(files.exitRecord, JSON.stringify({ ...EXIT, ...notes }));
    after(5, answer());
    await yieldToLoop();

    const { gone, doubt, report } = after(1, answer());

    t.deepEqual([gone, doubt !== undefined, report.state], [true, isInDoubt, accounted ?? seen ?? null]);
  });
}

test('a stop leaves the folder of a launch that was never submitted fit for use', (t) => {
  const { job, files } = givenJob(t);
  rmSync(files.script);

  job.stop(0);

  t.notThrows(() => job.prepare());
});

test('of two that follow one job, the second still sees it go after the first has left', async (t) => {
  const box = new Sandbox(t);
  chmodSync(box.write('squeue', '#!/bin/sh\n'), 0o755);
  const files = jobFiles({ folder: box.work, id: 'run' }, 1);
  mkdirSync(files.folder, { recursive: true });
  let nowMs = 0;
  const monoMs = () => (nowMs += 1000);
  const cluster = new Cluster({ PATH: box.work }, monoMs);
  const follow = () => new SlurmJob({ run: { folder: box.work, id: 'run' }, launch: 1 }, cluster, monoMs);
  const [first, second] = [follow(), follow()];

  first.detach();

  await t.notThrowsAsync(until(() => second.observe().state === 'lost'));
});

test('a job that exits within the grace of a preemption was preempted', (t) => {
  const { jobs } = parseListing({ is: 'answer', output: 'ours|7|COMPLETED|2027-01-01T00:00:00|None\n' });

  t.deepEqual(jobs, [{ name: 'ours', job: '7', state: 'PREEMPTED', reason: null }]);
});

test('the time limit is in whole minutes, and never none by mistake', (t) => {
  const files = jobFiles({ folder: '/work', id: 'run' }, 1);
  const limit = ([allowanceMs, written]) =>
    sbatchArguments({
      name: 'n',
      folder: '/work',
      files,
      slurm: planKey.freeze(written),
      allowanceMs,
    }).find((word) => word.startsWith('--time='));

  const cases = [
    [1, {}],
    [3_600_001, {}],
    [3_600_000, { time: 90_000 }],
    [Infinity, {}],
  ];

  t.deepEqual(cases.map(limit), ['--time=3', '--time=63', '--time=1', undefined]);
});

test('a path is on the file system of its longest mount point', (t) => {
  const mounts = [
    '/dev/sda1 / ext4 rw 0 0',
    'auto.home /home autofs rw 0 0',
    'filer:/home /home nfs4 rw 0 0',
    'tmpfs /home/ada/local tmpfs rw 0 0',
    '10.0.0.1@o2ib:/fs /big\\040scratch lustre rw 0 0',
  ].join('\n');
  const paths = ['/home/ada/.local', '/home/ada/local/t', '/homework', '/big scratch/t'];

  t.deepEqual(
    paths.map((path) => networkTypeAt(path, mounts)),
    ['nfs4', undefined, undefined, 'lustre'],
  );
});

test('a home on NFS is refused, with the remedy', async (t) => {
  const box = new Sandbox(t);
  const onNfs = `const fs = require('node:fs'), read = fs.readFileSync;
    fs.readFileSync = (path, ...rest) => (path === '/proc/self/mounts' ? 'filer:/ ${box.root} nfs rw 0 0' : read(path, ...rest));
    require('node:module').syncBuiltinESMExports();`;

  const daemon = await box.daemon({ env: { NODE_OPTIONS: `--require ${box.write('nfs.cjs', onNfs)}` } });

  const { status, stderr } = await daemon.done;
  t.is(status, 2);
  t.regex(stderr, /network file system \(nfs\).*set TRITIUM_HOME to a folder on a local disk/);
  t.false(box.exists('../home/ledger.db'));
});
