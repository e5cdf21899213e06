/** Lists what an isolated launch must not reach: the home, the guards' records, and holdouts that it was not given. */
import { lstatSync } from 'node:fs';
import { join } from 'node:path';
import type { Evidence } from '../../events/values.js';
import { isReadable } from '../../platform/files/links.js';
import {
  contains,
  joinUnnormalised,
  namesIn,
  overlap,
  pathIdentity,
  statIfPresent,
} from '../../platform/files/paths.js';
import { entryPath, fileIdentity, walk, type Entry } from '../../platform/files/walk.js';
import { PRIVATE_FOLDER, workingTree } from '../../platform/run-folder.js';
import { filesOf } from '../../projections/run/listings.js';
import { nonEmptyFiles } from '../../projections/run/looks.js';
import { planOf } from '../../projections/run/rules.js';
import { openAttempt } from '../../projections/run/state.js';
import { overlapping } from '../../projections/table/indexes.js';
import { storedSources } from '../../store/manifest.js';
import type { RunContext } from '../context.js';

/** A home may be a folder with other uses. These are tritium's entries there. */
const HOME_ENTRY =
  /^\.?(ledger\.|digest-cache\.|tritiumd\.|starter\.|settings\.|witnesses\.)|^(blobs|store|keys|anchors|runs|superseded|\.tritium)$/;
/** The search for a holdout's hard links gives up after this many entries of the working tree. */
const MAX_SEARCHED_ENTRIES = 200_000;

export interface HiddenPaths {
  readonly hidden: string[];
  readonly exposed: string[];
}

/** The home, and the `.tritium` folder of this run, of its project, and of every run that is under way. */
export function hiddenRecords({ ledger, run, plan }: RunContext): HiddenPaths {
  const { path: home, anchors } = ledger.home;
  const { runs } = ledger.state;
  // The logs of a run that has read a holdout may quote it.
  const looked = plan.holdouts === undefined ? [] : runs.find(['flag', 'has looked']);
  const active = [...runs.active().filter(openAttempt), ...looked].map(({ folder }) => folder);
  const folders = new Set([run.folder, workingTree(run, plan), ...active]);
  const records = [...folders].map((folder) => join(folder, PRIVATE_FOLDER));
  const names = namesIn(home);
  const paths = (isOurs: boolean): string[] =>
    names.filter((name) => HOME_ENTRY.test(name) === isOurs).map((name) => join(home, name));
  // The anchors may be in a folder with other uses too, and are no secret.
  const ownAnchors = contains(anchors, run.folder) || contains(home, anchors) ? [] : [ledger.home.anchor];
  if (!contains(home, run.folder))
    return { hidden: [home, ...ownAnchors, ...records], exposed: paths(false) };
  const ours = paths(true).filter((path) => !contains(path, run.folder));
  return { hidden: [...ours, ...ownAnchors, ...records], exposed: [] };
}

/** Finds the other names that files with several hard links have under a folder. */
function hardLinks(root: string, files: readonly Entry[]): string[] {
  const wanted = new Set(files.map(({ stats }) => fileIdentity(stats)));
  const found: string[] = [];
  let searched = 0;
  for (
    const folders = wanted.size > 0 ? [root] : [];
    folders.length > 0 && searched < MAX_SEARCHED_ENTRIES;
  ) {
    const folder = folders.shift() ?? root;
    for (const name of isReadable(folder) ? namesIn(folder) : []) {
      const stats = statIfPresent(`${folder}/${name}`, lstatSync);
      searched++;
      if (stats?.isDirectory()) folders.push(`${folder}/${name}`);
      else if (stats && wanted.has(fileIdentity(stats))) found.push(`${folder}/${name}`);
    }
  }
  return found;
}

/** The copies that other runs of the project have of a holdout's files, since it was an ordinary input to them. */
function copiesInOtherRuns({ ledger, run, plan }: RunContext, holdout: Evidence): string[] {
  const blob = ledger.store.blobs.json;
  const digests = new Set(nonEmptyFiles(holdout, blob).map(({ digest }) => digest));
  const project = workingTree(run, plan);
  const near = [...overlapping('folder', [project]), ...overlapping('project', [project])];
  return ledger.state.runs.findAny(near).flatMap((other) => {
    if (other === run || other.recipe !== null) return [];
    const theirs = planOf(other, blob);
    if (!overlap(workingTree(other, theirs), project)) return [];
    const files = storedSources(other, blob)?.manifest.files ?? [];
    const copies = files.filter((file) => !file.holdout && digests.has(file.digest));
    if (!theirs.own_folder) return copies.length > 0 ? [join(other.folder, PRIVATE_FOLDER)] : [];
    return copies.map(({ path }) => join(other.folder, path));
  });
}

/** The files of the run's other inputs that together repeat all of a holdout. A few shared files, such as a licence, do not. */
function copiesAmongInputs({ ledger, run, plan }: RunContext, holdout: Evidence): string[] {
  const blob = ledger.store.blobs.json;
  const digests = new Set(nonEmptyFiles(holdout, blob).map(({ digest }) => digest));
  const copies = [...run.inputs.values()]
    .filter(({ path }) => !plan.holdouts?.includes(path))
    .flatMap((input) => filesOf(input, blob).filter(({ digest }) => digests.has(digest)));
  if (new Set(copies.map(({ digest }) => digest)).size < digests.size) return [];
  return copies.flatMap(({ path }) =>
    [run.folder, workingTree(run, plan)].map((folder) => pathIdentity(path, folder)),
  );
}

/** Every path besides its own at which a holdout's contents are known to be. */
export function holdoutAliases(context: RunContext, holdout: Evidence): string[] {
  const { run, plan } = context;
  const project = workingTree(run, plan);
  const [root, options] = [joinUnnormalised(project, holdout.path), { followLinks: true }];
  const entries = [...walk(root, options)];
  const targets = entries.flatMap((entry) =>
    entry.linkStats ? [pathIdentity(entryPath(root, entry.path, options))] : [],
  );
  const linked = entries.filter(({ kind, stats }) => kind === 'file' && stats.nlink > 1n);
  const own = pathIdentity(root);
  return [
    ...targets,
    ...hardLinks(project, linked),
    ...copiesInOtherRuns(context, holdout),
    ...copiesAmongInputs(context, holdout),
  ].filter((path) => !contains(own, path));
}
