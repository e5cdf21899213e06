/** Decides which files count in an input that was written as `.` or as a glob. docs/plans.md has the rules. */
import { lstatSync, type BigIntStats } from 'node:fs';
import { posix } from 'node:path';
import type { Filter, FrozenPlan } from '../../events/frozen-plan.js';
import { reservedPaths } from '../../plan/inputs.js';
import { GitFiles } from '../../platform/files/git-files.js';
import { Glob } from '../../platform/files/globs.js';
import { entryExists, namesIn, pathIdentity, statIfPresent } from '../../platform/files/paths.js';
import { PROJECT_LINK } from '../../platform/run-folder.js';
import type { LedgerState } from '../../projections/run/state.js';
import { parseTimes, type RunTimes } from '../../projections/table/indexes.js';
import {
  isInTrackerFolder,
  isRedirectedOutput,
  isWrittenByTritium,
  mayBeByProduct,
  wasMadeDuring,
} from './by-products.js';

/** The files that mark a run's own folder, a home, its backup, a virtual environment and a conda environment. */
const NEVER_SOURCES = [
  [PROJECT_LINK],
  ['ledger.db', 'keys'],
  ['ledger.db', 'blobs'],
  ['pyvenv.cfg'],
  ['conda-meta'],
];

/** What decides which files of a plan's inputs count. */
export interface InputRules {
  readonly plan: FrozenPlan;
  /** The absolute path of the plan file. */
  readonly source: string;
  /** The run that is measured, unless it is being created. */
  readonly id?: string;
  /** Every run of that file, since their logs do not count. */
  readonly runs: () => readonly RunTimes[];
  /** Set for an amendment, which applies the filters to the frozen files again. */
  readonly refreezes?: boolean;
}

/** `run` may be a submission. */
export function inputRules(
  state: Pick<LedgerState, 'runs'>,
  run: { readonly folder: string; readonly source: string; readonly id?: string },
  plan: FrozenPlan,
): InputRules {
  const source = posix.resolve(run.folder, run.source);
  const runs = (): RunTimes[] =>
    Array.from(state.runs.indexed('times', `${source}\0`), ([value]) => parseTimes(value));
  return { plan, source, id: run.id, runs };
}

interface FilterContext extends InputRules {
  /** The folder that the plan's paths are relative to. */
  readonly folder: string;
  /** Whether the entry is among copies, where a stage's undeclared files land and only the frozen ones count. */
  readonly isAmongCopies: (entry: string) => boolean;
  /** Whether the frozen listing has this entry. */
  readonly isListed: (entry: string) => boolean;
  /** The rules that hold for every input folder. */
  readonly isLeftOutAnyway: (entry: string) => boolean;
}

function isWithin(places: ReadonlySet<string>, path: string): boolean {
  for (let end = path.length; end > 0; end = path.lastIndexOf('/', end - 1))
    if (places.has(path.slice(0, end))) return true;
  return false;
}

/** An entry is relative to the input, with a final slash for a folder. It need not exist. */
export class InputFilter {
  private readonly root: string;
  private readonly globs: Glob[];
  private reserved: Set<string> | undefined;
  private runs: readonly RunTimes[] | undefined;
  private gitFiles: GitFiles | undefined;

  constructor(
    private readonly filter: Filter,
    private readonly context: FilterContext,
  ) {
    this.root = pathIdentity(filter.path, context.folder).replace(/\/$/, '');
    this.globs = filter.globs.map((glob) => new Glob(glob));
  }

  leavesOut(entry: string): boolean {
    const { isListed, isAmongCopies, refreezes, plan, folder, source } = this.context;
    const path = entry.replace(/\/$/, '');
    // A link to a folder is named without a slash.
    const listed = isListed(path) || isListed(`${path}/`);
    if ((listed && !refreezes) || isAmongCopies(entry)) return !listed;
    const absolute = `${this.root}/${path}`;
    const own = statIfPresent(absolute, lstatSync);
    const stats = own?.isSymbolicLink() ? (statIfPresent(absolute) ?? own) : own;
    const isFolder = stats?.isDirectory() ?? entry !== path;
    const isMatched = this.globs.some((glob) => glob.covers(path) || (isFolder && glob.reachesInto(path)));
    if (!isMatched && !this.filter.project) return true;
    this.reserved ??= new Set(reservedPaths(plan, folder, source));
    if (isWithin(this.reserved, absolute) || isWithin(this.reserved, pathIdentity(absolute))) return true;
    if (isFolder && NEVER_SOURCES.some((marks) => marks.every((mark) => entryExists(`${absolute}/${mark}`))))
      return true;
    if (isFolder && !stats) return !listed;
    if (!isMatched) {
      if (!isFolder && !listed && this.isByProduct(path, stats)) return true;
      if (this.git.isIgnored(path, own?.isDirectory() ?? false, own && Number(own.ctimeMs))) return true;
    }
    // A new folder counts only for what it holds, so that a stage may make one.
    return !listed && own?.isDirectory() === true && !this.holdsAnyThatCounts(path);
  }

  private get git(): GitFiles {
    return (this.gitFiles ??= new GitFiles(this.root));
  }

  private holdsAnyThatCounts(folder: string): boolean {
    if (!statIfPresent(`${this.root}/${folder}`)) return false;
    return namesIn(`${this.root}/${folder}`).some((name) => {
      const isFolder = statIfPresent(`${this.root}/${folder}/${name}`, lstatSync)?.isDirectory();
      const entry = `${folder}/${name}${isFolder ? '/' : ''}`;
      return !this.context.isLeftOutAnyway(entry) && !this.leavesOut(entry);
    });
  }

  private isByProduct(path: string, stats: BigIntStats | undefined): boolean {
    const { folder, id, isListed } = this.context;
    const parent = posix.dirname(path);
    if (!mayBeByProduct(path, parent === '.' || isListed(`${parent}/`))) return false;
    if (!stats) return true;
    const runs = (this.runs ??= this.context.runs());
    // The user may have made the file, so a later run freezes all but what is plainly a tracker's.
    const inPlace = runs.filter((run) => run.folder === folder && (run.id === id || isInTrackerFolder(path)));
    const seemsOne = isRedirectedOutput(path, stats, runs) || wasMadeDuring(inPlace, stats);
    if (seemsOne) return !this.git.isTracked(path);
    return (
      !this.git.isIgnored(path, false, Number(stats.ctimeMs)) &&
      isWrittenByTritium(`${this.root}/${path}`, stats)
    );
  }
}
