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
