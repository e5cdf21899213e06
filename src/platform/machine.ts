import { cpus, hostname } from 'node:os';

let processor: string | undefined;

/** What a later re-execution is compared with, to tell whether it ran on the same hardware. */
export function thisMachine(): { host: string; processor: string } {
  processor ??= `${process.arch} ${cpus()[0]?.model ?? ''}`.trim();
  return { host: hostname(), processor };
}
