import { measurement, seconds } from '../support/measurements.js';
import { dvcFolder, DVC } from '../support/pipelines.js';
import { interleavedMedians, timed, tritium } from '../support/timing.js';

const FILES_PER_FOLDER = 1000;

/** Returns a shell command that writes that many files, each with a different number. */
function writer(files) {
  const size = FILES_PER_FOLDER;
  return `for n in $(seq 1 ${size} ${files}); do mkdir -p out/$n; seq $n $((n + ${size - 1})) | split -l 1 -a 3 -d - out/$n/; done; sync -f .`;
}

async function measure(bench) {
  const box = bench.sandbox();
  const files = bench.small ? 5000 : 100_000;
  await box.daemon();
  const plan = box.write('tritium/plan.json', {
    stages: { write: { run: writer(files), outputs: ['out/'] } },
  });
  // tritium keeps no copy of an output, so DVC's cache is turned off too.
  const dvc = await dvcFolder(box, 'dvc', {
    write: { cmd: writer(files), outs: [{ out: { cache: false } }] },
  });
  await timed(box, tritium('run', plan));
  await dvc('repro');
  const { ours, peer } = await interleavedMedians(3, {
    ours: () => timed(box, tritium('run', plan)),
    async peer() {
      const result = await dvc('repro');
      if (!result.stdout.includes('up to date')) throw new Error(`DVC ran its stage again: ${result.stdout}`);
      return result;
    },
  });
  return [
    measurement({
      work: `Re-running a finished plan with ${files.toLocaleString('en-US')} files`,
      ours: seconds(ours),
      beside: { name: `DVC ${DVC}`, ...seconds(peer) },
      target: { faster: 3 },
    }),
  ];
}

export const rows = [
  { name: 'rerun', about: 'a finished plan with 100,000 evidence files, beside DVC', measure },
];
