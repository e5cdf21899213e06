import { cpus, hostname } from 'node:os';

let processor: string | undefined;

/** Identifies this machine, so that a later re-execution can tell whether it has the same hardware. */
export function thisMachine(): { host: string; processor: string } {
  processor ??= `${process.arch} ${cpus()[0]?.model ?? ''}`.trim();
  return { host: hostname(), processor };
}
