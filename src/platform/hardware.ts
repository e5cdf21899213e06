import { execFile } from 'node:child_process';
import { cpus, hostname } from 'node:os';
import { promisify } from 'node:util';

const LISTING_TIMEOUT_MS = 30_000;

type Environment = Readonly<Record<string, string>>;

/** Returns the lines that nvidia-smi prints, or none if it is missing or fails. */
function askNvidiaSmi(environment: Environment, ...args: string[]): Promise<string[]> {
  return promisify(execFile)('nvidia-smi', args, { env: environment, timeout: LISTING_TIMEOUT_MS }).then(
    ({ stdout }) => stdout.split('\n').filter((line) => line.trim() !== ''),
    () => [],
  );
}

/**
 * Lists the cards by index. A card in MIG mode counts as its slices, which come last. CUDA's numbers then no
 * longer match nvidia-smi's, so every device goes by its UUID.
 */
async function installedGpus(environment: Environment): Promise<string[]> {
  const lines = await askNvidiaSmi(
    environment,
    '--query-gpu=index,uuid,mig.mode.current',
    '--format=csv,noheader',
  );
  const cards = lines.map((line) => {
    const [index = '', uuid = '', mig] = line.split(',').map((cell) => cell.trim());
    return { index, uuid, isSliced: mig === 'Enabled' };
  });
  if (!cards.some(({ isSliced }) => isSliced)) return cards.map(({ index }) => index);
  const listing = await askNvidiaSmi(environment, '-L');
  const slices = listing.flatMap((line) => /\(UUID: (MIG-[^)]+)\)/.exec(line)?.[1] ?? []);
  return [...cards.filter(({ isSliced }) => !isSliced).map(({ uuid }) => uuid), ...slices];
}

/** The devices that a submitter may use: CUDA_VISIBLE_DEVICES, or else all that nvidia-smi lists. */
export async function visibleGpus(environment: Environment): Promise<string[]> {
  const listed = environment.CUDA_VISIBLE_DEVICES?.split(/[,\s]+/) ?? (await installedGpus(environment));
  return [...new Set(listed)].filter((device) => !['', '-1', 'NoDevFiles'].includes(device));
}

let processor: string | undefined;

/** Identifies this machine, so that a later re-execution can tell whether it has the same hardware. */
export function thisMachine(): { host: string; processor: string } {
  processor ??= `${process.arch} ${cpus()[0]?.model ?? ''}`.trim();
  return { host: hostname(), processor };
}
