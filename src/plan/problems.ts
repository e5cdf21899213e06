/** The keys and indexes that lead to a value in a plan. `PlanDocument` turns them into a line and column. */
export type KeyPath = readonly (string | number)[];

export interface Problem {
  readonly place: KeyPath;
  readonly message: string;
  /** Points at the key itself rather than at its value. */
  readonly atKey?: boolean;
}

export class PlanProblems extends Error {
  constructor(readonly problems: readonly Problem[]) {
    super(problems.map(({ message }) => message).join('\n'));
  }
}

export function problemAt(place: KeyPath, message: string): PlanProblems {
  return new PlanProblems([{ place, message }]);
}

/** What a plan may not exceed. docs/limits.md lists them. */
export const PLAN_LIMITS = {
  stages: 10_000,
  /** YAML tokens: words, punctuation and runs of spaces. Each costs the parser a few hundred bytes. */
  tokens: 5_000_000,
  nesting: 100,
  aliases: 30_000,
  /** The plan's length with aliases, `each` and `needs` expanded. The daemon's socket accepts no more. */
  characters: 64 << 20,
} as const;

export const TOO_LARGE = `written out in full, the plan is over the limit of ${PLAN_LIMITS.characters >> 20} MiB`;
