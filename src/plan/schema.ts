/** A plan as people write it. docs/plans.md describes each key. */
import { z } from 'zod';
import { isolationSetting } from '../events/sources.js';
import { executorShape } from '../executors/index.js';
import {
  anyText,
  expecting,
  flag,
  listOf,
  section,
  text,
  unknownKeyRemedy,
  wholeNumber,
  withoutSchemaKey,
} from '../formats/schema.js';
import { budgetSchema, duration, NO_BUDGET, positiveDuration } from './budget-schema.js';
import { memoryAmount } from './memory-schema.js';
import { PlanProblems, type KeyPath, type Problem } from './problems.js';

const DEFAULT_SERVICE_TIMEOUT_MS = 180_000;

const name = z
  .string(expecting('a name'))
  .regex(/^[\p{L}\p{N}_][\p{L}\p{M}\p{N}_.-]{0,79}$/u, {
    error: 'a name has up to 80 letters, digits, "_", "-" and "."; rename it',
  })
  // Not every validator knows Unicode's classes.
  .meta({ pattern: String.raw`^[^\s\[\]{}/,]{1,80}$` });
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
  section(
    {
      path: text.describe("A file or folder inside the run's folder."),
      atomic: flag.default(false).describe('The stage publishes it safely itself, so it is never moved.'),
    },
    'a path, or {path, atomic}',
  ).meta({ type: ['object', 'string'] }),
);

const isolation = z.enum(isolationSetting.options, expecting('auto, required or none'));

const notNegative = expecting('a number from 0');
const margin = z.number(notNegative).min(0, notNegative).optional();

const proviso = section(
  {
    figure: text.describe('A second figure of each candidate.'),
    baseline: text.describe('The stage whose output has that same figure, or FILE#KEY.'),
    at_most_below: margin.describe('How far below the baseline a candidate may be.'),
    at_most_above: margin.describe('How far above the baseline a candidate may be.'),
  },
  'a map with `figure`, `baseline` and `at_most_below`',
)
  .refine(
    ({ at_most_below: below, at_most_above: above }) => (below === undefined) !== (above === undefined),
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
    among: listOf(text)
      .refine((names) => names.length > 0, { error: 'needs at least one stage' })
      .describe('The stages whose outputs hold the figures of the candidates.'),
    highest: text.optional().describe('Choose the candidate that has the most of this figure.'),
    lowest: text.optional().describe('Choose the candidate that has the least of this figure.'),
    provided: proviso.optional().describe('A condition that a candidate must meet.'),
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

const grid = z.record(
  placeholder,
  z.array(anyText, expecting('a list of values')).min(1, { error: 'needs at least one value' }),
  expecting('a map such as {step: [64, 128]}, or a list such as [{lr: 0.1, step: 64}]'),
);
const combinationList = z
  .array(
    z
      .record(placeholder, anyText, expecting('a combination such as {lr: 0.1, step: 64}'))
      .refine((values) => Object.keys(values).length > 0, { error: 'needs at least one value' }),
  )
  .min(1, { error: 'needs at least one combination' });

const stageKeys = {
  run: command.optional().describe("Text runs through the plan's `shell`; a list runs without one."),
  select: select.optional().describe('In place of `run`: choose among candidates by a frozen rule.'),
  check: command
    .optional()
    .describe('A command that must also succeed, after `run` and within the same time.'),
  each: z
    .union([grid, combinationList])
    .default({})
    .describe(
      'Lists of values for {{name}}, or a list of combinations. Each combination becomes a stage, such as train[64].',
    ),
  optional: flag.default(false).describe('It may fail: the other stages go on, and `select` passes it over.'),
  parallel: wholeNumber(1)
    .optional()
    .describe('With `each`: the stages do not follow each other, and this many may run at once.'),
  needs: listOf(text)
    .optional()
    .describe('Stages that must be sealed first. By default the one above; [] is none.'),
  uses: listOf(text).default([]).describe('The services that it needs.'),
  inputs: listOf(text)
    .default([])
    .describe('Further inputs. One that an input of the plan covers replaces that input for this stage.'),
  outputs: listOf(output)
    .default([])
    .describe('Files and folders that it must write. They are hashed when it is sealed.'),
  keep: listOf(text).default([]).describe('Paths left in place for the next launch, such as checkpoints.'),
  keep_checkpoints: wholeNumber(1)
    .optional()
    .describe('How many of the checkpoints that it reported stay. By default all.'),
  env: environment.describe('Its own variables.'),
  limit: positiveDuration
    .optional()
    .describe('The longest that one launch may take. Reaching it is a failure.'),
  stall: positiveDuration
    .optional()
    .describe('How long it may show no progress, metric or output. It is then stopped, which is a failure.'),
  memory: memoryAmount
    .optional()
    .describe('The most memory that its processes may hold together, such as 32G. More is a failure.'),
  reserve: duration.optional().describe('Budget that other stages may not spend until this one is sealed.'),
  retries: wholeNumber(0)
    .default(0)
    .describe('Further launches after a failure. A pause or a crash uses none.'),
  gpus: wholeNumber(0).optional().describe('How many GPUs it gets to itself. 0 hides them all.'),
  ...executorShape('stage'),
  isolation: isolation.optional().describe("Overrides the plan's `isolation`."),
  every_attempt: flag.default(false).describe('Runs again in each attempt, as a preflight should.'),
  reuse: flag
    .default(false)
    .describe('Take the outputs of an equal stage that any run of this home has sealed.'),
  deterministic: flag
    .default(false)
    .describe('It writes the same bytes every time, so `tritium audit replay` may compare.'),
};
const stage = section(stageKeys, 'a map with `run`');
export type WrittenStage = z.output<typeof stage> & { readonly name: string; readonly place: KeyPath };

const service = section(
  {
    run: command.describe('It must listen on 127.0.0.1, at {{port}}.'),
    ready: text
      .refine((path) => path.startsWith('/'), { error: 'must be a URL path, such as /health' })
      .optional()
      .describe('A URL path that answers 2xx once it is ready. By default an accepted connection will do.'),
    timeout: positiveDuration
      .optional()
      .transform((ms) => ms ?? DEFAULT_SERVICE_TIMEOUT_MS)
      .describe('How long it may take to be ready. By default 180s.'),
    env: environment.describe("Its own variables. The plan's `env` does not reach it."),
    inherit: listOf(variable).default([]).describe('Variables to pass on, beyond PATH, HOME and the like.'),
  },
  'a map with `run`',
);

const planKeys = {
  version: z
    .literal(1, { error: 'must be 1, the only version that this tritium reads' })
    .default(1)
    .describe('The version of the plan format.'),
  name: text
    .refine((written) => written.length <= 200 && !/\p{Cc}/u.test(written), {
      error: 'must be one short line',
    })
    .optional()
    .describe("A label for the run. By default the folder's name."),
  budget: budgetSchema
    .optional()
    .transform((budget) => budget ?? NO_BUDGET)
    .describe(
      'The running time of all attempts together: a duration such as 8h, or {wall, grace, deadline}.',
    ),
  amendable: flag.default(true).describe('false forbids `tritium amend`.'),
  parallel: wholeNumber(1)
    .optional()
    .describe('How many stages may run at once. By default 1, or the largest of any stage.'),
  params: z
    .record(placeholder, anyText, expecting('a map of names to values, such as {lr: 1e-3}'))
    .default({})
    .describe('Values for {{name}} in commands, `env` and paths. `tritium run --set` overrides them.'),
  inputs: listOf(text)
    .default([])
    .describe('Files, folders and globs to freeze. `.` is all but outputs, `keep` and what git ignores.'),
  holdout: listOf(text).default([]).describe('Inputs that only stages after a selection may name.'),
  ignore: listOf(text).default([]).describe('Patterns, as in .gitignore, to leave out of input folders.'),
  env: environment.describe(
    'Variables for every stage. They are stored in the ledger, so name tokens in `secrets`.',
  ),
  secrets: listOf(variable)
    .default([])
    .describe('Variables to pass on from your shell. Their values stay out of the ledger, and are masked.'),
  shell: z
    .array(text, expecting('the words that go before a command, such as [sh, -c]'))
    .min(2, { error: 'needs a program and its flag for a command, such as [sh, -c]' })
    .optional()
    .describe(
      'What runs text commands. By default bash, failing on a failed line or a failed part of a pipe.',
    ),
  isolation: isolation
    .default('auto')
    .describe(
      'Keeps stages from the home and from holdouts: where the kernel allows (auto), always (required), or never (none).',
    ),
  ...executorShape('plan'),
  one_line: section(
    {
      results: listOf(text).default([]).describe('Folders of earlier results, which start empty in the run.'),
    },
    'a map with `results`',
  )
    .optional()
    .describe(
      'Marks the plan of a one-line run: it works in runs/NAME/, and without `outputs` seals all that it creates.',
    ),
  services: z
    .record(placeholder, service, expecting('a map of names to services'))
    .default({})
    .describe('Servers that stages use, by name.'),
};

const WHOLE_PLAN = 'a map with `stages`';
const withNamedStages = section(
  { ...planKeys, stages: z.record(name, stage, expecting('a map of names to stages')) },
  WHOLE_PLAN,
);
const withListedStages = section(
  {
    ...planKeys,
    stages: z.array(
      section({ name: name.describe("The stage's name."), ...stageKeys }, 'a map with `name` and `run`'),
    ),
  },
  WHOLE_PLAN,
);

/** The schema for editors. `parseWrittenPlan` picks one form first, which gives clearer errors than a union does. */
export function eitherPlan(): z.ZodType {
  const stages = z.union([withNamedStages.shape.stages, withListedStages.shape.stages]);
  const description = 'A map of names to stages, or a list of stages with `name`. Their order counts.';
  return section({ ...planKeys, stages: stages.describe(description) }, WHOLE_PLAN);
}

export type WrittenPlan = Omit<z.output<typeof withNamedStages>, 'stages'> & {
  readonly stages: readonly WrittenStage[];
};

function issueProblems(issue: z.core.$ZodIssue): Problem[] {
  const place = issue.path as KeyPath;
  if (issue.code === 'invalid_union' && place.at(-1) === 'each') {
    // Only the form that was meant is wrong in its parts. If neither is, the first names both forms.
    const isMeant = (issues: z.core.$ZodIssue[]): boolean =>
      issues.some(({ code, path }) => code !== 'invalid_type' || path.length > 0);
    const issues = issue.errors.find(isMeant) ?? issue.errors[0] ?? [];
    return issues.flatMap((inner) => issueProblems({ ...inner, path: [...place, ...inner.path] }));
  }
  if (issue.code === 'invalid_key')
    return [{ place, atKey: true, message: issue.issues[0]?.message ?? issue.message }];
  if (issue.code !== 'unrecognized_keys') return [{ place, message: issue.message }];
  return issue.keys.map((key) => ({
    place: [...place, key],
    atKey: true,
    message: `unknown key; ${unknownKeyRemedy(issue, key)}`,
  }));
}

/** `stageOrder` is the order in which a map of stages was written. */
export function parseWrittenPlan(value: unknown, stageOrder: readonly string[]): WrittenPlan {
  const listed = Array.isArray((value as { stages?: unknown } | null)?.stages);
  const parsed = (listed ? withListedStages : withNamedStages).safeParse(withoutSchemaKey(value) ?? {});
  if (!parsed.success) throw new PlanProblems(parsed.error.issues.flatMap(issueProblems));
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
