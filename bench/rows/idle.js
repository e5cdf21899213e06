import { setTimeout as sleep } from 'node:timers/promises';
import { measurement, megabytes } from '../support/measurements.js';
import { usageOf } from '../support/timing.js';

/** Wait this long before measuring, to exclude start-up work and its garbage collection. */
const SETTLING_MS = 10_000;
const SAMPLES = 60;

const STAGES = {
  'An idle daemon': 'echo done > model',
  'A daemon that watches a stage': `while sleep 10; do echo '{"type": "metric", "loss": 1}' >> "$TRITIUM_EVENTS"; done`,
};

async function observe(bench, [label, run], minutes) {
  const box = bench.sandbox();
  const { pid } = (await box.daemon()).child;
  const plan = box.write('plan.json', { budget: '8h', stages: { train: { run, outputs: ['model'] } } });
  await box.json('run', plan, '--detach');
  await sleep(SETTLING_MS);
  const samples = [usageOf(pid)];
  while (samples.length <= SAMPLES) {
    await sleep((minutes * 60_000) / SAMPLES);
    samples.push(usageOf(pid));
  }
  const percent = (100 * (samples.at(-1).cpuSeconds - samples[0].cpuSeconds)) / (minutes * 60);
  const resident = samples.map(({ residentBytes }) => residentBytes);
  const span = minutes < 1 ? `${minutes * 60} s` : `${minutes} min`;
  return [
    measurement({
      work: `${label}, over ${span}`,
      ours: { value: percent, unit: '% of a core' },
      target: { under: 0.5 },
    }),
    measurement({
      work: 'Its memory, at most',
      ours: megabytes(Math.max(...resident)),
      beside: { name: 'in the first half', ...megabytes(Math.max(...resident.slice(0, SAMPLES / 2))) },
      target: { under: 100 },
      residentBytes: resident,
    }),
  ];
}

function measureFor(minutes) {
  return async (bench) => {
    const both = Object.entries(STAGES).map((each) => observe(bench, each, bench.small ? 0.1 : minutes));
    return (await Promise.all(both)).flat();
  };
}

export const rows = [
  { name: 'idle', about: 'an idle daemon, and one that watches a long stage', measure: measureFor(0.5) },
  { name: 'idle-hour', about: 'the same over an hour', long: true, measure: measureFor(60) },
];
