import { measurement, milliseconds, seconds } from '../support/measurements.js';
import { dvcFolder, DVC, snakemake, SNAKEMAKE } from '../support/pipelines.js';
import { interleavedMedians, timed, tritium, usageOf } from '../support/timing.js';

/** Returns a chain of stages, each of which copies the previous stage's file. */
function links(length) {
  return Array.from({ length }, (_, index) => {
    const [input, output] = [index > 0 ? `f${index - 1}` : undefined, `f${index}`];
    return { name: `s${index}`, input, output, command: `${input ? `cat ${input}` : 'echo x'} > ${output}` };
  });
}

function runTritium(box, chain, folder) {
  const stages = chain.map(({ name, command, output }) => [name, { run: command, outputs: [output] }]);
  return timed(box, tritium('run', box.write(`${folder}/plan.json`, { stages: Object.fromEntries(stages) })));
}

function runSnakemake(box, chain, folder) {
  const rules = chain.map(
    ({ name, input, output, command }) =>
      `rule ${name}:\n${input ? `  input: "${input}"\n` : ''}  output: "${output}"\n  shell: "${command}"\n`,
  );
  box.write(`${folder}/Snakefile`, rules.join(''));
  return snakemake(box, folder, '--cores', '1', chain.at(-1).output);
}

async function runDvc(box, chain) {
  const stages = chain.map(({ name, input, output, command }) => [
    name,
    { cmd: command, deps: input ? [input] : [], outs: [output] },
  ]);
  const dvc = await dvcFolder(box, 'dvc', Object.fromEntries(stages));
  return dvc('repro');
}

function runShell(box, chain, folder) {
  box.write(`${folder}/chain.sh`, chain.map(({ command }) => `sh -c '${command}'\n`).join(''));
  return timed(box, ['sh', '-e', 'chain.sh'], { cwd: box.path(folder) });
}

async function compareWithPeers(bench) {
  const box = bench.sandbox();
  const chain = links(bench.small ? 10 : 100);
  await box.daemon();
  const times = await interleavedMedians(5, {
    ours: (round) => runTritium(box, chain, `tritium-${round}`),
    snakemake: (round) => runSnakemake(box, chain, `snakemake-${round}`),
    shell: (round) => runShell(box, chain, `shell-${round}`),
  });
  const dvc = await runDvc(box, chain);
  const beside = (name, value, target) =>
    measurement({
      work: `Chain of ${chain.length} stages`,
      ours: seconds(times.ours),
      beside: { name, ...seconds(value) },
      target,
    });
  return [
    beside(`Snakemake ${SNAKEMAKE}`, times.snakemake, { faster: 2.5 }),
    beside(`DVC ${DVC}, run once`, dvc.seconds, { faster: 20 }),
    beside('a sh loop', times.shell),
  ];
}

/** The long chain runs once, between two short ones, after a first that warms the daemon up. */
async function compareLengths(bench) {
  const box = bench.sandbox();
  const [short, long] = bench.small ? [10, 100] : [500, 5000];
  const { child } = await box.daemon();
  const perStage = async (length, folder) => {
    const cpuBefore = usageOf(child.pid).cpuSeconds;
    const { seconds: wall } = await runTritium(box, links(length), folder);
    const cpu = usageOf(child.pid).cpuSeconds - cpuBefore;
    return { wall: (1000 * wall) / length, cpu: (1000 * cpu) / length };
  };
  await perStage(short / 2, 'warm-up');
  const before = await perStage(short, 'before');
  const ours = await perStage(long, 'long');
  const after = await perStage(short, 'after');
  const compared = (key, work) =>
    measurement({
      work,
      ours: milliseconds(ours[key]),
      beside: { name: `in a chain of ${short}`, ...milliseconds((before[key] + after[key]) / 2) },
      target: { within: 1.2 },
    });
  return [
    compared('wall', `A stage in a chain of ${long.toLocaleString('en-US')}`),
    compared('cpu', "The daemon's CPU time for it"),
  ];
}

export const rows = [
  { name: 'chain', about: '100 trivial stages, beside Snakemake, DVC and sh', measure: compareWithPeers },
  { name: 'long-chain', about: '5,000 trivial stages, beside 500', measure: compareLengths },
];
