/** What a home's 20,000 finished runs cost, beside a home of 200. */
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Client } from '../../dist/client/client.js';
import { planSubmission } from '../../dist/plan/load.js';
import { manyRuns, writePlan } from '../support/many-runs.js';
import { measurement, megabytes, milliseconds, seconds } from '../support/measurements.js';
import { interleavedMedians, timed, tritium, usageOf } from '../support/timing.js';

const FEW = 200;
const ROUNDS = 7;
/** Enough for several snapshots, which are part of a run's cost. */
const NEW_RUNS = 60;
const ABOUT_THE_SAME = { within: 1.3 };
const HALF_A_SECOND = { under: 0.5 };

/** A daemon begins by checking the newest sealed files. */
async function untilIdle(pid) {
  for (let before; before !== (before = usageOf(pid).cpuSeconds);) await sleep(1000);
}

/** Starts the home's daemon, and gives its CPU time for each new run, and its peak memory. */
export async function daemonCosts(box, options, count = NEW_RUNS) {
  const { child } = await box.daemon();
  const pid = Number(readFileSync(join(box.home, 'tritiumd.pid'), 'utf8'));
  const client = new Client({ home: box.home });
  const run = async () => {
    const plan = writePlan(box, `new/${crypto.randomUUID()}/plan.yaml`, options);
    const { status, after } = await client.submit(planSubmission(plan), { environment: box.env });
    await client.follow(status.id, { after });
  };
  await run();
  await untilIdle(pid);
  const before = usageOf(pid).cpuSeconds;
  for (let done = 0; done < count; done++) await run();
  const { cpuSeconds, peakBytes } = usageOf(pid);
  await box.kill((each) => each.pid === child.pid, 'SIGTERM');
  return { ms: (1000 * (cpuSeconds - before)) / count, peakBytes };
}

/** Measures two homes that `manyRuns` has made with these options. */
export async function compareHomes(large, small, count, options) {
  const [many, few] = [`of ${count.toLocaleString('en-US')}`, `Of ${FEW}`];
  const [ofLarge, ofSmall] = [await daemonCosts(large, options), await daemonCosts(small, options)];
  const times = await interleavedMedians(ROUNDS, {
    node: () => timed(small, [process.execPath, '-e', '0']),
    small: () => timed(small, tritium('status', 'run-1')),
    large: () => timed(large, tritium('status', 'run-1')),
    all: () => timed(large, tritium('status')),
    page: () => timed(large, tritium('runs', '--limit', '20')),
    sorted: () => timed(large, tritium('runs', '--sort', 'loss', '--limit', '20')),
  });
  const perRun = async (command) => (1000 * (await timed(large, tritium(command))).seconds) / count;
  const beside = (name, quantity, target) => ({ beside: { name, ...quantity }, target });
  const status = { work: `\`status RUN\` in a home ${many}`, ours: seconds(times.large) };
  return [
    {
      work: `The daemon's CPU for a new run, in a home ${many}`,
      ours: milliseconds(ofLarge.ms),
      ...beside(few, milliseconds(ofSmall.ms), ABOUT_THE_SAME),
    },
    {
      work: "The daemon's peak memory",
      ours: megabytes(ofLarge.peakBytes),
      ...beside(few, megabytes(ofSmall.peakBytes), ABOUT_THE_SAME),
    },
    { ...status, ...beside(few, seconds(times.small), ABOUT_THE_SAME) },
    { ...status, ...beside('`node -e 0`', seconds(times.node), { within: 2.5 }) },
    { work: 'Plain `status`', ours: seconds(times.all), target: HALF_A_SECOND },
    { work: '`runs --limit 20`', ours: seconds(times.page), target: HALF_A_SECOND },
    { work: '`runs --sort loss --limit 20`', ours: seconds(times.sorted), target: HALF_A_SECOND },
    { work: 'The `gc` preview, for each run', ours: milliseconds(await perRun('gc')) },
    { work: '`verify`, for each run', ours: milliseconds(await perRun('verify')), target: { under: 2 } },
  ].map(measurement);
}

async function homes(bench, options) {
  const [large, small, count] = [bench.sandbox(), bench.sandbox(), bench.small ? 1000 : 20_000];
  await manyRuns(large, count, options);
  await manyRuns(small, FEW, options);
  return compareHomes(large, small, count, options);
}

export const rows = [
  {
    name: 'home',
    about: 'a home of 20,000 runs, beside one of 200',
    long: true,
    measure: (bench) => homes(bench, {}),
  },
  {
    name: 'home-files',
    about: 'the same, where each run has a folder, an input and an output',
    long: true,
    measure: (bench) => homes(bench, { files: true }),
  },
];
