import { execFile } from 'node:child_process';
import { cpus, hostname } from 'node:os';
import { promisify } from 'node:util';

const LISTING_TIMEOUT_MS = 30_000;

/** The devices that a submitter may use: CUDA_VISIBLE_DEVICES, or else all that nvidia-smi lists. */
export async function visibleGpus(environment: Readonly<Record<string, string>>): Promise<string[]> {
  const listed =
    environment.CUDA_VISIBLE_DEVICES ??
    (await promisify(execFile)('nvidia-smi', ['--query-gpu=index', '--format=csv,noheader'], {
      env: environment,
      timeout: LISTING_TIMEOUT_MS,
    }).then(
      ({ stdout }) => stdout,
      () => '',
    ));
  return [...new Set(listed.split(/[,\s]+/))].filter((device) => !['', '-1', 'NoDevFiles'].includes(device));
}

let processor: string | undefined;

/** Identifies this machine, so that a later re-execution can tell whether it has the same hardware. */
export function thisMachine(): { host: string; processor: string } {
  processor ??= `${process.arch} ${cpus()[0]?.model ?? ''}`.trim();
  return { host: hostname(), processor };
}
