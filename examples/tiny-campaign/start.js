// What `npm start` runs: a whole campaign on the small teacher beside this file, with no network.
import { spawnSync } from 'node:child_process';
import { join } from 'node:path';

const here = import.meta.dirname;
const program = join(here, '../../bin/tritium.js');

function tritium(...words) {
  console.log(`\n$ tritium ${words.join(' ')}`);
  const { status } = spawnSync(process.execPath, [program, ...words], {
    cwd: here,
    // A ledger of its own keeps the example out of yours.
    env: { ...process.env, TRITIUM_HOME: join(here, 'out/home') },
    stdio: 'inherit',
  });
  if (status !== 0) process.exit(status ?? 1);
}

tritium('distill', 'teacher', '--text', 'moby-dick.txt', '--output', 'out/tiny');
tritium('status');
tritium('verify');
