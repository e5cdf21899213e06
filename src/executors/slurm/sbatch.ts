/** What is handed to sbatch: its options, the job's script and the job's environment. */
import { TritiumError } from '../../errors.js';
import { packagePath } from '../../platform/installation.js';
import { filterVariables, type Environment } from '../../protocol/environment.js';
import type { LaunchLimits, LaunchOrder } from '../executor.js';
import { guardCommand, limitFlag } from '../guard.js';
import type { JobFiles } from './job-files.js';
import { parseWarning } from './rules.js';
import type { FrozenSlurm } from './schema.js';

const MINUTE_MS = 60_000;
/** Slurm's limit is only a backstop. It leaves the guard time to start, and to sync the outputs. */
const SPARE_MINUTES = 2;
/** Slurm's clock starts before the guard's. */
const START_LAG_MS = 2000;

/** Variables that describe the submitter's own machine or job, or would do what `args` may not. */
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

export function jobEnvironment(submitted: Environment, { cpus, gpus }: FrozenSlurm): Environment {
  refuseOtherClusters(submitted);
  return {
    ...filterVariables(submitted, (name) => !NOT_FOR_JOBS.test(name)),
    ...(gpus === 0 && { CUDA_VISIBLE_DEVICES: '' }),
    // Since Slurm 22.05, srun does not take this from the job.
    ...(cpus !== null && { SRUN_CPUS_PER_TASK: String(cpus) }),
  };
}

/** Returns the job's time limit. It is never 0, which means no limit to Slurm. With null, the partition's default holds. */
function limitMinutes({ time_ms }: FrozenSlurm, allowanceMs: number): number | null {
  const minutes = Math.min(
    Math.ceil(allowanceMs / MINUTE_MS) + SPARE_MINUTES,
    Math.floor((time_ms ?? Infinity) / MINUTE_MS),
  );
  return Number.isFinite(minutes) ? Math.max(1, minutes) : null;
}

/** Returns the flags that make the guard stop the command one grace before `time`, after which Slurm gives only `KillWait`. */
function timeLimitFlags({ time_ms }: FrozenSlurm, allowanceMs: number, graceMs: number): string[] {
  const limitMs = Math.floor((time_ms ?? Infinity) / MINUTE_MS) * MINUTE_MS;
  if (limitMs >= allowanceMs) return [];
  return ['--stop-after-ms', String(limitMs - START_LAG_MS - Math.min(graceMs, limitMs / 2))];
}

/** Returns the flags that make the guard pass Slurm's warning on as the signal that `args` names. */
function warningFlags({ args }: FrozenSlurm): string[] {
  const warning = args.flatMap((each) => parseWarning(each) ?? []).at(-1);
  return warning ? ['--warn-signal', String(warning.signal)] : [];
}

/** Redirects a `--signal` to the guard. Slurm warns either the guard or the tasks, and the guard must know, or a task that saves and exits 0 would seal. */
function toGuard(argument: string): string {
  const warning = parseWarning(argument);
  return warning ? `--signal=${warning.onReservation ? 'R' : ''}B:USR1${warning.time}` : argument;
}

/** Slurm expands `%j` and the like in a file's name, unless that holds a backslash. */
function literalPath(path: string): string {
  return path.includes('\\') ? path.replaceAll('\\', '\\\\') : path.replaceAll('%', '%%');
}

interface JobRequest extends LaunchLimits {
  readonly name: string;
  readonly folder: string;
  readonly files: JobFiles;
  readonly slurm: FrozenSlurm;
}

/** Returns sbatch's arguments. The last of two equal options wins, so tritium's follow the plan's. */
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
    time: limitMinutes(slurm, allowanceMs),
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

/** Returns the script's lines that make Slurm report each task of srun, which it starts outside the job's sandbox. */
function taskPrologLines(files: JobFiles, { sandbox }: LaunchOrder): string[] {
  if (!sandbox) return [];
  // srun passes variables with this prefix on to its tasks even with --export=NONE.
  return [
    `export SLURM_TASK_PROLOG=${quoted(packagePath('bin/slurm-task-prolog'))}`,
    `export SLURM_TRITIUM_MARK=${quoted(files.taskMark)}`,
    ...(sandbox.method === 'required' ? ['export SLURM_TRITIUM_REFUSE_TASKS=1'] : []),
  ];
}

/** Returns the script that runs the guard. It holds no variable's value, since the environment travels through Slurm. */
export function jobScript(request: JobRequest, order: LaunchOrder): string {
  const { folder, files, slurm, allowanceMs, graceMs, fence } = request;
  const command = [
    ...[...guardCommand(files, order, graceMs), '--until-exists', files.stopRequest],
    ...limitFlag('--allowance-ms', allowanceMs),
    ...(fence ? ['--fence', fence.path, '--reserve-ms', String(fence.reserveMs)] : []),
    ...timeLimitFlags(slurm, allowanceMs, graceMs),
    ...warningFlags(slurm),
  ];
  return [
    '#!/bin/sh',
    // Slurm would continue in /tmp if it could not enter the folder.
    `cd ${quoted(folder)} || exit`,
    ...taskPrologLines(files, order),
    `exec ${command.map(quoted).join(' ')} --job "$SLURM_JOB_ID"\n`,
  ].join('\n');
}
