/** Compares what the ledger names with what is on disk. The daemon and `verify` share it. */
import { isAbsolute, posix } from 'node:path';
import ignore from 'ignore';
import type { Evidence } from '../events/values.js';
import type { BlobSource } from '../ledger/blobs.js';
import { hasLitterName, isLitter, isProvenLitter, isShortLived } from '../platform/files/junk.js';
import { displayPath } from '../platform/files/names.js';
import { joinUntidied } from '../platform/files/paths.js';
import { isNeverCovered, type WalkOptions } from '../platform/files/walk.js';
import type { DigestCache } from '../platform/hashing/digest-cache.js';
import { measure, syncTargets, type Measured } from '../platform/hashing/measure.js';
import { EMPTY_FILE, isCovered, type ListedFile } from '../projections/run/listings.js';
import type { RunState } from '../projections/run/state.js';

export type Role = 'input' | 'output';

/** One file that differs. A null digest means that it is absent on that side. */
export interface Difference {
  readonly path: string;
  readonly expected: string | null;
  readonly found: string | null;
}

export function describeDifference({ expected, found, ...file }: Difference): string {
  const path = displayPath(file.path);
  if (found === null) return `${path} is missing (the ledger has ${String(expected)})`;
  if (expected === null) return `${path} was added (it has ${found}, and the ledger has no such file)`;
  return `${path} was altered (it has ${found}, but the ledger has ${expected})`;
}

function contentOf({ digest, link, to }: ListedFile): string {
  if (link === undefined) return String(digest);
  const target = `a link to ${displayPath(link)}`;
  if (digest !== undefined) return `${digest} through ${target}`;
  return to === undefined ? target : `${target}, which is ${to === 'folder' ? 'a folder' : 'absent'}`;
}

function digestsByPath(listing: string): Map<string, string> {
  return new Map((JSON.parse(listing) as ListedFile[]).map((file) => [file.path, contentOf(file)]));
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
  blobs: BlobSource,
): Difference | undefined {
  if (now?.digest === recorded.digest && now.kind === recorded.kind) return undefined;
  const whole = { path: recorded.path, expected: recorded.digest, found: now?.digest ?? null };
  if (recorded.kind !== 'folder' || now?.listing === undefined) return whole;
  const files = changedFiles(blobs.text(recorded.digest), now.listing);
  const first = files.find(({ path }) => !hasLitterName(path)) ?? files[0];
  return first ? { ...first, path: posix.join(recorded.path, first.path) } : whole;
}

/**
 * Whether a listed file may differ in this way with no alarm. The path is relative to its folder. An input's listing has
 * litter only if an earlier release made it. An output's has all that was there at the seal, so its litter may only go.
 */
export function isHarmless(role: Role, { path, expected, found }: Difference): boolean {
  if (expected === null) return false;
  if (role === 'input' && hasLitterName(path)) return true;
  return found === null && isShortLived(path, expected === EMPTY_FILE);
}

/** Earlier releases wrote U+FFFD for each byte of a link's text that is not UTF-8. */
function isSameLink({ expected, found }: Difference): boolean {
  return expected === found?.replace(/\\x[89a-f][0-9a-f]/g, '\ufffd');
}

/** The run whose frozen inputs and sealed outputs are measured against their listings. */
export interface Recorded {
  readonly run: RunState;
  readonly blobs: BlobSource;
}

/** A listing's entries by path, and the folders above them with a final slash. */
function indexOf(listing: string): Map<string, ListedFile | undefined> {
  const index = new Map<string, ListedFile | undefined>();
  for (const file of JSON.parse(listing) as ListedFile[]) {
    index.set(file.path, file);
    for (
      let above = posix.dirname(file.path);
      above !== '.' && !index.has(`${above}/`);
      above = posix.dirname(above)
    )
      index.set(`${above}/`, undefined);
  }
  return index;
}

/** Patterns are those of .gitignore. The answer is false for what a `!` pattern names, and undefined where none matches. */
function planPatterns(
  ignored: readonly string[],
  role: Role,
  path: string,
): (entry: string) => boolean | undefined {
  if (ignored.length === 0) return () => undefined;
  const patterns = ignore({ ignorecase: false, allowRelativePaths: true }).add(ignored);
  const inside = !isAbsolute(path) && path !== '.' && !path.split('/').includes('..');
  // A pattern such as `work/` must not let every file that is added to an output under it pass.
  const prefix = inside && (role === 'input' || !patterns.ignores(`${path}/`)) ? `${path}/` : '';
  return (entry) => {
    const { ignored: matches, unignored } = patterns.test(prefix + entry);
    return matches || unignored ? matches : undefined;
  };
}

type Options = WalkOptions & Required<Pick<WalkOptions, 'ignores'>>;

/** Measures the inputs and outputs of one run's folder, and knows what does not count in them. */
export class Surveyor {
  /** Without `recorded`, inputs are measured as for freezing and outputs as for sealing. */
  constructor(
    private readonly folder: string,
    private readonly ignored: readonly string[],
    private readonly cache?: DigestCache,
    private readonly recorded?: Recorded,
  ) {}

  /**
   * `ignores` says whether a name does not count, be it present or not. Until an output is sealed, all in it counts
   * whatever its name. From then on all that was sealed does, and the rest unless it is litter or the plan ignores it.
   */
  walkOptions(role: Role, path: string): Options {
    return this.rules(role, path).watching;
  }

  input(path: string): Promise<Measured | undefined> {
    return this.measure('input', path);
  }

  /** `seal` is the one to hold it to, if that is not the run's present one. */
  async output(path: string, seal?: Evidence): Promise<Measured | undefined> {
    const measured = await this.measure('output', path, seal);
    if (measured && !(seal ?? this.evidenceAt('output', path)))
      await syncTargets(joinUntidied(this.folder, path), measured.entries);
    return measured;
  }

  private evidenceAt(role: Role, path: string): Evidence | undefined {
    if (role === 'input') return this.recorded?.run.inputs.get(path);
    for (const { outputs } of this.recorded?.run.stages.values() ?? []) {
      for (const output of outputs) if (output.path === path) return output;
    }
    return undefined;
  }

  private listingOf(evidence: Evidence | undefined): string | undefined {
    return evidence?.kind === 'folder' ? this.recorded?.blobs.text(evidence.digest) : undefined;
  }

  /** `measuring` also takes in the listed litter that `watching` leaves out, since the recorded digest covers it. */
  private rules(
    role: Role,
    path: string,
    evidence = this.evidenceAt(role, path),
  ): { watching: Options; measuring: Options } {
    const root = joinUntidied(this.folder, path);
    const byPlan = planPatterns(this.ignored, role, path);
    let index: ReturnType<typeof indexOf> | undefined;
    const listed = (): ReturnType<typeof indexOf> => (index ??= indexOf(this.listingOf(evidence) ?? '[]'));
    const isLeftOut = (entry: string): boolean => {
      if (isNeverCovered(root, entry)) return true;
      if (role === 'output' && !evidence) return isProvenLitter(root, entry);
      const isIgnored = byPlan(entry);
      if (role === 'input' && isIgnored) return true;
      return (isIgnored ?? isLitter(root, entry)) && !listed().has(entry);
    };
    const mayGo = (entry: string): boolean =>
      isLitter(root, entry) &&
      byPlan(entry) !== false &&
      listed().has(entry) &&
      isHarmless(role, { path: entry, expected: listed().get(entry)?.digest ?? '', found: null });
    // A link that was sealed without its target stays so.
    const coversTarget = (link: string): boolean => {
      const sealed = listed().get(link);
      return sealed?.link === undefined || isCovered(sealed);
    };
    const measuring = { followLinks: role === 'input', coversTarget, ignores: isLeftOut };
    return { measuring, watching: { ...measuring, ignores: (entry) => isLeftOut(entry) || mayGo(entry) } };
  }

  /** A folder that differs from the record only by harmless changes to litter gets the recorded digest. */
  private async measure(role: Role, path: string, seal?: Evidence): Promise<Measured | undefined> {
    const evidence = seal ?? this.evidenceAt(role, path);
    const { measuring, watching } = this.rules(role, path, evidence);
    const now = await measure(joinUntidied(this.folder, path), { ...measuring, cache: this.cache });
    if (!evidence || now?.listing === undefined || now.digest === evidence.digest) return now;
    const listing = this.listingOf(evidence);
    if (listing === undefined) return now;
    const changed = changedFiles(listing, now.listing).filter((file) => !isSameLink(file));
    if (!changed.every((file) => isHarmless(role, file) && watching.ignores(file.path))) return now;
    const unchecked = changed.map((file) => ({ path: file.path, reason: 'changed' as const }));
    const { digest, bytes } = evidence;
    return { ...now, digest, bytes, listing, unchecked: [...now.unchecked, ...unchecked] };
  }
}
