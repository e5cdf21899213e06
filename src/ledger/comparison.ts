/** Compares what the ledger names with what is on disk. The daemon and `verify` share it. */
import { isAbsolute, posix } from 'node:path';
import ignore from 'ignore';
import type { Evidence } from '../events/values.js';
import type { DigestCache } from '../platform/digest-cache.js';
import { measure, type ListedFile, type Measured } from '../platform/measure.js';
import { joinUntidied } from '../platform/paths.js';
import type { WalkOptions } from '../platform/walk.js';
import type { Blobs } from './blobs.js';

/** One file that differs. A null digest means that it is absent on that side. */
export interface Difference {
  readonly path: string;
  readonly expected: string | null;
  readonly found: string | null;
}

export function describeDifference({ path, expected, found }: Difference): string {
  if (found === null) return `${path} is missing (the ledger has ${String(expected)})`;
  if (expected === null) return `${path} was added (it has ${found}, and the ledger has no such file)`;
  return `${path} was altered (it has ${found}, but the ledger has ${expected})`;
}

function digestsByPath(listing: string): Map<string, string> {
  const files = JSON.parse(listing) as ListedFile[];
  return new Map(files.map((file) => [file.path, 'digest' in file ? file.digest : `a link to ${file.link}`]));
}

/** Between two listings of a folder, by their paths inside it. */
export function changedFiles(recorded: string, present: string): Difference[] {
  const [before, after] = [digestsByPath(recorded), digestsByPath(present)];
  return [...new Set([...before.keys(), ...after.keys()])]
    .filter((path) => before.get(path) !== after.get(path))
    .map((path) => ({ path, expected: before.get(path) ?? null, found: after.get(path) ?? null }));
}

/** For a folder, it names the first file inside that differs. */
export function differenceOf(
  recorded: Evidence,
  now: Measured | undefined,
  blobs: Blobs,
): Difference | undefined {
  if (now?.digest === recorded.digest && now.kind === recorded.kind) return undefined;
  const whole = { path: recorded.path, expected: recorded.digest, found: now?.digest ?? null };
  if (recorded.kind !== 'folder' || now?.listing === undefined) return whole;
  const [first] = changedFiles(blobs.text(recorded.digest), now.listing);
  return first ? { ...first, path: posix.join(recorded.path, first.path) } : whole;
}

/** Measures the inputs and outputs of one run's folder. */
export class Surveyor {
  constructor(
    private readonly folder: string,
    private readonly ignored: readonly string[],
    private readonly cache?: DigestCache,
  ) {}

  /** Patterns are those of .gitignore, from the run's folder; for an input outside it, from that input. */
  walkOptions(role: 'input' | 'output', path: string): WalkOptions {
    if (role === 'output') return { followLinks: false };
    const inside = !isAbsolute(path) && path !== '.' && !path.split('/').includes('..');
    const patterns = ignore({ ignorecase: false, allowRelativePaths: true }).add(this.ignored);
    const ignores = (entry: string): boolean => patterns.ignores(inside ? `${path}/${entry}` : entry);
    return { followLinks: true, ignores: this.ignored.length > 0 ? ignores : undefined };
  }

  input(path: string): Promise<Measured | undefined> {
    return measure(joinUntidied(this.folder, path), {
      ...this.walkOptions('input', path),
      cache: this.cache,
    });
  }

  output(path: string): Promise<Measured | undefined> {
    return measure(joinUntidied(this.folder, path), {
      ...this.walkOptions('output', path),
      cache: this.cache,
    });
  }
}
