/** A plan as people write it. docs/plans.md describes each key. */
import { z } from 'zod';
import { suggest } from '../formats/suggest.js';
import { budgetSchema, duration, NO_BUDGET, positiveDuration } from './budget-schema.js';
import { anyText, expecting, flag, listOf, section, text, whole } from './fields.js';
import { PlanProblems, type Place, type Problem } from './problems.js';
import { slurmChoice } from './slurm-schema.js';

const DEFAULT_SERVICE_TIMEOUT_MS = 180_000;

const name = z.string(expecting('a name')).regex(/^[\p{L}\p{N}_][\p{L}\p{M}\p{N}_.-]{0,79}$/u, {
  error: 'a name has up to 80 letters, digits, "_", "-" and "."; rename it',
});
const placeholder = z.string().regex(/^[A-Za-z_][\w-]*$/, {
  error: 'this name is used in `{{…}}`, so it has ASCII letters, digits, "_" and "-" only; rename it',
});
const variable = z
  .string(expecting('the name of a variable'))
  .regex(/^[A-Za-z_]\w*$/, { error: 'is no name for an environment variable; rename it' })
  .refine((written) => !/^TRITIUM_(EVENTS|RESUME|LAUNCH|RUN|STAGE|ATTEMPT)$/.test(written), {
    error: 'is set by tritium for each launch; remove it',
  });

const command = z.union(
  [text, z.array(anyText).min(1, { error: 'must not be empty' })],
  expecting('a shell command, or a list of words (in quotes, where one starts with `{{`)'),
);
const environment = z.record(variable, anyText, expecting('a map of variables to values')).default({});

const output = z.preprocess(
  (written) => (typeof written === 'string' ? { path: written } : written),
  section({ path: text, atomic: flag.default(false) }, 'a path, or {path, atomic}'),
);

const notNegative = expecting('a number from 0');
const margin = z.number(notNegative).min(0, notNegative).optional();

const proviso = section(
  { figure: text, baseline: text, at_most_below: margin, at_most_above: margin },
  'a map with `figure`, `baseline` and `at_most_below`',
)
  .refine(
    ({ at_most_below, at_most_above }) => (at_most_below === undefined) !== (at_most_above === undefined),
    {
      error: 'needs one of `at_most_below` and `at_most_above`',
    },
  )
  .transform(({ figure, baseline, at_most_below: below, at_most_above: above }) => ({
    figure,
    baseline,
    side: below === undefined ? ('above' as const) : ('below' as const),
    margin: below ?? above ?? 0,
  }));

const select = section(
  {
    among: listOf(text).refine((names) => names.length > 0, { error: 'needs at least one stage' }),
    highest: text.optional(),
    lowest: text.optional(),
    provided: proviso.optional(),
  },
  'a map with `among` and `highest` or `lowest`',
)
  .refine(({ highest, lowest }) => (highest === undefined) !== (lowest === undefined), {
    error: 'needs one of `highest` and `lowest`',
  })
  .transform(({ highest, lowest, ...rest }) => ({
    ...rest,
    goal: highest === undefined ? ('lowest' as const) : ('highest' as const),
    figure: highest ?? lowest ?? '',
  }));
export type WrittenSelect = z.output<typeof select>;

const stageKeys = {
  run: command.optional(),
  select: select.optional(),
  check: command.optional(),
  each: z
    .record(
      placeholder,
      z.array(anyText, expecting('a list of values')).min(1, { error: 'needs at least one value' }),
      expecting('a map such as {step: [64, 128]}'),
    )
    .default({}),
  parallel: whole(1).optional(),
  needs: listOf(text).optional(),
  uses: listOf(text).default([]),
  inputs: listOf(text).default([]),
  outputs: listOf(output).default([]),
  keep: listOf(text).default([]),
  keep_checkpoints: whole(1).optional(),
  env: environment,
  limit: positiveDuration.optional(),
  reserve: duration.optional(),
  retries: whole(0).default(0),
  gpus: whole(0).optional(),
  slurm: slurmChoice.optional(),
  every_attempt: flag.default(false),
  deterministic: flag.default(false),
};
const stage = section(stageKeys, 'a map with `run`');
export type WrittenStage = z.output<typeof stage>;

const service = section(
  {
    run: command,
    ready: text
      .refine((path) => path.startsWith('/'), { error: 'must be a URL path, such as /health' })
      .optional(),
    timeout: positiveDuration.optional().transform((ms) => ms ?? DEFAULT_SERVICE_TIMEOUT_MS),
    env: environment,
    inherit: listOf(variable).default([]),
  },
  'a map with `run`',
);

const planKeys = {
  version: z.literal(1, { error: 'must be 1, the only version that this tritium reads' }).default(1),
  name: text
    .refine((written) => written.length <= 200 && !/\p{Cc}/u.test(written), {
      error: 'must be one short line',
    })
    .optional(),
  budget: budgetSchema.optional().transform((budget) => budget ?? NO_BUDGET),
  amendable: flag.default(true),
  parallel: whole(1).optional(),
  inputs: listOf(text).default([]),
  holdout: listOf(text).default([]),
  ignore: listOf(text).default([]),
  env: environment,
  slurm: slurmChoice.optional(),
  services: z.record(placeholder, service, expecting('a map of names to services')).default({}),
};

const WHOLE_PLAN = 'a map with `stages`';
const withNamedStages = section(
  { ...planKeys, stages: z.record(name, stage, expecting('a map of names to stages')) },
  WHOLE_PLAN,
);
const withListedStages = section(
  { ...planKeys, stages: z.array(section({ name, ...stageKeys }, 'a map with `name` and `run`')) },
  WHOLE_PLAN,
);

export type WrittenPlan = Omit<z.output<typeof withNamedStages>, 'stages'> & {
  readonly stages: readonly (WrittenStage & { readonly name: string; readonly place: Place })[];
};

function problemsOf(issue: z.core.$ZodIssue): Problem[] {
  const place = issue.path as Place;
  if (issue.code === 'invalid_key')
    return [{ place, atKey: true, message: issue.issues[0]?.message ?? issue.message }];
  if (issue.code !== 'unrecognized_keys') return [{ place, message: issue.message }];
  const known = issue.message.split(' ');
  return issue.keys.map((key) => ({
    place: [...place, key],
    atKey: true,
    message: `unknown key; ${suggest(key, known)}`,
  }));
}

/** `stageOrder` is the order in which a map of stages was written. */
export function parseWrittenPlan(value: unknown, stageOrder: readonly string[]): WrittenPlan {
  const listed = Array.isArray((value as { stages?: unknown } | null)?.stages);
  const parsed = (listed ? withListedStages : withNamedStages).safeParse(value ?? {});
  if (!parsed.success) throw new PlanProblems(parsed.error.issues.flatMap(problemsOf));
  const { stages } = parsed.data;
  if (Array.isArray(stages)) {
    return { ...parsed.data, stages: stages.map((each, index) => ({ ...each, place: ['stages', index] })) };
  }
  const position = new Map(stageOrder.map((key, index) => [key, index]));
  const named = Object.entries(stages).map(([key, each]) => ({ ...each, name: key, place: ['stages', key] }));
  return {
    ...parsed.data,
    stages: named.sort((a, b) => (position.get(a.name) ?? -1) - (position.get(b.name) ?? -1)),
  };
}
