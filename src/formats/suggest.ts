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
const MOST_EDITS = 2;

/** The remedy for a name that is not among the known ones. */
export function suggest(name: string, known: readonly string[]): string {
  const typed = name.toLowerCase().trim();
  const distances = known.map((candidate) =>
    Math.abs(candidate.length - typed.length) > MOST_EDITS ? Infinity : editDistance(typed, candidate),
  );
  const nearest = distances.reduce((least, distance) => Math.min(least, distance), Infinity);
  if (nearest <= Math.min(MOST_EDITS, name.length / 2))
    return `did you mean ${String(known[distances.indexOf(nearest)])}?`;
  if (known.length === 0) return 'there are none';
  return `choose from ${known.slice(0, MOST_CHOICES).join(', ')}${known.length > MOST_CHOICES ? ', …' : ''}`;
}
