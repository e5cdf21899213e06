/** Every path that a ledger's runs name, with links resolved, so that `gc` takes none that another needs. */
import { dirname, resolve } from 'node:path';
import { errorCode } from '../../errors.js';
import type { FrozenPlan } from '../../events/frozen-plan.js';
import type { BlobSource } from '../../ledger/blobs.js';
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

interface Name {
  readonly run: RunState;
  readonly as: 'an input' | 'an output' | 'a checkpoint' | 'a path of its plan';
  /** As the run has it. */
  readonly path: string;
}

/** Both the name and what it leads to are needed. A name that cannot be followed leads nowhere. */
export function placesOf(folder: string, path: string): string[] {
  const written = resolve(folder, path);
  try {
    return [...new Set([written, pathIdentity(path, folder)])];
  } catch (error) {
    if (errorCode(error) === 'EACCES' || errorCode(error) === 'ELOOP') return [written];
    throw error;
  }
}

export class Names {
  private readonly byPlace = new Map<string, Name[]>();
  /** Where the links inside each input folder lead. Many runs share one folder, which may be large. */
  private readonly linkTargets = new Map<string, string[]>();
  /** Where runs reach one folder by several bind mounts: the path that stands for each of the others. */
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

  /** Why this path of the run's garbage must stay, if it must. */
  objection(run: RunState, kind: Garbage['kind'], path: string): string | undefined {
    const objects = (name: Name): boolean => {
      if (name.run !== run) return true;
      if (kind === 'checkpoint') return name.as === 'an input' || name.as === 'an output';
      return kind !== 'cache' || name.path !== path;
    };
    const isFolder = kind === 'recovery' || kind === 'bytecode';
    const name = placesOf(run.folder, path)
      .map((place) => this.unaliased(place))
      .flatMap((place) => [...this.around(place), ...(isFolder ? this.inside(place) : [])])
      .find(objects);
    if (!name) return undefined;
    const whose = name.run === run ? 'the run' : `run ${name.run.name} (${name.run.id})`;
    return `${whose} has ${name.path} as ${name.as}`;
  }

  private unaliased(place: string): string {
    for (const [alias, folder] of this.aliases)
      if (contains(alias, place)) return folder + place.slice(alias.length);
    return place;
  }

  private around(place: string): Name[] {
    const here = this.byPlace.get(place) ?? [];
    return place === '/' ? here : [...here, ...this.around(dirname(place))];
  }

  private inside(folder: string): Name[] {
    return [...this.byPlace].flatMap(([place, names]) => (contains(folder, place) ? names : []));
  }

  private add(name: Name, places = placesOf(name.run.folder, name.path)): void {
    for (const place of places.map((each) => this.unaliased(each)))
      this.byPlace.set(place, [...(this.byPlace.get(place) ?? []), name]);
  }

  private addRun(run: RunState): void {
    const { folder } = run;
    for (const input of liveInputs(run)) {
      const name: Name = { run, as: 'an input', path: input.path };
      this.add(name);
      if (input.kind === 'file') continue;
      const root = placesOf(folder, input.path).at(-1) ?? folder;
      const key = `${input.digest} ${root}`;
      const targets =
        this.linkTargets.get(key) ??
        filesOf({ ...input, path: root }, this.blobs.json)
          .flatMap(({ path }) => placesOf(folder, path))
          .filter((place) => !contains(root, place));
      this.linkTargets.set(key, targets);
      this.add(name, targets);
    }
    for (const { path } of sealedOutputs(run)) this.add({ run, as: 'an output', path });
    for (const { path, places } of sealedLinkTargets(run, this.blobs))
      this.add({ run, as: 'an output', path }, places);
    for (const { path } of liveCheckpointFiles(run)) this.add({ run, as: 'a checkpoint', path });
    for (const path of [run.source, ...claimedPaths(planOf(run, this.blobs.json))])
      this.add({ run, as: 'a path of its plan', path });
  }
}

/** A user's stage may name any file as a checkpoint, but only those under its `keep` are ours to remove. */
export function isOursToPrune({ folder }: RunState, plan: FrozenPlan, stage: string, path: string): boolean {
  const roots = policyOf(plan).hasLooseCheckpoints ? ['.'] : plannedStage(plan, stage).keep;
  return roots.some((root) => contains(pathIdentity(root, folder), pathIdentity(path, folder)));
}
