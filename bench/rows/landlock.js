import { mkdirSync, rmSync } from 'node:fs';
import { writeSandbox } from '../../dist/executors/guard.js';
import { builtPath } from '../../dist/platform/installation.js';
import { measurement, milliseconds } from '../support/measurements.js';
import { metered } from '../support/timing.js';

const OPEN_PY = `import os, sys
path, processes, opens = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
os.mkdir("new")
open("new/file", "w").close()
for _ in range(processes):
    if os.fork() == 0:
        for _ in range(opens // processes):
            os.close(os.open(path, os.O_RDONLY))
        os._exit(0)
sys.exit(any([os.wait()[1] for _ in range(processes)]))
`;

/** The processor time of a guard and its stage, which opens one file again and again. */
async function cpuSeconds(box, method, args) {
  for (const name of ['new', 'launch']) rmSync(box.path(name), { recursive: true, force: true });
  const folder = box.path('launch');
  mkdirSync(folder);
  writeSandbox({ folder }, { hidden: [folder], exposed: [], mounts: [] });
  const guard = [builtPath('tritium-guard'), '--folder', folder, '--sandbox', `${folder}/sandbox`];
  const stage = ['python3', 'open.py', ...args].flatMap((word) => ['--run', String(word)]);
  return (await metered(box, [...guard, '--isolation', method, ...stage])).cpuSeconds;
}

async function measure(bench) {
  const box = bench.sandbox();
  box.write('open.py', OPEN_PY);
  box.write('old/file', '');
  const opens = bench.small ? 4000 : 48_000;
  const all = [];
  for (const folder of ['old', 'new']) {
    for (const processes of [1, 16]) {
      const args = [`${folder}/file`, processes, opens];
      const added = (await cpuSeconds(box, 'landlock', args)) - (await cpuSeconds(box, 'none', args));
      const work = `Processor time that Landlock adds to 1,000 opens in ${folder} folders, ${processes} at a time`;
      all.push(measurement({ work, ours: milliseconds((1e6 * added) / opens) }));
    }
  }
  return all;
}

export const rows = [{ name: 'landlock', about: "opening files through the guard's broker", measure }];
