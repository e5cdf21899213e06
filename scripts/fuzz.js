// Runs the property tests of test/fuzz/ for longer than `npm test` does, and counts their inputs.
//   node scripts/fuzz.js [SECONDS [SEED [AVA_ARGUMENT...]]]    SECONDS is for each property; the seed repeats a run
import { spawn } from 'node:child_process';
import { randomInt } from 'node:crypto';
import { once } from 'node:events';
import { join } from 'node:path';

const [seconds = '30', seed = String(randomInt(2 ** 31)), ...rest] = process.argv.slice(2);
if (!(Number(seconds) > 0) || !/^\d+$/.test(seed)) throw new Error('give seconds above 0, and a whole seed');

const flags = ['--concurrency=1', `--timeout=${Math.ceil(Number(seconds)) + 120}s`];
const ava = spawn('npx', ['ava', ...flags, ...(rest.length > 0 ? rest : ['test/fuzz'])], {
  cwd: join(import.meta.dirname, '..'),
  env: { ...process.env, TRITIUM_FUZZ_SECONDS: seconds, TRITIUM_FUZZ_SEED: seed },
  stdio: ['ignore', 'pipe', 'inherit'],
});
let output = '';
ava.stdout.setEncoding('utf8').on('data', (text) => {
  output += text;
  process.stdout.write(text);
});
const [status] = await once(ava, 'close');

const counts = [...output.matchAll(/ (\d+) inputs$/gm)].map(([, count]) => Number(count));
console.log(
  `${counts.reduce((sum, count) => sum + count, 0)} inputs to ${counts.length} properties, from seed ${seed}`,
);
process.exitCode = status ?? 1;
