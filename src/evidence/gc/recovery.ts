/** Judges each file of an entry of `recovery/`: it may go only if a run wrote it, and has no more use for it. */
import { accessSync, constants, lstatSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { setImmediate as yieldToLoop } from 'node:timers/promises';
import { errorCode } from '../../errors.js';
import type { EventStore } from '../../ledger/store.js';
import { onDisk, readLink } from '../../platform/files/names.js';
import { entryExists, joinUntidied, namesIn, overlap } from '../../platform/files/paths.js';
import { stampOf } from '../../platform/files/walk.js';
import { algorithmOf, digestFile } from '../../platform/hashing/digest.js';
import { sealedOutputs } from '../../projections/run/evidence.js';
import { policyOf } from '../../projections/run/policy.js';
import { planOf, stageState } from '../../projections/run/rules.js';
import { ownsItsFiles, type LedgerState, type RunState } from '../../projections/run/state.js';
import type { RulesByRecipe } from '../../recipes/recipe.js';
import { isIgnoreFile } from '../recovery-folder.js';
import { linkContent, Origins, type Origin } from './origins.js';

const FOREIGN = 'this ledger did not put it there; delete it yourself if you like';
const UNPROVEN = 'no run wrote this, as far as the ledger shows; delete it yourself if you like';
const UNREPLACED = 'it stays until its replacement is sealed';
const UNREADABLE = 'it cannot be read';
export const IN_DOUBT = 'the work of its stage is in doubt';
export const READ_ONLY = 'its folder cannot be written';

export interface JudgedFile {
  /** Relative to the run's folder. */
  readonly place: string;
  /** What deleting it would free. */
  readonly bytes: number;
  /** As it was before it was read. */
  readonly stamp: string | undefined;
  /** Why it stays, if it does. */
  readonly why: string | undefined;
}

export interface JudgedEntry {
  readonly files: JudgedFile[];
  /** Each comes after those inside it. */
  readonly folders: string[];
}

export function isDeletable(path: string): boolean {
  try {
    accessSync(onDisk(dirname(path)), constants.W_OK);
    return true;
  } catch {
    return false;
  }
}

export function stampAt(path: string): string | undefined {
  const stats = lstatSync(onDisk(path), { bigint: true, throwIfNoEntry: false });
  return stats && stampOf(stats);
}

function isInDoubt({ run, stage }: Origin): boolean {
  return stage !== null && ownsItsFiles(run) && Boolean(run.stages.get(stage)?.doubt);
}

/** The `recovery/` of one folder, which all the runs there share. It reads a file once, unless that changes. */
export class Recovery {
  private readonly digests = new Map<string, string>();
  private loaded: Origins | undefined;

  constructor(
    private readonly state: LedgerState,
    private readonly store: EventStore,
    private readonly site: Pick<RunState, 'folder' | 'folderId'>,
    private readonly recipes: RulesByRecipe,
  ) {}

  /** A closed run keeps the path that the folder had then. */
  private get runs(): RunState[] {
    const { folder, folderId } = this.site;
    return [...this.state.runs.values()].filter((run) => run.folder === folder || run.folderId === folderId);
  }

  private get origins(): Origins {
    return (this.loaded ??= new Origins(this.store, this.runs, this.recipes));
  }

  /** Each run takes the entries that it filled, and those of closed runs. */
  belongsTo(entry: string, run: RunState): boolean {
    const movers = this.origins.moversOf(entry).filter(ownsItsFiles);
    return movers.length === 0 || movers.includes(run);
  }

  /** Why none of the entry may go. */
  whyKept(entry: string): string | undefined {
    return this.origins.isKnown(entry) ? undefined : FOREIGN;
  }

  /** With `why`, all of it stays for that reason, and nothing is read. */
  async judge(entry: string, why?: string): Promise<JudgedEntry> {
    const judged: JudgedEntry = { files: [], folders: [] };
    const visit = async (place: string): Promise<void> => {
      const path = join(this.site.folder, place);
      const stats = lstatSync(onDisk(path), { bigint: true, throwIfNoEntry: false });
      const bytes = stats?.isFile() && Number(stats.nlink) === 1 ? Number(stats.size) : 0;
      const file = { place, bytes, stamp: stats && stampOf(stats) };
      try {
        if (stats?.isDirectory()) {
          for (const name of namesIn(path).sort()) await visit(join(place, name));
          judged.folders.push(place);
          await yieldToLoop();
        } else if (!isIgnoreFile(this.site.folder, place)) {
          judged.files.push({ ...file, why: why ?? (await this.whyFileStays(place)) });
        }
      } catch (error) {
        if (errorCode(error) !== 'EACCES') throw error;
        judged.files.push({ ...file, why: why ?? UNREADABLE });
      }
    };
    await visit(entry);
    return judged;
  }

  private async whyFileStays(place: string): Promise<string | undefined> {
    const path = join(this.site.folder, place);
    const matching: Origin[] = [];
    for (const origin of this.origins.candidatesFor(place))
      if (await this.holds(path, origin.content)) matching.push(origin);
    if (matching.length === 0) return UNPROVEN;
    if (matching.some(isInDoubt)) return IN_DOUBT;
    if (!matching.every((origin) => this.isReplaced(origin))) return UNREPLACED;
    return isDeletable(path) ? undefined : READ_ONLY;
  }

  private async holds(path: string, content: string): Promise<boolean> {
    const stats = lstatSync(onDisk(path), { bigint: true, throwIfNoEntry: false });
    if (stats?.isSymbolicLink()) return content === linkContent(readLink(path));
    if (!stats?.isFile()) return false;
    const algorithm = algorithmOf(content);
    const key = `${algorithm} ${stampOf(stats)} ${path}`;
    const digest = this.digests.get(key) ?? (await digestFile(path, algorithm));
    this.digests.set(key, digest);
    return digest === content;
  }

  private isReplaced({ as, path, stage }: Origin): boolean {
    if (as === 'leftover') return true;
    const live = this.runs.filter(ownsItsFiles);
    const isThere = (run: RunState, output: string): boolean =>
      !run.altered.has(output) && entryExists(joinUntidied(run.folder, output));
    if (as === 'output') {
      return live.some((run) =>
        sealedOutputs(run).some((output) => overlap(output.path, path) && isThere(run, output.path)),
      );
    }
    // A recipe's checkpoints lie loose in its folder, where a plan declares the paths of its own.
    const writers = live.flatMap((run) =>
      planOf(run, this.store.blobs.json)
        .stages.filter(
          ({ name, keep, outputs }) =>
            (policyOf(run).hasLooseCheckpoints && name === stage) ||
            [...keep, ...outputs.map((output) => output.path)].some((root) => overlap(root, path)),
        )
        .map(({ name }) => ({ run, ...stageState(run, name) })),
    );
    return (
      writers.length > 0 &&
      writers.every(
        ({ run, state, outputs }) => state === 'sealed' && outputs.every((each) => isThere(run, each.path)),
      )
    );
  }
}
