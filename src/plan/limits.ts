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
