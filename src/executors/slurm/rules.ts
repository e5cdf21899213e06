/** What a Slurm stage may not ask for. */
import { constants } from 'node:os';
import type { FrozenSlurm } from './schema.js';

/** The options of sbatch that have a key of their own. */
const KEY_OF_OPTION: Readonly<Record<string, string>> = {
  partition: 'partition',
  account: 'account',
  nodes: 'nodes',
  'cpus-per-task': 'cpus',
  mem: 'memory',
  time: 'time',
};

/** Options that would rename, repeat or hide the job, take its log or environment away, or keep sbatch from submitting it. */
const RESERVED_OPTIONS = [
  ...['job-name', 'array', 'requeue', 'no-requeue', 'clusters', 'uid', 'gid'],
  ...['chdir', 'input', 'output', 'error', 'open-mode', 'export', 'export-file', 'get-user-env'],
  ...['wrap', 'wait', 'test-only', 'parsable', 'quiet', 'help', 'usage', 'version'],
];

function optionName(argument: string): string | undefined {
  return /^--([a-z][a-z-]*)(=|$)/.exec(argument)?.[1];
}

export interface Warning {
  readonly signal: number;
  readonly onReservation: boolean;
  /** As written, such as `@120`, or empty. */
  readonly time: string;
}

/** Parses `--signal=[R][B:]SIGNAL[@SECONDS]`. An unreadable one is left for sbatch to refuse. */
export function parseWarning(argument: string): Warning | undefined {
  const match = /^--si(?:g|gn|gna|gnal)?=(?:([RB]{1,2}):)?(?:SIG)?(\w+)(@\d+)?$/i.exec(argument);
  const [, flags = '', name = '', time = ''] = match ?? [];
  const numbers: Readonly<Record<string, number | undefined>> = constants.signals;
  const signal = /^\d+$/.test(name) ? Number(name) : numbers[`SIG${name.toUpperCase()}`];
  return signal ? { signal, onReservation: /r/i.test(flags), time } : undefined;
}

/** Returns why an argument may not go to sbatch, which also accepts any unambiguous prefix of an option's name. */
export function argumentProblem(argument: string): string | undefined {
  const option = optionName(argument);
  if (option === undefined) return `${argument} is not one long option; write it like --qos=high`;
  const keyed = Object.entries(KEY_OF_OPTION).find(([name]) => name.startsWith(option));
  if (keyed) return `--${keyed[0]} has a key of its own; write \`${keyed[1]}\` under \`slurm\``;
  const reserved = RESERVED_OPTIONS.find((name) => name.startsWith(option));
  return reserved && `--${reserved} would change how tritium runs and finds its job; remove it`;
}

export function settingsProblem({ gpus, args }: FrozenSlurm): string | undefined {
  if ((gpus ?? 0) > 0 && args.some((each) => /^--(gres?|gpus.*?)=/.test(each)))
    return '`gpus` and `args` both ask for devices; keep one of them';
  return args.map(argumentProblem).find((problem) => problem !== undefined);
}
