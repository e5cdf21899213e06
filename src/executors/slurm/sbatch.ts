/** What is handed to sbatch: its options, the job's script and the job's environment. */
import { TritiumError } from '../../errors.js';
import type { FrozenSlurm } from './schema.js';
import type { LaunchFiles } from '../../platform/run-folder.js';
import { only, type Environment } from '../../protocol/environment.js';
import { warningOf } from './rules.js';

const MINUTE_MS = 60_000;
/** Slurm's limit is only a backstop. It leaves the guard time to start, and to sync the outputs. */
const SPARE_MINUTES = 2;
/** Slurm's clock starts before the guard's. */
const START_LAG_MS = 2000;

/** These describe the submitter's own machine or job, or would do what `args` may not. */
const NOT_FOR_JOBS =
  /^(CUDA_VISIBLE_DEVICES|SLURMD_NODENAME|SLURM_(?!CONF$|CONF_SERVER$|JWT$).*|SBATCH_(ARRAY_INX|CLUSTERS|ERROR|EXPORT|GET_USER_ENV|INPUT|SIGNAL|TIMELIMIT|WAIT))$/;

/** sbatch takes these for `--clusters`. Leaving them out would send the job to a cluster that was not asked for. */
function refuseOtherClusters(submitted: Environment): void {
  const name = ['SBATCH_CLUSTERS', 'SLURM_CLUSTERS'].find((each) => submitted[each]);
  if (name === undefined) return;
  throw new TritiumError(
    'input',
    `${name} is set, but tritium follows jobs only on the cluster that slurm.conf names; unset it, point SLURM_CONF at another cluster's file if you want that one, and repeat the command`,
  );
}

export function forJob(submitted: Environment, { cpus, gpus }: FrozenSlurm): Environment {
  refuseOtherClusters(submitted);
  return {
    ...only(submitted, (name) => !NOT_FOR_JOBS.test(name)),
    ...(gpus === 0 && { CUDA_VISIBLE_DEVICES: '' }),
    // Since Slurm 22.05, srun does not take this from the job.
    ...(cpus !== null && { SRUN_CPUS_PER_TASK: String(cpus) }),
  };
}

/** One label for each device of the whole job. */
export function deviceLabels({ nodes, gpus }: FrozenSlurm): string[] {
  return Array.from({ length: nodes * (gpus ?? 0) }, (_, index) => `slurm:${index}`);
}

/** Never 0, which to Slurm means no limit. With neither bound, the partition's default holds. */
function minutesFor({ time_ms }: FrozenSlurm, allowanceMs: number): number | null {
  const minutes = Math.min(
    Math.ceil(allowanceMs / MINUTE_MS) + SPARE_MINUTES,
    Math.floor((time_ms ?? Infinity) / MINUTE_MS),
  );
  return Number.isFinite(minutes) ? Math.max(1, minutes) : null;
}

/** The guard's flags that have the command stopped, with its grace, before `time` is up and Slurm gives only `KillWait`. */
export function timeLimitFlags({ time_ms }: FrozenSlurm, allowanceMs: number, graceMs: number): string[] {
  const limitMs = Math.floor((time_ms ?? Infinity) / MINUTE_MS) * MINUTE_MS;
  if (limitMs >= allowanceMs) return [];
  return ['--stop-after-ms', String(limitMs - START_LAG_MS - Math.min(graceMs, limitMs / 2))];
}

/** The guard's flags that have it pass Slurm's warning on as the signal that `args` names. */
export function warningFlags({ args }: FrozenSlurm): string[] {
  const warning = args.flatMap((each) => warningOf(each) ?? []).at(-1);
  return warning ? ['--warn-signal', String(warning.signal)] : [];
}

/** Slurm warns either the guard or the tasks. The guard must know, or a task that saves and exits 0 would seal. */
function toGuard(argument: string): string {
  const warning = warningOf(argument);
  return warning ? `--signal=${warning.onReservation ? 'R' : ''}B:USR1${warning.time}` : argument;
}

/** Slurm expands `%j` and the like in a file's name, unless that holds a backslash. */
function literalPath(path: string): string {
  return path.includes('\\') ? path.replaceAll('\\', '\\\\') : path.replaceAll('%', '%%');
}

export interface JobRequest {
  readonly name: string;
  readonly folder: string;
  readonly files: LaunchFiles;
  readonly slurm: FrozenSlurm;
  readonly allowanceMs: number;
}

/** The last of two like options wins, so ours follow the plan's. */
export function sbatchArguments({ name, folder, files, slurm, allowanceMs }: JobRequest): string[] {
  const { partition, account, nodes, cpus, memory, gpus, gpu_type, args } = slurm;
  const options = {
    partition,
    account,
    nodes,
    'ntasks-per-node': args.some((each) => each.startsWith('--ntasks')) ? null : 1,
    'cpus-per-task': cpus,
    mem: memory,
    gres: gpus ? `gpu:${gpu_type === null ? '' : `${gpu_type}:`}${gpus}` : null,
    time: minutesFor(slurm, allowanceMs),
    'job-name': name,
    chdir: folder,
    output: literalPath(files.log),
    'open-mode': 'append',
    export: 'ALL',
  };
  const ours = Object.entries(options).flatMap(([option, value]) =>
    value === null ? [] : [`--${option}=${value}`],
  );
  return [...args.map(toGuard), '--parsable', '--no-requeue', ...ours, files.script];
}

/** sbatch refuses a script that holds a carriage return. */
function quoted(word: string): string {
  return `'${word.replaceAll("'", `'\\''`).replaceAll('\r', `'"$(printf '\\r')"'`)}'`;
}

/** It holds no variable's value: the environment travels through Slurm alone. */
export function jobScript(folder: string, guardCommand: readonly string[]): string {
  // Slurm would go on in /tmp if it could not enter the folder.
  return `#!/bin/sh\ncd ${quoted(folder)} || exit\nexec ${guardCommand.map(quoted).join(' ')} --job "$SLURM_JOB_ID"\n`;
}
