import { setTimeout as sleep } from 'node:timers/promises';
import { measurement, milliseconds, seconds } from '../support/measurements.js';
import { median, timed, tritium, usageOf } from '../support/timing.js';

const FILES_PER_FOLDER = 20;
const ROUNDS = 5;

const FORMS = {
  'in place': {},
  'with `--as`': { flags: (name) => ['--as', name] },
  'without namespaces': { forbid: ['namespaces'] },
  'as `.`, in place': { inputs: ['.'] },
  'as `.`, without namespaces': { inputs: ['.'], forbid: ['namespaces'] },
};

/** Writes a git repository with that many source files of 2 kB, and a plan with a chain of trivial stages. */
async function writeProject(box, folder, { files, length, inputs = ['src'] }) {
  for (let index = 0; index < files; index++) {
    const module = Math.floor(index / FILES_PER_FOLDER);
    const path = `${folder}/src/package_${module % 10}/module_${module}/file_${index}.py`;
    box.write(path, `value = ${index}\n`.padEnd(2048, '#'));
  }
  const stages = Array.from({ length }, (_, index) => [
    `s${index}`,
    { run: `echo x > f${index}`, outputs: [`f${index}`] },
  ]);
  const plan = box.write(`${folder}/plan.json`, { inputs, stages: Object.fromEntries(stages) });
  await timed(box, ['sh', '-ec', 'git init; git add .; sync -f .'], { cwd: box.path(folder) });
  return plan;
}

/** The mean time from one seal to the next in the newest run, and all the time that its first stage took. */
function launchTimes(box) {
  const { id } = box.status();
  const events = box.events().filter(({ run }) => run === id);
  const seals = events.filter(({ type }) => type === 'stage.sealed').map(({ at }) => at);
  const startedAt = events.find(({ type }) => type === 'attempt.started').at;
  return { launchMs: (seals.at(-1) - seals[0]) / (seals.length - 1), firstMs: seals[0] - startedAt };
}

async function measureForm(bench, form, { flags = () => [], forbid = [], inputs }) {
  const box = bench.sandbox();
  box.forbid = forbid;
  const [files, length] = bench.small ? [500, 6] : [5000, 21];
  const plans = {
    large: await writeProject(box, 'large', { files, length, inputs }),
    small: await writeProject(box, 'small', { files: 1, length, inputs }),
  };
  const { child } = await box.daemon();
  // No digest is cached for a file that has only just been written.
  await sleep(100);
  const samples = { large: [], small: [] };
  for (let round = 0; round <= ROUNDS; round++) {
    for (const [size, plan] of Object.entries(plans)) {
      const command = tritium('run', plan, ...flags(`${size}-${round}`));
      const cpuBefore = usageOf(child.pid).cpuSeconds;
      const whole = await timed(box, [...command, '--fresh']);
      const cpuMs = 1000 * (usageOf(child.pid).cpuSeconds - cpuBefore);
      const repeated = await timed(box, command);
      // The first round fills the content store.
      if (round > 0)
        samples[size].push({ ...launchTimes(box), cpuMs, whole: whole.seconds, repeated: repeated.seconds });
    }
  }
  const added = (key) =>
    median(samples.large.map((each) => each[key])) - median(samples.small.map((each) => each[key]));
  const work = (what) => `What ${files.toLocaleString('en-US')} source files add to ${what}, ${form}`;
  const outsideLaunches = added('whole') - ((length - 1) * added('launchMs')) / 1000;
  return [
    measurement({
      work: work('a repeated submission'),
      ours: seconds(added('repeated')),
      target: { under: 1 },
    }),
    measurement({
      work: work('a further launch'),
      ours: milliseconds(added('launchMs')),
      target: { under: 50 },
      daemon_cpu_ms_per_run: added('cpuMs'),
    }),
    measurement({
      work: work('a new run with its first launch'),
      ours: seconds(outsideLaunches),
      first_launch_ms: added('firstMs'),
    }),
  ];
}

async function measure(bench) {
  const all = [];
  for (const [form, settings] of Object.entries(FORMS))
    all.push(...(await measureForm(bench, form, settings)));
  return all;
}

export const rows = [{ name: 'sources', about: 'a source tree of 5,000 files, beside one file', measure }];
