import leven from 'leven';

const MAX_CHOICES = 20;
const MAX_EDITS = 2;

/** Returns the remedy for an unknown name: the nearest known one, or else a list of them. */
export function suggest(name: string, known: readonly string[]): string {
  const typed = name.toLowerCase().trim();
  const distances = known.map((candidate) =>
    leven(typed, candidate.toLowerCase(), { maxDistance: MAX_EDITS + 1 }),
  );
  const nearest = distances.reduce((min, distance) => Math.min(min, distance), Infinity);
  if (nearest <= Math.min(MAX_EDITS, name.length / 2))
    return `did you mean ${String(known[distances.indexOf(nearest)])}?`;
  if (known.length === 0) return 'there are none';
  return `choose from ${known.slice(0, MAX_CHOICES).join(', ')}${known.length > MAX_CHOICES ? ', …' : ''}`;
}
