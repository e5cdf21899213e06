/** The submitter's environment: the one thing that a resume needs from outside the ledger. */
import { readdirSync, rmSync } from 'node:fs';
import { basename, delimiter, dirname, join } from 'node:path';
import { z } from 'zod';
import type { FrozenPlan, FrozenService } from '../events/frozen-plan.js';
import { makeFolder, readTextIfPresent, writeDurably } from '../platform/files/durable.js';
import type { Home } from '../platform/home.js';
import { packagePath } from '../platform/installation.js';
import { isFolder, PRIVATE_FOLDER } from '../platform/run-folder.js';
import { decryptSecrets, encryptSecrets, secretValues } from '../platform/secrets.js';
import type { RunState } from '../projections/run/state.js';
import { processSettings } from './process-settings.js';

export type Environment = Readonly<Record<string, string>>;

const saved = z.object({
  version: z.literal(1),
  variables: z.record(z.string(), z.string()),
  gpus: z.array(z.string()),
  process: processSettings.optional(),
  /** For a plan with `secrets`, this holds the variables. */
  encrypted: z.string().optional(),
});
export type Submitter = Omit<z.infer<typeof saved>, 'version' | 'encrypted'>;

/** These variables describe the submitting process itself, and would mislead a stage. */
const NOT_PASSED_ON =
  /^(TRITIUM_(EVENTS|RESUME|LAUNCH|RUN|STAGE|ATTEMPT|IMPORTS)|NOTIFY_SOCKET|JOURNAL_STREAM|(LISTEN|WATCHDOG)_.*|OLDPWD)$/;
const KEPT_FOR_SERVICES = /^(PATH|HOME|USER|LOGNAME|LANG|LC_\w+|TZ|TMPDIR|CUDA_VISIBLE_DEVICES)$/;

export function filterVariables(
  variables: Environment,
  keeps: (name: string) => boolean,
): Record<string, string> {
  return Object.fromEntries(Object.entries(variables).filter(([name]) => keeps(name)));
}

export function ownEnvironment(): Environment {
  return process.env as Environment;
}

export function passedOn(variables: Environment): Record<string, string> {
  return filterVariables(variables, (name) => !NOT_PASSED_ON.test(name));
}

export function saveSubmitter(
  home: Home,
  run: string,
  submitter: Submitter,
  secrets: readonly string[] = [],
): void {
  const { variables } = submitter;
  const hidden = (): object => {
    const values = new Set([...secretValues(home, run), ...secrets.flatMap((name) => variables[name] ?? [])]);
    return { variables: {}, encrypted: encryptSecrets({ variables, values: [...values] }) };
  };
  const text = JSON.stringify({ version: 1, ...submitter, ...(secrets.length > 0 && hidden()) });
  makeFolder(dirname(home.environment(run)), 0o700);
  writeDurably(home.environment(run), text, 0o600);
}

export function loadSubmitter(home: Home, run: string): Submitter | undefined {
  try {
    const { data } = saved.safeParse(JSON.parse(readTextIfPresent(home.environment(run)) ?? 'null'));
    if (data?.encrypted === undefined) return data;
    const { encrypted, ...submitter } = data;
    const secrets = decryptSecrets(encrypted);
    return secrets && { ...submitter, variables: secrets.variables };
  } catch (error) {
    if (error instanceof SyntaxError) return undefined;
    throw error;
  }
}

/** Deletes a run's saved environment. That may hold secrets, so it is kept only while a daemon might resume the run. */
export function forgetSubmitter(home: Home, run: string): void {
  rmSync(home.environment(run), { force: true });
}

/** The ids of the runs whose environment is kept. */
export function runsWithSubmitter(home: Home): string[] {
  const [folder, ending] = [dirname(home.environment('')), basename(home.environment(''))];
  const names = isFolder(folder) ? readdirSync(folder) : [];
  return names.filter((name) => name.endsWith(ending)).map((name) => name.slice(0, -ending.length));
}

/** A service often has its own interpreter, which the submitter's PYTHONPATH and similar variables would break. */
export function serviceEnvironment(
  variables: Environment,
  service: FrozenService,
  { secrets = [] }: FrozenPlan,
): Environment {
  return filterVariables(
    variables,
    (name) => KEPT_FOR_SERVICES.test(name) || [...service.inherit, ...secrets].includes(name),
  );
}

/** Adds tritium's Python modules at the end of PYTHONPATH, so that the user's own copy takes precedence. */
export function withStageModules(variables: Environment): Environment {
  const [given, ours] = [variables.PYTHONPATH, packagePath('python/stage')];
  return { ...variables, PYTHONPATH: given ? `${given}${delimiter}${ours}` : ours };
}

/** Where Python keeps its bytecode for launches that read sources beside the user's own `__pycache__`. */
export function bytecodeFolder(run: RunState): string {
  return join(run.folder, PRIVATE_FOLDER, 'pycache', 'shared');
}
