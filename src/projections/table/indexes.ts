/** The values under which a run can be found. They are stored, so changing any needs a new `SNAPSHOT_VERSION`. */
import { liveInputs, sealedOutputs } from '../run/evidence.js';
import { policyOf } from '../run/policy.js';
import { isOver, isUnderWay, ownsItsFiles, type RunState } from '../run/state.js';
import { recordedState, type RunStatus } from '../status.js';

/** Whether the daemon has nothing to do for the run until a user asks. Only such a run is archived. */
export function isAtRest(run: RunState): boolean {
  const { launches, hook, amending, collectingAfter } = run;
  const hasHookWork = hook.due.length > 0 || hook.started !== null;
  return !isUnderWay(run) && launches.size === 0 && !hasHookWork && !amending && collectingAfter === null;
}

function dirname(path: string): string {
  return path.includes('/') ? path.slice(0, path.lastIndexOf('/')) || '/' : '.';
}

export function hasOwnFolder({ recipe, source }: RunState): boolean {
  return recipe === null && dirname(source) !== '.';
}

const FLAGS = {
  active: (run) => !isAtRest(run),
  unfinished: (run) => !isOver(run),
  altered: (run) => run.altered.size > 0,
  'has looked': (run) => run.looks.length > 0,
  // A run notes its holdouts at its first launch.
  'may have holdouts': (run) => run.holdouts.size > 0 || run.launchCount === 0,
  'has secret files': (run) => run.secretFiles.size > 0,
  'hook failed': (run) => run.hook.failures > 0,
  'writes outside': (run) => policyOf(run).writesOutsideFolder,
} satisfies Record<string, (run: RunState) => boolean>;

export type Flag = keyof typeof FLAGS;

/** The `claim` of a run whose outputs may lie outside its folder. */
export const ANYWHERE = '*';

/** When a run's attempts were under way. */
export interface RunTimes extends Pick<RunState, 'id' | 'folder'> {
  readonly attempts: readonly {
    readonly startedAt: number;
    readonly ended: { readonly at: number } | null;
  }[];
}

/** A run's state and how it was closed, which together give what a table shows. */
export type Standing = readonly [RunStatus['state'], NonNullable<RunState['closed']>['as'] | null];

/** As `path.resolve` gives it, which pure code cannot import. */
function sourcePath({ folder, source }: RunState): string {
  const names: string[] = [];
  for (const name of (source.startsWith('/') ? source : `${folder}/${source}`).split('/')) {
    if (name === '..') names.pop();
    else if (name !== '' && name !== '.') names.push(name);
  }
  return `/${names.join('/')}`;
}

function sortableTime(at: number): string {
  return String(at).padStart(16, '0');
}

function timesText({ id, folder, attempts }: RunState): string {
  const spans = attempts.map(({ startedAt, ended }) => ({ startedAt, ended: ended && { at: ended.at } }));
  return JSON.stringify({ attempts: spans, id, folder } satisfies RunTimes);
}

/** Reads a value of the index `times`. Its `source` is absolute. */
export function parseTimes(value: string): RunTimes & { readonly source: string } {
  const end = value.indexOf('\0');
  return { ...(JSON.parse(value.slice(end + 1)) as RunTimes), source: value.slice(0, end) };
}

function hasSealedOutput({ stages }: RunState): boolean {
  for (const { state, outputs } of stages.values()) if (state === 'sealed' && outputs.length > 0) return true;
  return false;
}

export const INDEXES = {
  id: (run) => [run.id],
  name: (run) => [run.name],
  request: (run) => [...run.requests],
  flag: (run) => (Object.keys(FLAGS) as Flag[]).filter((flag) => FLAGS[flag](run)),
  /** Its folder's path and identity. */
  folder: (run) => [run.folder, run.folderId],
  /** Each of those, followed by its key. */
  plan: (run) => [`${run.folder}/${run.key}`, `${run.folderId}/${run.key}`],
  /** While its files are its own: the names and paths by which a user may mean it. */
  owner(run) {
    const sources = hasOwnFolder(run) ? [] : [sourcePath(run), dirname(sourcePath(run))];
    return ownsItsFiles(run) ? [run.name, run.folder, `${run.folderId}/${run.key}`, ...sources] : [];
  },
  /** If it has a folder of its own: the folder that it was made from. */
  project: (run) => (hasOwnFolder(run) ? [dirname(sourcePath(run))] : []),
  /** Its plan or config file, a NUL, and its `RunTimes` as JSON. */
  times: (run) => [`${sourcePath(run)}\0${timesText(run)}`],
  /** Where the paths lie that no other run may write. */
  claim(run) {
    if (!run.claimsPaths || !ownsItsFiles(run)) return [];
    return policyOf(run).writesOutsideFolder ? [ANYWHERE] : [run.folder, run.folderId];
  },
  /** Its folder, a NUL, and the path of an input that it still needs. */
  input: (run) => (ownsItsFiles(run) ? liveInputs(run).map(({ path }) => `${run.folder}\0${path}`) : []),
  /** The first output of each stage that another plan might reuse. */
  output: ({ recipe, stages }) =>
    [...stages.values()]
      .filter(({ state }) => recipe === null && state === 'sealed')
      .map(({ outputs }) => outputs[0]?.path ?? ''),
  /** The listing of each folder that it has sealed. */
  listing: (run) =>
    (ownsItsFiles(run) ? sealedOutputs(run) : []).flatMap(({ kind, digest }) =>
      kind === 'folder' ? digest : [],
    ),
  /** Its `Standing` as JSON, once it is at rest. */
  standing: (run) =>
    isAtRest(run) ? [JSON.stringify([recordedState(run), run.closed?.as ?? null] satisfies Standing)] : [],
  latestAt: (run) => [sortableTime(run.latestAt)],
  /** The same, if it has sealed files. */
  sealedAt: (run) => (ownsItsFiles(run) && hasSealedOutput(run) ? [sortableTime(run.latestAt)] : []),
  hookedAt: ({ hook }) => (hook.last ? [sortableTime(hook.last.at)] : []),
} satisfies Record<string, (run: RunState) => readonly string[]>;

export type IndexName = keyof typeof INDEXES;

/** The runs that have this value in an index, or any value that starts with `prefix`. */
export type Lookup =
  readonly ['flag', Flag] | readonly [Exclude<IndexName, 'flag'>, string | { readonly prefix: string }];

/** The lookups for every path that is, contains or lies inside one of these, which are absolute and tidy. */
export function overlapping(index: 'folder' | 'project' | 'claim', paths: readonly string[]): Lookup[] {
  const above = new Set<string>();
  for (let path of paths) for (; !above.has(path); path = dirname(path)) above.add(path);
  const inside = paths.map((path) => ({ prefix: path === '/' ? path : `${path}/` }));
  return [...above, ...inside].map((value) => [index, value]);
}
