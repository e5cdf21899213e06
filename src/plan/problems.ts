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

function editDistance(left: string, right: string): number {
  let row = Array.from({ length: right.length + 1 }, (_, index) => index);
  for (let i = 0; i < left.length; i++) {
    const next = [i + 1];
    for (let j = 0; j < right.length; j++) {
      const replaced = (row[j] ?? 0) + (left[i] === right[j] ? 0 : 1);
      next.push(Math.min(replaced, (row[j + 1] ?? 0) + 1, (next[j] ?? 0) + 1));
    }
    row = next;
  }
  return row[right.length] ?? 0;
}

const MOST_CHOICES = 20;

/** The remedy for a name that is not among the known ones. */
export function suggest(name: string, known: readonly string[]): string {
  const distances = known.map((candidate) => editDistance(name.toLowerCase().trim(), candidate));
  const nearest = Math.min(...distances);
  if (nearest <= Math.min(2, name.length / 2))
    return `did you mean ${String(known[distances.indexOf(nearest)])}?`;
  if (known.length === 0) return 'there are none';
  return `choose from ${known.slice(0, MOST_CHOICES).join(', ')}${known.length > MOST_CHOICES ? ', …' : ''}`;
}
