/** Finds the files of a superseded run, which the runs that took its place have moved to `recovery/`. */
import { lstatSync } from 'node:fs';
import { basename, dirname, join, resolve } from 'node:path';
import type { LedgerEvent } from '../events/vocabulary.js';
import type { EventStore } from '../ledger/store.js';
import { readLink } from '../platform/files/names.js';
import {
  contains,
  entryExists,
  joinUnnormalised,
  MAX_LINKS,
  pathIdentity,
  statIfPresent,
} from '../platform/files/paths.js';
import { sealedOutputs } from '../projections/run/evidence.js';
import { policyOf } from '../projections/run/policy.js';
import type { LedgerState, RunState } from '../projections/run/state.js';
import { overlapping } from '../projections/table/indexes.js';
import { entryOf } from './recovery-folder.js';

/** Where a sealed output of a superseded run is. `verify`, `status` and `audit why` print these with `--json`. */
export interface DisplacedOutput {
  readonly path: string;
  /** `in place` has not been in a later run's way yet. `pruned` was deleted by `gc`, and `gone` in some other way. */
  readonly state: 'in place' | 'moved' | 'pruned' | 'gone';
  /** Its absolute path, unless it is pruned or gone. */
  readonly now: string | null;
  /** The run that moved it. */
  readonly by: string | null;
}

/** Both paths are absolute. */
interface Move {
  readonly from: string;
  readonly to: string;
  readonly by: string;
  readonly isPruned: boolean;
}

type MoveEvent = LedgerEvent<'recovery.moved' | 'file.pruned'>;

export function isSuperseded({ closed }: { readonly closed: { readonly as: string } | null }): boolean {
  return closed?.as === 'superseded';
}

/** The places of one superseded run's files. */
export class Displacement {
  constructor(
    private readonly run: RunState,
    private readonly moves: readonly Move[],
    private readonly isOverwritten: (path: string, digest: string) => boolean,
  ) {}

  /** The absolute path of the file that the run recorded at `path`. It may not exist, or be a later run's. */
  locate(path: string): string {
    const original = this.followLinks(joinUnnormalised(this.run.folder, path), { left: MAX_LINKS });
    // A move is recorded before it is made. A later run may also have made the same bytes again.
    return entryExists(this.moved(original)) ? this.moved(original) : original;
  }

  /** Whether `locate` leads into `recovery/`, where no later run writes. */
  isInRecovery(path: string): boolean {
    const now = this.locate(path);
    return this.moves.some(({ to }) => contains(to, now));
  }

  outputs(): DisplacedOutput[] {
    return sealedOutputs(this.run).map(({ path, digest }) => {
      const original = withRealParent(this.run.folder, path);
      const [move, now] = [this.moveOf(original), this.moved(original)];
      const by = move?.by ?? null;
      if (!entryExists(now) || (!move && this.isOverwritten(original, digest)))
        return { path, state: move?.isPruned ? 'pruned' : 'gone', now: null, by };
      return { path, state: move ? 'moved' : 'in place', now, by };
    });
  }

  /** Only the first move from a path took this run's file. Later ones took its successors'. */
  private moveOf(original: string): Move | undefined {
    return this.moves.find(({ from }) => contains(from, original));
  }

  private moved(original: string): string {
    const move = this.moveOf(original);
    return move ? move.to + original.slice(move.from.length) : original;
  }

  /** Resolves a path as it was before the moves, since a relative link leads elsewhere from `recovery/`. */
  private followLinks(path: string, links: { left: number }): string {
    return path.split('/').reduce((reached, name) => {
      const next = join(reached, name);
      const now = this.moved(next);
      const isLink = statIfPresent(now, lstatSync)?.isSymbolicLink() === true && links.left-- > 0;
      return isLink ? this.followLinks(joinUnnormalised(reached, readLink(now)), links) : next;
    }, '/');
  }
}

function withRealParent(folder: string, path: string): string {
  return join(pathIdentity(dirname(path), folder), basename(path));
}

/** Reads each run's moves once, however many superseded runs are asked about. */
export class Displacements {
  private readonly events = new Map<string, MoveEvent[]>();

  constructor(
    private readonly state: LedgerState,
    private readonly store: EventStore,
  ) {}

  /** `run.folder` may be where the folder is now. Returns undefined unless the run is superseded. */
  of(run: RunState): Displacement | undefined {
    if (!isSuperseded(run)) return undefined;
    const recorded = this.state.runs.get(run.id) ?? run;
    const folderOf = ({ folder, folderId }: RunState): string =>
      folder === recorded.folder || folderId === recorded.folderId ? run.folder : folder;
    const { runs } = this.state;
    const near = policyOf(run).writesOutsideFolder
      ? [...runs.values()]
      : runs.find(
          ['flag', 'writes outside'],
          ['folder', recorded.folder],
          ['folder', recorded.folderId],
          ...overlapping('folder', [run.folder]),
        );
    const others = near.filter((other) => (other.closed?.seq ?? Infinity) > (run.closed?.seq ?? 0));
    const events = others
      .flatMap((other) => this.eventsOf(other).map((event) => ({ event, folder: folderOf(other) })))
      .filter(({ event }) => event.seq > (run.closed?.seq ?? 0))
      .sort((left, right) => left.event.seq - right.event.seq);
    const pruned = new Set(
      events.flatMap(({ event, folder }) =>
        event.type === 'file.pruned' ? resolve(folder, event.data.path) : [],
      ),
    );
    const moves = new Map<string, Move>();
    for (const { event, folder } of events) {
      if (event.type !== 'recovery.moved') continue;
      const { path, to } = event.data;
      if (moves.has(resolve(folder, path))) continue;
      moves.set(resolve(folder, path), {
        from: withRealParent(folder, path),
        to: resolve(folder, to),
        by: event.run ?? '',
        isPruned: pruned.has(resolve(folder, entryOf(to))),
      });
    }
    // An atomic output is replaced where it is.
    const isOverwritten = (original: string, digest: string): boolean =>
      others.some((other) =>
        sealedOutputs(other).some(
          (output) => output.digest !== digest && resolve(folderOf(other), output.path) === original,
        ),
      );
    return new Displacement(run, [...moves.values()], isOverwritten);
  }

  private eventsOf({ id }: RunState): MoveEvent[] {
    const events =
      this.events.get(id) ?? ([...this.store.ofTypes(id, ['recovery.moved', 'file.pruned'])] as MoveEvent[]);
    this.events.set(id, events);
    return events;
  }
}
