/** Where in a plan something is wrong. The document turns the place into a line and column. */
export type Place = readonly (string | number)[];

export interface Problem {
  readonly place: Place;
  readonly message: string;
  /** Points at the key itself rather than at its value. */
  readonly atKey?: boolean;
}

export class PlanProblems extends Error {
  constructor(readonly problems: readonly Problem[]) {
    super(problems.map(({ message }) => message).join('\n'));
  }
}

export function problemAt(place: Place, message: string): PlanProblems {
  return new PlanProblems([{ place, message }]);
}

/** What a plan may not exceed. docs/limits.md lists them. */
export const PLAN_LIMITS = {
  stages: 10_000,
  /** Words, marks and runs of spaces. Each costs the YAML parser some hundred bytes. */
  tokens: 5_000_000,
  nesting: 100,
  aliases: 30_000,
  /** Of the plan with its aliases, `each` and `needs` written out. The daemon's socket takes no more. */
  characters: 64 << 20,
} as const;

export const TOO_LARGE = `written out in full, the plan is over the limit of ${PLAN_LIMITS.characters >> 20} MiB`;
