/** A plan as the ledger stores it: every default filled in, every `each` unrolled, every need explicit. */
import { z } from 'zod';
import { frozenSelect } from './selection.js';
import { isolationSetting } from './sources.js';
import { count, json, milliseconds, positive, text } from './values.js';

export { SELECT_COMMAND } from './selection.js';

/**
 * A string runs through the plan's shell; a list runs without a shell. `{{tritium}}`, `{{port}}` and the names
 * of services are filled in at each launch, and `{{{{` is a literal `{{`.
 */
const command = z.union([text, z.array(z.string()).min(1)]);
export type Command = z.infer<typeof command>;

const environment = z.record(z.string(), z.string());

/** Values as they were typed, so `1e-3` stays `1e-3`. */
const parameters = z.record(z.string(), z.string());

/** An executor's frozen settings. Its own schema checks the other keys. `gpus` counts those of each node. */
const settings = z.looseObject({ nodes: positive, gpus: count.nullable() });
export type JobSize = Pick<z.infer<typeof settings>, 'nodes' | 'gpus'>;

const placement = z.strictObject({
  name: text,
  capabilities: z.strictObject({
    /** A launch may wait before it starts, at no cost. */
    queues: z.boolean(),
    /** A launch runs on another machine, whose clocks, boots and file caches are not the daemon's. */
    ownClock: z.boolean(),
  }),
  settings,
});
export type Placement = z.infer<typeof placement>;

const frozenStage = z.strictObject({
  name: text,
  run: command,
  check: command.nullable(),
  env: environment,
  /** Earlier stages only, so the array is already in an order that can run. */
  needs: z.array(text),
  uses: z.array(text),
  /** Every frozen input that affects this stage, including the plan's own. */
  inputs: z.array(text),
  outputs: z.array(z.strictObject({ path: text, atomic: z.boolean() })),
  keep: z.array(text),
  /** How many of its reported checkpoints stay on disk. With null, none is ever pruned. */
  keep_checkpoints: positive.nullable(),
  limit_ms: positive.nullable(),
  /** How long a launch may show no progress, metric or output. */
  stall_ms: positive.optional(),
  /** The most memory that a launch's processes may hold together. */
  memory_bytes: positive.optional(),
  reserve_ms: milliseconds,
  retries: count,
  gpus: count.nullable(),
  every_attempt: z.boolean(),
  /** Its outputs depend on nothing but its inputs and its needs' outputs, so an auditor may run it again. */
  deterministic: z.boolean(),
  /** It may take the outputs of an equal stage that another run has sealed. */
  reuse: z.literal(true).optional(),
  /** At most `width` stages of one lane run at once. */
  lane: z.strictObject({ name: text, width: positive }).nullable(),
  /** For a member of `each`: its own values. Plans that were frozen before this key existed lack it. */
  parameters: parameters.optional(),
  /** It may fail for good without failing the run. */
  optional: z.literal(true).optional(),
  /** It runs even if all of its `needs` are passed over. Without this it is skipped once a whole group of them is. */
  only_follows: z.literal(true).optional(),
  /** Its outputs are whatever it creates in the run's own folder, and stay there between launches, as `keep` paths do. */
  collects: z.literal(true).optional(),
  select: frozenSelect.optional(),
  /** Overrides the plan's. Read it with `isolationOf`. */
  isolation: isolationSetting.optional(),
  /** Where it runs, if not on the daemon's machine. Read these two with `placementOf`. */
  executor: placement.optional(),
  slurm: settings.optional(),
});
export type FrozenStage = z.infer<typeof frozenStage>;

const frozenService = z.strictObject({
  name: text,
  run: command,
  env: environment,
  inherit: z.array(text),
  ready: text.nullable(),
  timeout_ms: positive,
});
export type FrozenService = z.infer<typeof frozenService>;

/** Selects the files of an input folder that count. Outputs, `keep` paths, holdouts and the plan file never do. */
const filter = z.strictObject({
  path: text,
  /** Relative to `path`. */
  globs: z.array(text),
  /** For `.`: besides what the globs match, every file counts that git does not ignore. */
  project: z.boolean(),
});
export type Filter = z.infer<typeof filter>;

export const frozenPlan = z.strictObject({
  version: z.literal(1),
  name: text,
  recipe: text.nullable(),
  /** A recipe's settings. Stages get them through their resume file; changing them affects every stage. */
  params: json,
  /** The user's parameters. They are already filled into commands, `env` and paths. */
  parameters: parameters.optional(),
  /** The names of the `parameters` whose values came from `--set`, and not from the plan file. */
  overridden: z.array(text).optional(),
  budget: z.strictObject({
    wall_ms: positive.nullable(),
    grace_ms: milliseconds.nullable(),
    deadline: count.nullable(),
  }),
  amendable: z.boolean(),
  parallel: positive,
  /** Relative to the run's folder unless absolute, like every other path here. */
  inputs: z.array(text),
  /** An input folder without one counts whole. */
  filters: z.array(filter).optional(),
  /** The inputs that a stage may use only if it comes after every `select`. */
  holdouts: z.array(text).optional(),
  ignore: z.array(text),
  /** Files that the daemon writes for a recipe, claimed like outputs. */
  claims: z.array(text),
  /** Lock files, held for a whole attempt, that keep out other homes and other programs. */
  locks: z.array(text),
  /** The arguments before a text command, or `strict` for the default. If absent, they are `/bin/sh -c`. */
  shell: z.union([z.literal('strict'), z.array(z.string()).min(1)]).optional(),
  /** The names of variables that every launch gets from the submitter, and whose values are masked. */
  secrets: z.array(text).optional(),
  /** If absent, no launch is isolated. */
  isolation: isolationSetting.optional(),
  /** The run works on copies of its sources in a folder of its own. Its working tree is the folder of its plan file. */
  own_folder: z.literal(true).optional(),
  /**
   * It was made from a command line, so nothing says where its stage writes, and all its writes are kept in its own folder.
   * `results` are the project's paths that hold earlier results: they are neither frozen nor linked.
   */
  one_line: z.strictObject({ results: z.array(text) }).optional(),
  /** For a plan in a checkout: the working trees that its sources came from, and that its environment may still install. */
  origins: z.array(text).optional(),
  services: z.array(frozenService),
  stages: z.array(frozenStage).min(1),
});
export type FrozenPlan = z.infer<typeof frozenPlan>;

/** Returns a stage with every omitted key at its default. */
export function stageWithDefaults(
  stage: Pick<FrozenStage, 'name' | 'run'> & Partial<FrozenStage>,
): FrozenStage {
  return {
    check: null,
    env: {},
    needs: [],
    uses: [],
    inputs: [],
    outputs: [],
    keep: [],
    keep_checkpoints: null,
    limit_ms: null,
    reserve_ms: 0,
    retries: 0,
    gpus: null,
    every_attempt: false,
    deterministic: false,
    lane: null,
    ...stage,
  };
}

/** All that the daemon needs to start, resume or amend a run. */
export const submission = z.strictObject({
  /** The run's folder: absolute, with symlinks resolved. It must exist. */
  folder: text,
  /** Tells apart the runs of one folder: a plan file's name, or a recipe's. */
  key: z.string().regex(/^[^/\0]+$/),
  /** The file that the plan was made from, relative to the folder, and what it said. */
  source: text,
  source_text: z.string(),
  plan: frozenPlan,
});
export type Submission = z.infer<typeof submission>;
