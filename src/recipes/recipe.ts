/**
 * What the core knows of a recipe: code that turns a short config into a plan, and supplies that plan's stages.
 * `status` loads every `Recipe`, so one imports its heavy parts only inside its async methods.
 */
import type { Option } from 'commander';
import type { ZodType } from 'zod';
import type { RecordedRun, Reexecution } from '../audit/replay/reexecution.js';
import type { CommandEntry } from '../cli/shared/command.js';
import type { FrozenPlan, Submission } from '../events/frozen-plan.js';
import type { EventData, LedgerEvent } from '../events/vocabulary.js';
import type { RunStatus } from '../projections/status.js';
import type { CommandContext, NextStep } from '../views/next-steps.js';
import type { Markup } from '../views/report/html.js';
import type { Fact, ReportedRun } from '../views/report/parts.js';

export interface Recipe {
  /** The `recipe` of its frozen plans. */
  readonly name: string;
  readonly commands: readonly CommandEntry[];
  rules(): Promise<RecipeRules>;
  /** The arguments after `tritium` that resume a run, or that start it again if `fresh` is set. */
  startArguments(run: RunStatus, wording: CommandContext, fresh: boolean): string;
  /** What `status` adds to its advice to resume. */
  readonly resumeHint?: string;
  /** What `status` suggests when the home has no runs. */
  readonly firstStep?: NextStep;
  /** What `status` suggests once a run has completed. */
  stepsAfterCompletion?(run: RunStatus, wording: CommandContext): NextStep[];
  /** Why `tritium run` cannot take this file, if it belongs to the recipe. */
  refuseAsPlan?(path: string, text: string): string | undefined;
  /** The schema of its config, for `tritium schema NAME`. */
  readonly configSchema?: () => Promise<ZodType>;
  /** Builds the plan again from an edited config. Without it, its runs cannot be amended. */
  amendedSubmission?(configPath: string): Promise<Submission>;
  /** Lets `audit replay` repeat a range of training steps, in place of whole deterministic stages. */
  replaySteps?(original: RecordedRun, range: { from?: number; to?: number }): Promise<Reexecution[]>;
  /** The metrics in the last record of a sealed stage, which `runs` and `diff` show beside the reported ones. */
  resultMetrics?(record: EventData<'stage.record'>): [name: string, value: number][];
  /** The hub's name and commit of the model that a run began from, if a stage's last record has them. */
  hubModel?(
    record: EventData<'stage.record'>,
  ): { readonly name: string; readonly commit: string } | undefined;
  view?(): Promise<RecipeView>;
  dependencies?(): Promise<RecipeDependencies>;
}

/** One run's events up to a fixed point. */
export interface RunHistory {
  /** The plan in force at that point. */
  readonly plan: FrozenPlan;
  /** The run's folder at that point. */
  readonly folder: string;
  /** A fresh pass in order, in bounded memory. It may be called many times. */
  events(): Iterable<LedgerEvent>;
  /** The parsed JSON of a blob that an event names. */
  blob(digest: string): unknown;
}

/** The pure part of a recipe, which is all that the daemon and `verify` use. */
export interface RecipeRules {
  /** The schema of each kind of `record` line that its stages may report. Without it, any record is accepted. */
  readonly records?: Readonly<Record<string, ZodType>>;
  /** A stage pauses its run by reporting a record of this kind. Isolation keeps it from the daemon's socket. */
  readonly pauseRecord?: string;
  /** Returns one line for each way in which the history contradicts itself or its plan. The run may be unfinished. */
  validate?(history: RunHistory): string[];
  readonly report?: {
    /** Where the report goes, relative to the run's folder. */
    path(plan: FrozenPlan): string;
    /**
     * Returns the report's text in pieces, or null while there is nothing to report. The text is JSON with
     * two-space indents and one value a line, so that `verify` can name an edited field without parsing it all.
     */
    render(history: RunHistory): Iterable<string> | null;
  };
  /** The Python that its stages start: the one in `variable`, else that of `environment` from `setup`, else python3. */
  python?(plan: FrozenPlan): { readonly variable: string; readonly environment: string } | undefined;
  /** Its stages refuse a runtime that would change their results, so a changed Python is only recorded. */
  readonly checksRuntime?: boolean;
  /** The inputs that can be rebuilt from the others, which `gc` may delete once the run is over. */
  caches?(plan: FrozenPlan): string[];
  /** Describes what its stages move to recovery/ themselves, so that `gc` can tell which run wrote it. */
  readonly recovery?: {
    /** Matches those entries of recovery/. Each holds files under the paths that they had in the run's folder. */
    readonly entries: RegExp;
    /** Picks those of the recorded paths of which the file at `path` may be a copy. */
    readonly originalsOf: (path: string, recorded: Iterable<string>) => string[];
  };
}

/** Every recipe's rules, by the `recipe` of a plan. A user's own plan has none. */
export type RulesByRecipe = ReadonlyMap<string | null, RecipeRules>;

/** A recipe's part of the HTML report. */
export interface RecipeView {
  /** The kinds of record that state a result. Others are not kept in memory, since they may be countless. */
  readonly resultKinds: readonly string[];
  /** The numbers at the top of the page, the most important first. */
  headline(run: ReportedRun): Fact[];
  results(run: ReportedRun): Markup | undefined;
}

/** One line of `tritium doctor`. A `note` stops nothing. */
export interface Diagnosis {
  readonly name: string;
  readonly state: 'ok' | 'note' | 'missing';
  readonly detail: string;
}

/** What a recipe needs beyond tritium itself, such as a Python environment. */
export interface RecipeDependencies<Flags = never> {
  /** What they are for, such as "training on GPUs". */
  readonly purpose: string;
  /** A flag of `tritium setup`, such as `engine`, that installs these alone. Without one, they are the default. */
  readonly onlyWith?: string;
  readonly setupOptions: readonly Option[];
  readonly doctorOptions: readonly Option[];
  /** Returns what `setup` prints: fields for `--json`, and lines of text. */
  install(flags: Flags): Promise<{ fields: object; lines: string[] }>;
  diagnose(flags: Flags): Promise<Diagnosis[]>;
}
