import { setTimeout as sleep } from 'node:timers/promises';
import { describeMachine, findPythons, gitState } from '../../dist/environment/probe.js';
import { measurement, milliseconds } from '../support/measurements.js';
import { median, timed } from '../support/timing.js';

const ROUNDS = 21;
const PACKAGES = 300;
/** A folder of packages is cached only once it has been still for two seconds. */
const SETTLE_MS = 2100;

async function timeOf(work) {
  const start = performance.now();
  await work();
  return performance.now() - start;
}

async function medianOf(work) {
  const samples = [];
  for (let round = 0; round < ROUNDS; round++) samples.push(await timeOf(work));
  return median(samples);
}

async function measure(bench) {
  const box = bench.sandbox();
  const files = bench.small ? 500 : 5000;
  for (let index = 0; index < files; index++)
    box.write(`src/module_${index % 250}/file_${index}.py`, `${index}\n`);
  const setUp = `git init; git add .; git -c user.name=a -c user.email=a@b commit -m a; python3 -m venv --without-pip .venv
cd .venv/lib/*/site-packages; for i in $(seq ${PACKAGES}); do mkdir p$i p$i-1.0.dist-info; done`;
  await timed(box, ['sh', '-ec', setUp], { cwd: box.work });
  await sleep(SETTLE_MS);
  await timed(box, ['git', 'status'], { cwd: box.work });
  const variables = { PATH: `${box.path('.venv/bin')}:${process.env.PATH}` };
  const find = () =>
    findPythons([{ role: 'stage', name: 'train', commands: ['python train.py'], variables }], box.work);
  const times = {
    [`Reading a Python with ${PACKAGES} packages, the first time`]: await timeOf(find),
    'Looking at it again, as each launch does twice': await medianOf(find),
    [`An attempt's commit and state of ${files.toLocaleString('en-US')} tracked files, OS and GPU driver`]:
      await medianOf(async () => [await gitState(box.work, box.path('scratch')), describeMachine()]),
  };
  return Object.entries(times).map(([work, ms]) => measurement({ work, ours: milliseconds(ms) }));
}

export const rows = [{ name: 'environment', about: "recording an attempt's environment", measure }];
