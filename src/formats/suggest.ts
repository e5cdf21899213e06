import leven from 'leven';

const MOST_CHOICES = 20;
const MOST_EDITS = 2;

/** The remedy for a name that is not among the known ones. */
export function suggest(name: string, known: readonly string[]): string {
  const typed = name.toLowerCase().trim();
  const distances = known.map((candidate) =>
    leven(typed, candidate.toLowerCase(), { maxDistance: MOST_EDITS + 1 }),
  );
  const nearest = distances.reduce((least, distance) => Math.min(least, distance), Infinity);
  if (nearest <= Math.min(MOST_EDITS, name.length / 2))
    return `did you mean ${String(known[distances.indexOf(nearest)])}?`;
  if (known.length === 0) return 'there are none';
  return `choose from ${known.slice(0, MOST_CHOICES).join(', ')}${known.length > MOST_CHOICES ? ', …' : ''}`;
}
