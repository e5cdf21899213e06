/** Times whole programs, from spawn to exit. */
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { TRITIUM } from '../../test/support/sandbox.js';

/** Runs a program in a sandbox, and throws unless it succeeds. Returns its seconds and standard output. */
export async function timed(box, [command, ...args], options) {
  const started = performance.now();
  const { status, stdout, stderr } = await box.spawn(command, args, options).done;
  const seconds = (performance.now() - started) / 1000;
  if (status !== 0) throw new Error(`${[command, ...args].join(' ')} exited ${status}: ${stderr || stdout}`);
  return { seconds, stdout };
}

/** Like `timed`, and adds the CPU time and peak memory that GNU time reports. */
export async function metered(box, command, options) {
  const report = join(box.root, 'time.txt');
  const result = await timed(box, ['time', '-f', '%U %S %M', '-o', report, ...command], options);
  const [user, system, kibibytes] = readFileSync(report, 'utf8').split(' ').map(Number);
  return { ...result, cpuSeconds: user + system, peakBytes: kibibytes * 1024 };
}

export function tritium(...args) {
  return [process.execPath, TRITIUM, ...args];
}

export function median(values) {
  return values.toSorted((a, b) => a - b)[values.length >> 1];
}

/**
 * Returns the median seconds of each of `sides`, which are functions that return `{ seconds }`.
 * The sides are interleaved, so that a change in the machine's load affects all of them.
 */
export async function interleavedMedians(rounds, sides) {
  const times = Object.fromEntries(Object.keys(sides).map((name) => [name, []]));
  for (let round = 0; round < rounds; round++) {
    for (const [name, side] of Object.entries(sides)) times[name].push((await side(round)).seconds);
  }
  return Object.fromEntries(Object.entries(times).map(([name, all]) => [name, median(all)]));
}

const TICKS_PER_SECOND = 100;

/** Returns a running process's CPU time and memory use so far. */
export function usageOf(pid) {
  const status = readFileSync(`/proc/${pid}/status`, 'utf8');
  const bytes = (name) => 1024 * Number(new RegExp(`${name}:\\s+(\\d+)`).exec(status)[1]);
  const fields = readFileSync(`/proc/${pid}/stat`, 'utf8').split(') ').at(-1).split(' ');
  const cpuSeconds = (Number(fields[11]) + Number(fields[12])) / TICKS_PER_SECOND;
  return { cpuSeconds, residentBytes: bytes('VmRSS'), peakBytes: bytes('VmHWM') };
}
