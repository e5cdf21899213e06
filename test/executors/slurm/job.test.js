/** How a job is followed, on real files, with a controller whose answers the test gives. */
import { chmodSync, mkdirSync, writeFileSync } from 'node:fs';
import { setImmediate as yieldToLoop } from 'node:timers/promises';
import test from 'ava';
import { Cluster, parseListing } from '../../../dist/executors/slurm/cluster.js';
import { SlurmJob } from '../../../dist/executors/slurm/job.js';
import { sbatchArguments } from '../../../dist/executors/slurm/sbatch.js';
import { freezeSlurm } from '../../../dist/executors/slurm/schema.js';
import { networkTypeAt } from '../../../dist/platform/network-home.js';
import { launchFiles } from '../../../dist/platform/run-folder.js';
import { Sandbox, until } from '../../support/sandbox.js';

const START = { version: 1, job: '7', node: 'n1', wall: 1, mono_ms: 1, allowance_ms: null };
const DOWN = { is: 'silence', words: 'Unable to contact slurm controller' };
const answer = (...jobs) => ({ is: 'answer', output: jobs.map((job) => `ours|${job}|N/A|None\n`).join('') });

function givenJob(t) {
  const files = launchFiles({ folder: new Sandbox(t).work, id: 'run' }, 1);
  mkdirSync(files.folder, { recursive: true });
  const world = { nowMs: 0, reply: DOWN, listings: 0, cancelled: [], sbatch: DOWN };
  const cluster = {
    watch: () => undefined,
    refresh() {
      world.listings++;
      this.latest = { askedAtMs: world.nowMs, names: new Set(['ours']), ...parseListing(world.reply) };
    },
    inTurn: async (program, ids) => (program === 'sbatch' ? world.sbatch : world.cancelled.push(...ids)),
  };
  const monoMs = () => world.nowMs;
  const job = new SlurmJob({ name: 'ours', files, graceMs: 5000, cluster, monoMs, wake: () => undefined });
  /** Looks once a second, as a runner does. */
  const after = (seconds, reply, stopping = false) => {
    world.reply = reply;
    for (let second = 1; second < seconds; second++, world.nowMs += 1000) job.look(stopping);
    return job.look(stopping);
  };
  const guardStarts = () => writeFileSync(files.startRecord, JSON.stringify(START), { flag: 'wx' });
  return { world, job, after, guardStarts };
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
  job.submit({ args: [], environment: {} });
  await yieldToLoop();
  world.sbatch = { is: 'refusal', words: 'QOSMaxSubmitJobPerUserLimit' };
  after(10, answer());
  await yieldToLoop();
  t.is(job.refusal, world.sbatch.words);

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

test('of two that follow one job, the second still sees it go after the first has left', async (t) => {
  const box = new Sandbox(t);
  chmodSync(box.write('squeue', '#!/bin/sh\n'), 0o755);
  const files = launchFiles({ folder: box.work, id: 'run' }, 1);
  mkdirSync(files.folder, { recursive: true });
  let nowMs = 0;
  const monoMs = () => (nowMs += 1000);
  const cluster = new Cluster({ PATH: box.work }, monoMs);
  const options = { name: 'ours', files, graceMs: 5000, cluster, monoMs, wake: () => undefined };
  const [first, second] = [new SlurmJob(options), new SlurmJob(options)];

  first.close();

  await t.notThrowsAsync(until(() => second.look(true).gone));
});

test('a job that exits within the grace of a preemption was preempted', (t) => {
  const { jobs } = parseListing({ is: 'answer', output: 'ours|7|COMPLETED|2027-01-01T00:00:00|None\n' });

  t.deepEqual(jobs, [{ name: 'ours', job: '7', state: 'PREEMPTED', reason: null }]);
});

test('the time limit is in whole minutes, and never none by mistake', (t) => {
  const files = launchFiles({ folder: '/work', id: 'run' }, 1);
  const limit = ([allowanceMs, written]) =>
    sbatchArguments({
      name: 'n',
      folder: '/work',
      files,
      slurm: freezeSlurm(written, null),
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
