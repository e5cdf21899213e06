/** Indexes every path that a ledger's runs refer to, with links resolved, so that `gc` deletes none that is needed. */
import { dirname, resolve } from 'node:path';
import { errorCode } from '../../errors.js';
import type { FrozenPlan } from '../../events/frozen-plan.js';
import type { BlobSource } from '../../ledger/blobs.js';
import { filterOf } from '../../plan/inputs.js';
import { claimedPaths } from '../../plan/layout.js';
import { isSameFolder } from '../../platform/files/mounts.js';
import { contains, pathIdentity } from '../../platform/files/paths.js';
import { liveCheckpointFiles, liveInputs, sealedOutputs } from '../../projections/run/evidence.js';
import { filesOf } from '../../projections/run/listings.js';
import { policyOf } from '../../projections/run/policy.js';
import { plannedStage, planOf } from '../../projections/run/rules.js';
import { ownsItsFiles, type LedgerState, type RunState } from '../../projections/run/state.js';
import { sealedLinkTargets } from '../files.js';
import type { Garbage } from './garbage.js';

interface Reference {
  readonly run: RunState;
  readonly as: 'an input' | 'an output' | 'a checkpoint' | 'a path of its plan';
  /** The path as the run records it. */
  readonly path: string;
}

/** Returns a path both as written and with links resolved, or only the former if it cannot be followed. */
export function pathAndTarget(folder: string, path: string): string[] {
  const written = resolve(folder, path);
  try {
    return [...new Set([written, pathIdentity(path, folder)])];
  } catch (error) {
    if (errorCode(error) === 'EACCES' || errorCode(error) === 'ELOOP') return [written];
    throw error;
  }
}

export class References {
  private readonly byPath = new Map<string, Reference[]>();
  /** For each folder, its entries that are in `byPath` or lead to a path that is. */
  private readonly entries = new Map<string, Set<string>>();
  /** Caches the link targets or selected files of each input folder, since many runs share one folder and it may be large. */
  private readonly linkTargets = new Map<string, string[]>();
  /** Maps each bind mount of a folder to the first path by which a run reached that folder. */
  private readonly aliases = new Map<string, string>();

  constructor(
    state: LedgerState,
    private readonly blobs: BlobSource,
  ) {
    const runs = [...state.runs.values()].filter(ownsItsFiles);
    const firstFolders = new Map<string, string>();
    for (const { folder, folderId } of runs) {
      const first = firstFolders.get(folderId) ?? folder;
      firstFolders.set(folderId, first);
      if (first !== folder && isSameFolder(first, folder)) this.aliases.set(folder, first);
    }
    for (const run of runs) this.addRun(run);
  }

  /** Returns why a candidate for deletion must be kept, if something else refers to it. */
  whyNeeded(run: RunState, kind: Garbage['kind'], path: string): string | undefined {
    if (
      planOf(run, this.blobs.json).own_folder &&
      !pathAndTarget(run.folder, path).every((each) => contains(run.folder, each))
    )
      return "it is behind a link that leaves the run's folder";
    const conflicts = (reference: Reference): boolean => {
      if (reference.run !== run) return true;
      if (kind === 'checkpoint') return reference.as === 'an input' || reference.as === 'an output';
      return kind !== 'cache' || reference.path !== path;
    };
    const isFolder = kind !== 'checkpoint' && kind !== 'cache';
    const reference = pathAndTarget(run.folder, path)
      .map((location) => this.unaliased(location))
      .flatMap((location) => [...this.atOrAbove(location), ...(isFolder ? this.inside(location) : [])])
      .find(conflicts);
    if (!reference) return undefined;
    const whose = reference.run === run ? 'the run' : `run ${reference.run.name} (${reference.run.id})`;
    return `${whose} has ${reference.path} as ${reference.as}`;
  }

  private unaliased(location: string): string {
    for (const [alias, folder] of this.aliases)
      if (contains(alias, location)) return folder + location.slice(alias.length);
    return location;
  }

  private atOrAbove(location: string): Reference[] {
    const here = this.byPath.get(location) ?? [];
    return location === '/' ? here : [...here, ...this.atOrAbove(dirname(location))];
  }

  private inside(folder: string): Reference[] {
    const below = [...(this.entries.get(folder) ?? [])].flatMap((path) => this.inside(path));
    return [...(this.byPath.get(folder) ?? []), ...below];
  }

  private addEntry(path: string): void {
    if (path === '/') return;
    const parent = dirname(path);
    if (!this.entries.has(parent)) this.addEntry(parent);
    this.entries.set(parent, (this.entries.get(parent) ?? new Set()).add(path));
  }

  private add(reference: Reference, targets = pathAndTarget(reference.run.folder, reference.path)): void {
    for (const location of targets.map((each) => this.unaliased(each))) {
      if (this.byPath.get(location)?.push(reference) !== undefined) continue;
      this.byPath.set(location, [reference]);
      this.addEntry(location);
    }
  }

  private addRun(run: RunState): void {
    const { folder } = run;
    const plan = planOf(run, this.blobs.json);
    for (const input of liveInputs(run)) {
      const reference: Reference = { run, as: 'an input', path: input.path };
      // A filtered input, such as `.`, is only the files that it lists.
      const isFiltered = filterOf(plan, input.path) !== undefined;
      if (!isFiltered) this.add(reference);
      if (input.kind === 'file') continue;
      const root = pathAndTarget(folder, input.path).at(-1) ?? folder;
      const key = `${input.digest} ${String(isFiltered)} ${root}`;
      const targets =
        this.linkTargets.get(key) ??
        filesOf({ ...input, path: root }, this.blobs.json)
          .flatMap(({ path }) => pathAndTarget(folder, path))
          .filter((location) => isFiltered || !contains(root, location));
      this.linkTargets.set(key, targets);
      this.add(reference, targets);
    }
    for (const { path } of sealedOutputs(run)) this.add({ run, as: 'an output', path });
    for (const { path, places } of sealedLinkTargets(run, this.blobs))
      this.add({ run, as: 'an output', path }, places);
    for (const { path } of liveCheckpointFiles(run)) this.add({ run, as: 'a checkpoint', path });
    for (const path of [run.source, ...claimedPaths(plan)]) this.add({ run, as: 'a path of its plan', path });
  }
}

/** Whether tritium may delete a checkpoint file. A user's stage may report any file, but only `keep` is ours. */
export function isOursToPrune({ folder }: RunState, plan: FrozenPlan, stage: string, path: string): boolean {
  const roots = policyOf(plan).hasLooseCheckpoints ? ['.'] : plannedStage(plan, stage).keep;
  return roots.some((root) => contains(pathIdentity(root, folder), pathIdentity(path, folder)));
}
