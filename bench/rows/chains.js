import { measurement, milliseconds, seconds } from '../support/measurements.js';
import { dvcFolder, DVC, snakemake, SNAKEMAKE } from '../support/pipelines.js';
import { interleavedMedians, timed, tritium } from '../support/timing.js';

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

async function compareLengths(bench) {
  const box = bench.sandbox();
  const [short, long] = bench.small ? [10, 100] : [100, 1000];
  await box.daemon();
  const times = await interleavedMedians(3, {
    short: (round) => runTritium(box, links(short), `short-${round}`),
    long: (round) => runTritium(box, links(long), `long-${round}`),
  });
  return [
    measurement({
      work: `A stage in a chain of ${long.toLocaleString('en-US')}`,
      ours: milliseconds((1000 * times.long) / long),
      beside: { name: `in a chain of ${short}`, ...milliseconds((1000 * times.short) / short) },
      target: { within: 1.2 },
    }),
  ];
}

export const rows = [
  { name: 'chain', about: '100 trivial stages, beside Snakemake, DVC and sh', measure: compareWithPeers },
  { name: 'long-chain', about: '1,000 trivial stages, beside 100', measure: compareLengths },
];
