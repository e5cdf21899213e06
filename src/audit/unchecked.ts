/** The files that `verify` knows of and did not check, in words. */
import type { WithheldFile } from '../events/withheld.js';
import { displayPath } from '../platform/files/names.js';
import type { Skipped } from '../platform/hashing/measure.js';

/** The path is as the ledger has paths, with a final slash for a folder. */
export interface Unchecked {
  readonly path: string;
  readonly reason: Skipped['reason'] | WithheldFile['reason'] | 'beyond --dir';
}

const MAX_NAMED = 20;

const DESCRIPTIONS: Record<Unchecked['reason'], string> = {
  ignored: "caches, editors' files and files that the plan ignores",
  special: 'pipes, sockets and devices',
  link: 'links whose targets the seal does not cover',
  unreadable: 'files behind a link that cannot be read',
  changed: "editors' and tools' files that changed or went after they were recorded",
  secret: 'secret files that the bundle withholds',
  holdout: 'holdouts and their copies that the bundle withholds',
  outside: "linked files from outside the run's folder that the bundle withholds",
  'beyond --dir': 'files behind links that lead out of --dir',
};

/** One sentence for each reason. */
export function describeUnchecked(run: string, unchecked: readonly Unchecked[]): string[] {
  return Object.entries(DESCRIPTIONS).flatMap(([reason, description]) => {
    const paths = unchecked.filter((each) => each.reason === reason).map(({ path }) => path);
    const named = paths.slice(0, MAX_NAMED).map(displayPath);
    if (paths.length > MAX_NAMED) named.push(`and ${paths.length - MAX_NAMED} more, which --json lists`);
    return paths.length > 0 ? [`In run ${run}, ${description} were not checked: ${named.join(', ')}.`] : [];
  });
}
