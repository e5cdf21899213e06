import { measurement, megabytes, seconds } from '../support/measurements.js';
import { median, timed, tritium, usageOf } from '../support/timing.js';

const FILES_PER_FOLDER = 1000;
const STAGES = 6;

/** Returns a shell command that writes that many files under data/, each with a different number. */
function writer(files) {
  const size = FILES_PER_FOLDER;
  return `for n in $(seq 1 ${size} ${files}); do mkdir -p data/$n; seq $n $((n + ${size - 1})) | split -l 1 -a 6 -d --additional-suffix=.txt - data/$n/sample-; done; sync -f .`;
}

/** Runs trivial stages that all have data/ as their input, under a new daemon. */
async function runOn(bench, files) {
  const box = bench.sandbox();
  await timed(box, ['sh', '-ec', writer(files)]);
  const stages = Array.from({ length: STAGES }, (_, index) => [
    `s${index}`,
    { run: `echo x > f${index}`, outputs: [`f${index}`] },
  ]);
  const plan = box.write('plan.json', { inputs: ['data'], stages: Object.fromEntries(stages) });
  const { child } = await box.daemon();
  const whole = await timed(box, tritium('run', plan));
  const seals = box.events('stage.sealed').map(({ at }) => at / 1000);
  const perStage = median(seals.slice(1).map((at, index) => at - seals[index]));
  return { box, perStage, once: whole.seconds - STAGES * perStage, ...usageOf(child.pid) };
}

async function measure(bench) {
  const files = bench.small ? 5000 : 300_000;
  const [few, many] = [await runOn(bench, FILES_PER_FOLDER), await runOn(bench, files)];
  const timeOf = async (command) => (await timed(many.box, ['sh', '-ec', `${command} > /dev/null`])).seconds;
  const stamping = await timeOf("find data -printf '%i %s %T@ %C@'");
  const hashing = await timeOf('find data -type f -exec b3sum {} +');
  const counted = `${files.toLocaleString('en-US')} input files`;
  return [
    measurement({
      work: `A stage with ${counted}`,
      ours: seconds(many.perStage),
      beside: { name: '`find`, reading their times', ...seconds(stamping) },
      target: { under: 2 },
    }),
    measurement({
      work: 'Freezing and checking them, once a run',
      ours: seconds(many.once),
      beside: { name: '`b3sum`', ...seconds(hashing) },
      cpuSeconds: many.cpuSeconds,
    }),
    measurement({
      work: "The daemon's peak memory with them",
      ours: megabytes(many.peakBytes),
      beside: { name: 'with 1,000', ...megabytes(few.peakBytes) },
      target: { under: 300 },
    }),
  ];
}

export const rows = [
  { name: 'large-inputs', about: 'stages with 300,000 input files, beside find', measure },
];
