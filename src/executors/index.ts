/** The list of executors. Everything outside this folder reaches them through here. */
import { z } from 'zod';
import { TritiumError } from '../errors.js';
import type { FrozenStage, JobSize } from '../events/frozen-plan.js';
import { definedAs } from '../formats/schema.js';
import { placementKeys, placementOf } from '../projections/run/placement.js';
import type { Executor, Host, LaunchHandle, LaunchTarget, PlanKey } from './executor.js';
import { local } from './local/executor.js';
import { slurm } from './slurm/executor.js';

// prettier-ignore
export const EXECUTORS = [
  local,
  slurm,
] as readonly Executor[];

export function findExecutor(name: string): Executor {
  const executor = EXECUTORS.find((each) => each.name === name);
  if (executor) return executor;
  throw new TritiumError('input', `this daemon has no executor ${name}; restart it from a tritium that does`);
}

/** One daemon's connections to the executors, each made on first use. */
export class Executors {
  private readonly connections = new Map<string, (target: LaunchTarget) => LaunchHandle>();

  constructor(private readonly host: Host) {}

  /** Returns a handle on a launch, by default one on this machine. */
  attach(target: LaunchTarget, executor = placementOf().name): LaunchHandle {
    const attach = this.connections.get(executor) ?? findExecutor(executor).connect(this.host);
    this.connections.set(executor, attach);
    return attach(target);
  }
}

/** The executors that a plan or a recipe's config can choose, each by a key of its name. */
export const EXECUTOR_KEYS = EXECUTORS.flatMap(({ name, capabilities, planKey }) =>
  planKey ? [{ ...planKey, key: name, capabilities }] : [],
);

/** What a plan, stage or config has under an executor's key. `false` opts out of the plan's choice. */
type Choice = Partial<JobSize> | false | undefined;

function choiceSchema(key: string, { schema }: PlanKey): z.ZodType<Choice> {
  return z
    .unknown()
    .meta(definedAs(key))
    .transform((written, context): Choice => {
      if (typeof written === 'boolean') return written && {};
      const parsed = schema.safeParse(written);
      if (parsed.success) return parsed.data;
      for (const issue of parsed.error.issues) context.addIssue({ ...issue });
      return z.NEVER;
    });
}

/** Returns the executors' keys, to spread into the shape of a zod object. Read them back with `chosenExecutors`. */
export function executorShape(level: keyof PlanKey['descriptions']): object {
  return Object.fromEntries(
    EXECUTOR_KEYS.map((each) => [
      each.key,
      choiceSchema(each.key, each).optional().describe(each.descriptions[level]),
    ]),
  );
}

export interface ChosenExecutor {
  readonly key: string;
  /** The nodes and GPUs that were written under the key, if any. */
  readonly asked: Partial<JobSize>;
  /** Returns the frozen stage's keys for this executor. `size` replaces what was asked, for a recipe that sizes its stages. */
  freeze(size?: JobSize): Partial<FrozenStage>;
}

/**
 * Returns the executors that a parsed plan or config asks for. None means the daemon's machine, and the caller must
 * refuse more than one. With `stage`, that stage's choice wins, and its keys replace the plan's one by one.
 */
export function chosenExecutors(plan: object, stage: { gpus?: number } = {}): ChosenExecutor[] {
  const [shared, own] = [plan as Record<string, Choice>, stage as Record<string, Choice>];
  const hasOwn = EXECUTOR_KEYS.some(({ key }) => own[key]);
  return EXECUTOR_KEYS.filter(({ key }) => own[key] ?? (!hasOwn && shared[key])).map((executor) => {
    const { key, capabilities } = executor;
    const asked = { ...shared[key], ...(stage.gpus !== undefined && { gpus: stage.gpus }), ...own[key] };
    return {
      key,
      asked,
      freeze: (size) => placementKeys({ name: key, capabilities, settings: executor.freeze(asked, size) }),
    };
  });
}

/** Returns why a frozen stage cannot run where it asks to. It trusts nothing, since a program may have built the stage. */
export function placementProblem(stage: FrozenStage): { key: string; message: string } | undefined {
  const { name: key, capabilities, settings } = placementOf(stage);
  const executor = findExecutor(key);
  const { queues, ownClock } = executor.capabilities;
  if (queues !== capabilities.queues || ownClock !== capabilities.ownClock)
    return { key, message: `the executor ${key} has other capabilities than the plan says; freeze it again` };
  if ((queues || ownClock) && stage.uses.length > 0) {
    return {
      key: 'uses',
      message: `a service listens only on the daemon's machine, where a job cannot reach it, and would spend the budget while the job is queued; start it inside the stage's command, or give the stage \`${key}: false\``,
    };
  }
  const parsed = executor.planKey?.frozen.safeParse(settings);
  if (parsed?.error) return { key, message: `\`${key}\` is invalid: ${z.prettifyError(parsed.error)}` };
  const message = executor.planKey?.problem?.(settings);
  return message === undefined ? undefined : { key, message };
}

/** Returns the command prefix that starts a process on node `{node}`, if this process is part of a job. */
export function nodeLauncher(environment: NodeJS.ProcessEnv): string | undefined {
  return EXECUTORS.map((executor) => executor.nodeLauncher?.(environment)).find(Boolean);
}
