/**
 * Measures tritium against other tools and the machine's limits. docs/performance.md has the method.
 *
 *   npm run bench -- [--rows NAME,NAME] [--long] [--small] [--json] [--list]
 *
 * Each file in rows/ exports `rows`, a list of `{ name, about, long?, measure(bench) }`. `measure` returns
 * measurements (support/measurements.js), and `bench` is a Bench (support/bench.js).
 */
import { readdirSync } from 'node:fs';
import { availableParallelism, cpus, loadavg } from 'node:os';
import { Command } from 'commander';
import { Bench } from './support/bench.js';
import { table } from './support/measurements.js';

async function allRows() {
  const folder = new URL('rows/', import.meta.url);
  const files = readdirSync(folder).filter((name) => name.endsWith('.js'));
  const modules = await Promise.all(files.sort().map((name) => import(new URL(name, folder))));
  return modules.flatMap(({ rows }) => rows);
}

const program = new Command('npm run bench --')
  .option('--rows <names>', 'measure only these, separated by commas')
  .option('--long', 'add the rows that take from minutes to an hour')
  .option('--small', 'use small sizes, to try the bench itself; the numbers mean little')
  .option('--json', 'print JSON in place of the table')
  .option('--list', 'name the rows, and measure nothing')
  .parse();
const flags = program.opts();
const rows = await allRows();

if (flags.list) {
  for (const { name, about, long } of rows) console.log(`${name.padEnd(16)}${about}${long ? ' (long)' : ''}`);
  process.exit();
}

const named = (name) =>
  rows.find((row) => row.name === name) ??
  program.error(`there is no row "${name}"; --list names them`, { exitCode: 2 });
const chosen = flags.rows?.split(',').map(named) ?? rows.filter(({ long }) => flags.long || !long);

const machine = { processor: cpus()[0]?.model, cores: availableParallelism(), node: process.version };
const bench = new Bench({ small: flags.small === true });
for (const signal of ['SIGINT', 'SIGTERM'])
  process.once(signal, () => bench.close().finally(() => process.exit(130)));

const results = [];
for (const { name, about, measure } of chosen) {
  console.error(`${name}: ${about}`);
  const [load, started] = [loadavg()[0], performance.now()];
  const outcome = await bench.runRow(measure).then(
    (figures) => ({ figures }),
    (error) => ({ figures: [], error: error.message }),
  );
  results.push({ name, load, seconds: (performance.now() - started) / 1000, ...outcome });
}
await bench.close();

if (flags.json) {
  console.log(JSON.stringify({ machine, small: bench.small, rows: results }, null, 2));
} else {
  console.log(`${machine.processor}, ${machine.cores} cores, Node ${machine.node}`);
  if (bench.small) console.log('These are the --small sizes.');
  console.log(`\n${table(results.flatMap(({ figures }) => figures))}`);
}
for (const { name, error } of results.filter((result) => result.error !== undefined)) {
  console.error(`${name} was not measured: ${error}`);
  process.exitCode = 1;
}
