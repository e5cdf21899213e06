/** Compares what the ledger records with what is on disk, for the daemon and `verify`. */
import { isAbsolute, posix } from 'node:path';
import ignore from 'ignore';
import type { Evidence } from '../events/values.js';
import type { BlobSource } from '../ledger/blobs.js';
import { filterOf } from '../plan/inputs.js';
import {
  hasJunkName,
  isCardOrSignature,
  isJunk,
  isProvenJunk,
  isShortLived,
} from '../platform/files/junk.js';
import { displayPath } from '../platform/files/names.js';
import { joinUnnormalised } from '../platform/files/paths.js';
import { isNeverCovered, type WalkOptions } from '../platform/files/walk.js';
import { measure, syncTargets, type Digests, type Measured } from '../platform/hashing/measure.js';
import { PathMap } from '../platform/packed.js';
import { recordedOutput } from '../projections/run/evidence.js';
import { EMPTY_FILE, isCovered, type ListedFile } from '../projections/run/listings.js';
import { planOf } from '../projections/run/rules.js';
import type { RunState } from '../projections/run/state.js';
import { InputFilter, type InputRules } from './filters/input-filter.js';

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

function describeContent({ digest, link, to }: ListedFile): string {
  if (link === undefined) return String(digest);
  const target = `a link to ${displayPath(link)}`;
  if (digest !== undefined) return `${digest} through ${target}`;
  return to === undefined ? target : `${target}, which is ${to === 'folder' ? 'a folder' : 'absent'}`;
}

function digestsByPath(listing: Iterable<ListedFile>): PathMap<string> {
  const digests = new PathMap<string>();
  for (const file of listing) digests.set(file.path, describeContent(file));
  return digests;
}

/** Lists the files that differ between two listings of a folder, by their paths inside it. Added files come last. */
export function changedFiles(recorded: Iterable<ListedFile>, present: Iterable<ListedFile>): Difference[] {
  const [before, after] = [digestsByPath(recorded), digestsByPath(present)];
  const changed: Difference[] = [];
  for (const [path, expected] of before) {
    const found = after.get(path) ?? null;
    if (found !== expected) changed.push({ path, expected, found });
  }
  for (const [path, found] of after) if (!before.has(path)) changed.push({ path, expected: null, found });
  return changed;
}

/** Compares an input or output with its record. For a folder, it returns the first file inside that differs. */
export function differenceOf(
  recorded: Evidence,
  now: Measured | undefined,
  blobs: BlobSource,
): Difference | undefined {
  if (now?.digest === recorded.digest && now.kind === recorded.kind) return undefined;
  const whole = { path: recorded.path, expected: recorded.digest, found: now?.digest ?? null };
  if (recorded.kind !== 'folder' || now?.listing === undefined) return whole;
  const files = changedFiles(blobs.listing(recorded.digest), now.listing);
  const first = files.find(({ path }) => !hasJunkName(path)) ?? files[0];
  return first ? { ...first, path: posix.join(recorded.path, first.path) } : whole;
}

/**
 * Whether this change to a listed file, whose path is relative to its folder, is harmless. Junk files in an input (only
 * older listings have them) may change freely. An output lists all that was sealed, so its junk may only disappear.
 */
export function isHarmless(role: Role, { path, expected, found }: Difference): boolean {
  if (expected === null) return false;
  if (role === 'input' && hasJunkName(path)) return true;
  return found === null && isShortLived(path, expected === EMPTY_FILE);
}

/** Older listings have U+FFFD for each byte of a link's text that is not UTF-8. */
function isSameLink({ expected, found }: Difference): boolean {
  return expected === found?.replace(/\\x[89a-f][0-9a-f]/g, '\ufffd');
}

/** The run whose frozen inputs and sealed outputs are measured against their listings. */
export interface Recorded {
  readonly run: RunState;
  readonly blobs: BlobSource;
}

/** Only an empty file keeps its digest, since no rule asks for any other. */
type ListingIndex = PathMap<Omit<ListedFile, 'path'> | undefined>;

/** Indexes a listing's entries by path. Their parent folders are included, with a final slash. */
function indexListing(listing: Iterable<ListedFile>): ListingIndex {
  const index: ListingIndex = new PathMap();
  let folder = '.';
  for (const { path, digest, link, to } of listing) {
    const parent = posix.dirname(path);
    for (let up = parent; up !== folder && up !== '.' && !index.has(`${up}/`); up = posix.dirname(up))
      index.set(`${up}/`, undefined);
    folder = parent;
    index.set(path, { digest: digest === undefined || digest === EMPTY_FILE ? digest : '', link, to });
  }
  return index;
}

/** Compiles the plan's `ignore` patterns. The matcher gives false for a `!` match, and undefined for no match. */
function planPatterns(
  ignored: readonly string[],
  role: Role,
  path: string,
): (entry: string) => boolean | undefined {
  if (ignored.length === 0) return () => undefined;
  const patterns = ignore({ ignorecase: false, allowRelativePaths: true }).add(ignored);
  const inside = !isAbsolute(path) && path !== '.' && !path.split('/').includes('..');
  // A pattern such as `work/` must not hide every file that is added to an output under it.
  const prefix = inside && (role === 'input' || !patterns.ignores(`${path}/`)) ? `${path}/` : '';
  return (entry) => {
    const { ignored: matches, unignored } = patterns.test(prefix + entry);
    return matches || unignored ? matches : undefined;
  };
}

/** A run's inputs as a launch sees them, when it reads stored copies. Paths are normalised, and relative to the run's folder. */
export interface InputView {
  /** Where a path is on disk, if not in the run's folder. */
  readonly locate?: (path: string) => string | undefined;
  /** What shows through from the working tree although no input covers it. */
  readonly linked: ReadonlySet<string>;
  /** Whether a change at this path is the launch's own write to a file that only it has, and so no change of an input. */
  readonly isOwnWrite?: (path: string) => boolean;
}

type Options = WalkOptions & Required<Pick<WalkOptions, 'ignores'>>;

/** Hashes the inputs and outputs in a run's folder, leaving out junk files and what the plan ignores. */
export class EvidenceScanner {
  /** The indexes of frozen inputs' listings, by digest. Every launch may ask for them. */
  private readonly inputIndexes = new Map<string, ListingIndex>();

  /** Without `recorded`, inputs are measured as for freezing and outputs as for sealing. */
  constructor(
    private readonly folder: string,
    private readonly rulesOrPatterns: InputRules | readonly string[],
    private readonly cache?: Digests,
    private readonly recorded?: Recorded,
    private readonly view?: InputView,
  ) {}

  /**
   * Returns options whose `ignores` works for absent paths too. Before an output is sealed, every file counts whatever
   * its name. Afterwards all sealed files count, and so do new ones unless they are junk, a card or a signature,
   * or the plan ignores them.
   */
  walkOptions(role: Role, path: string): Options {
    return this.rules(role, path).watching;
  }

  /** Set if a launch that reads through this scanner may rewrite some of its inputs. */
  get isOwnWrite(): InputView['isOwnWrite'] {
    return this.view?.isOwnWrite;
  }

  /** Where an input or output is on disk. */
  rootOf(role: Role, path: string): string {
    const located = role === 'input' ? this.view?.locate?.(posix.join(path)) : undefined;
    return located ?? joinUnnormalised(this.folder, path);
  }

  input(path: string): Promise<Measured | undefined> {
    return this.measure('input', path);
  }

  /** `seal` is the record to compare with, if not the run's current one. */
  async output(path: string, seal?: Evidence): Promise<Measured | undefined> {
    const measured = await this.measure('output', path, seal);
    if (measured && !(seal ?? this.evidenceAt('output', path)))
      await syncTargets(joinUnnormalised(this.folder, path), measured.entries);
    return measured;
  }

  private evidenceAt(role: Role, path: string): Evidence | undefined {
    if (role === 'input') return this.recorded?.run.inputs.get(path);
    if (!this.recorded) return undefined;
    const { run, blobs } = this.recorded;
    return recordedOutput(run, planOf(run, blobs.json), path);
  }

  private listingOf(evidence: Evidence | undefined): Iterable<ListedFile> | undefined {
    const blobs = this.recorded?.blobs;
    if (evidence?.kind !== 'folder' || !blobs) return undefined;
    return { [Symbol.iterator]: () => blobs.listing(evidence.digest)[Symbol.iterator]() };
  }

  private indexOf(role: Role, evidence: Evidence | undefined): ListingIndex {
    const digest = role === 'input' && evidence?.kind === 'folder' ? evidence.digest : '';
    const index = this.inputIndexes.get(digest) ?? indexListing(this.listingOf(evidence) ?? []);
    if (digest !== '') this.inputIndexes.set(digest, index);
    return index;
  }

  private filterFor(
    path: string,
    isListed: (entry: string) => boolean,
    isLeftOutAnyway: (entry: string) => boolean,
  ): InputFilter | undefined {
    const { folder, rulesOrPatterns: rules, recorded, view } = this;
    const filter = 'plan' in rules && filterOf(rules.plan, path);
    if (!filter) return undefined;
    const isOwnFolder = rules.plan.own_folder === true && folder === recorded?.run.folder;
    const isAmongCopies = (entry: string): boolean =>
      isOwnFolder || view?.locate?.(posix.dirname(posix.join(path, entry))) !== undefined;
    return new InputFilter(filter, { ...rules, folder, isAmongCopies, isListed, isLeftOutAnyway });
  }

  /** `measuring` includes the listed junk files that `watching` leaves out, since the recorded digest covers them. */
  private rules(
    role: Role,
    path: string,
    evidence = this.evidenceAt(role, path),
  ): { watching: Options; measuring: Options } {
    const root = this.rootOf(role, path);
    const view = role === 'input' ? this.view : undefined;
    const given = this.rulesOrPatterns;
    const byPlan = planPatterns('plan' in given ? given.plan.ignore : given, role, path);
    let index: ListingIndex | undefined;
    const listed = (): ListingIndex => (index ??= this.indexOf(role, evidence));
    const isLeftOutAnyway = (entry: string): boolean => {
      if (isNeverCovered(root, entry)) return true;
      if (view?.linked.size && view.linked.has(posix.join(path, entry, '.'))) return true;
      if (role === 'output' && !evidence) return isProvenJunk(root, entry);
      const isIgnored = byPlan(entry);
      if (role === 'input' && isIgnored) return true;
      const isAddedLater = role === 'output' && isCardOrSignature(entry);
      return (isIgnored ?? (isAddedLater || isJunk(root, entry))) && !listed().has(entry);
    };
    const filter = role === 'input' && this.filterFor(path, (entry) => listed().has(entry), isLeftOutAnyway);
    const isLeftOut = filter
      ? (entry: string) => isLeftOutAnyway(entry) || filter.leavesOut(entry)
      : isLeftOutAnyway;
    const mayDisappear = (entry: string): boolean =>
      isJunk(root, entry) &&
      byPlan(entry) !== false &&
      listed().has(entry) &&
      isHarmless(role, { path: entry, expected: listed().get(entry)?.digest ?? '', found: null });
    // A link that was sealed without its target is never followed later.
    const coversTarget = (link: string): boolean => {
      const sealed = listed().get(link);
      return sealed?.link === undefined || isCovered(sealed);
    };
    const locate = (entry: string): string => this.rootOf(role, entry === '' ? path : `${path}/${entry}`);
    const measuring = {
      followLinks: role === 'input',
      coversTarget,
      ignores: isLeftOut,
      ...(view?.locate && { locate }),
    };
    return {
      measuring,
      watching: { ...measuring, ignores: (entry) => isLeftOut(entry) || mayDisappear(entry) },
    };
  }

  /** A folder that differs from its record only by harmless changes to junk files gets the recorded digest. */
  private async measure(role: Role, path: string, seal?: Evidence): Promise<Measured | undefined> {
    const evidence = seal ?? this.evidenceAt(role, path);
    const { measuring, watching } = this.rules(role, path, evidence);
    const now = await measure(this.rootOf(role, path), { ...measuring, cache: this.cache });
    if (!evidence || !now || now.digest === evidence.digest) return now;
    const isOwnWrite = (entry: string): boolean =>
      role === 'input' && this.isOwnWrite?.(posix.join(path, entry)) === true;
    if (now.listing === undefined) return isOwnWrite('.') ? { ...now, digest: evidence.digest } : now;
    const listing = this.listingOf(evidence);
    if (listing === undefined) return now;
    const changed = changedFiles(listing, now.listing).filter(
      (file) => !isSameLink(file) && !isOwnWrite(file.path),
    );
    if (!changed.every((file) => isHarmless(role, file) && watching.ignores(file.path))) return now;
    const unchecked = changed.map((file) => ({ path: file.path, reason: 'changed' as const }));
    const { digest, bytes } = evidence;
    return { ...now, digest, bytes, listing, unchecked: [...now.unchecked, ...unchecked] };
  }
}
