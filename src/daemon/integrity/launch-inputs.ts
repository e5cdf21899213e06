/** Watches what one launch reads: its inputs, and the outputs of the stages before it. */
import { posix } from 'node:path';
import type { FrozenStage } from '../../events/frozen-plan.js';
import type { EventData } from '../../events/vocabulary.js';
import type { EvidenceScanner, Role } from '../../evidence/comparison.js';
import { deliverFileEvents } from '../../platform/files/inotify.js';
import { digestPieces } from '../../platform/hashing/digest.js';
import { jsonPieces } from '../../platform/json-pieces.js';
import { MAX_CHANGED_PATHS } from '../../projections/run/doubt.js';
import { sealedOutputs } from '../../projections/run/evidence.js';
import { upstreamOf } from '../../projections/run/rules.js';
import type { Launch } from '../../projections/run/state.js';
import type { RunContext } from '../context.js';
import { viewPath, type SourceView, type VerifiedInputs } from './checks.js';
import { RootWatch } from './root-watch.js';
import { parseStamps, type Stamped } from './stamps.js';

/** Only a file's own watch reports writes through its hard links. Beyond this many, only folders are watched. */
const MAX_WATCHED_FILES = 2048;
const MAX_IDLE_INPUTS = 4;

export type StoredStamps = Pick<EventData<'launch.started'>, 'stamps' | 'touched'>;

interface Part {
  readonly scanner: EvidenceScanner;
  /** As the plan names it. */
  readonly path: string;
  readonly watch: RootWatch;
}

/** Keeps the watches of large inputs from one launch to the next, so that each is walked once in an attempt. */
export class IdleWatches {
  private readonly parts: Part[] = [];
  /** The last blob of large inputs' first stamps, and the watches that it was made from. */
  stored: { readonly watches: readonly RootWatch[]; readonly blob: string | null } | undefined;

  add(part: Part): void {
    if (this.parts.push(part) > MAX_IDLE_INPUTS) this.parts.shift()?.watch.close();
  }

  take(scanner: EvidenceScanner, path: string): RootWatch | undefined {
    const index = this.parts.findIndex((part) => part.scanner === scanner && part.path === path);
    return index < 0 ? undefined : this.parts.splice(index, 1)[0]?.watch;
  }

  close(): void {
    for (const { watch } of this.parts.splice(0)) watch.close();
  }
}

function newParts(
  { run, plan, scanner }: RunContext,
  views: readonly SourceView[],
  stage: FrozenStage,
): Part[] {
  const part = (by: EvidenceScanner, role: Role, path: string, shown: string): Part => ({
    scanner: by,
    path,
    watch: new RootWatch({
      path: posix.join(shown),
      absolute: by.rootOf(role, path),
      options: by.walkOptions(role, path),
      isOutput: role === 'output',
      hasIgnorePatterns: plan.ignore.length > 0,
      isOwnWrite: by.isOwnWrite,
    }),
  });
  return [
    ...views.flatMap((view) =>
      stage.inputs.map((path) => part(view.scanner, 'input', path, viewPath(view, path))),
    ),
    ...sealedOutputs(run, upstreamOf(plan, stage)).map(({ path }) => part(scanner, 'output', path, path)),
  ];
}

export class LaunchInputs implements VerifiedInputs {
  private readonly parts: Part[] = [];
  /** The watches whose stamps are not in the launch's `stamps` blob, and so all count as touched. */
  private unstored = new Set<RootWatch>();
  /** How many written paths the last comparison found. */
  private reported = 0;

  private constructor(private readonly context: RunContext) {}

  /** Stamps the inputs of a launch that is about to start. An idle watch is used again if its input is unchanged. */
  static async stamp(
    context: RunContext,
    views: readonly SourceView[],
    stage: FrozenStage,
    idle?: IdleWatches,
  ): Promise<LaunchInputs> {
    const inputs = new LaunchInputs(context);
    let spareWatches = MAX_WATCHED_FILES;
    try {
      for (const part of newParts(context, views, stage)) {
        const kept = idle?.take(part.scanner, part.path);
        if (kept) {
          inputs.parts.push({ ...part, watch: kept });
          await kept.compare(0);
          if (kept.written.size > 0) inputs.parts.pop()?.watch.close();
        }
        if (!kept || kept.written.size > 0) {
          inputs.parts.push(part);
          await part.watch.stamp(spareWatches);
        }
        spareWatches -= inputs.parts.at(-1)?.watch.watchCount ?? 0;
      }
    } catch (error) {
      inputs.close();
      throw error;
    }
    return inputs;
  }

  /** Loads the stored stamps of a launch that an earlier daemon started. */
  static adopt(
    context: RunContext,
    views: readonly SourceView[],
    stage: FrozenStage,
    launch: Launch,
  ): LaunchInputs {
    const inputs = new LaunchInputs(context);
    inputs.parts.push(...newParts(context, views, stage));
    const { watches } = inputs;
    const load = (blob: string | null, how: { isTouched: boolean }): void => {
      for (const stamp of blob === null ? [] : parseStamps(context.ledger.store.blobs.chunks(blob)))
        for (const watch of watches) watch.adopt(stamp, how);
    };
    load(launch.stamps, { isTouched: false });
    load(launch.touched, { isTouched: true });
    return inputs;
  }

  /** Whether inotify has reported a write to a new path since the last comparison. Reads nothing from disk. */
  get wasWritten(): boolean {
    deliverFileEvents();
    return this.written().length > this.reported;
  }

  /** Stores all the stamps. Those of large inputs get a blob of their own, which later launches share. */
  storeStamps(idle: IdleWatches): StoredStamps {
    const large = this.watches.filter(({ isLarge }) => isLarge);
    if (large.length === 0) return { stamps: this.store(this.watches.map(({ stamps }) => stamps)) };
    const shared = idle.stored?.watches;
    if (!idle.stored || shared?.length !== large.length || large.some((watch) => !shared.includes(watch)))
      idle.stored = { watches: large, blob: this.store(large.map(({ stamps }) => stamps)) };
    this.unstored = new Set(this.watches.filter(({ isLarge }) => !isLarge));
    const touched = this.storeTouched();
    return { stamps: idle.stored.blob, ...(touched !== null && { touched }) };
  }

  /** Stores every stamp as touched, which replaces those with which the launch was submitted. */
  replaceStored(): string | null {
    this.unstored = new Set(this.watches);
    return this.storeTouched();
  }

  storeTouched(): string | null {
    return this.store(this.watches.map((watch) => (this.unstored.has(watch) ? watch.stamps : watch.touched)));
  }

  /** Returns the paths changed since the launch began, and whether any other stamp has just changed harmlessly. */
  async compare(): Promise<{ changed: string[]; wasTouched: boolean }> {
    let [wasTouched, spareWatches] = [false, MAX_WATCHED_FILES];
    for (const watch of this.watches) {
      if (await watch.compare(spareWatches)) wasTouched = true;
      spareWatches -= watch.watchCount;
    }
    const changed = this.written();
    this.reported = changed.length;
    return { changed, wasTouched };
  }

  isVerified({ scanner }: SourceView, path: string): boolean {
    return this.watchOf(scanner, path)?.isVerified ?? false;
  }

  markVerified({ scanner }: SourceView, path: string): void {
    this.watchOf(scanner, path)?.markVerified();
  }

  /** Ends the watches, or hands those of large inputs on to a later launch. */
  close(idle?: IdleWatches): void {
    for (const part of this.parts.splice(0)) {
      if (idle && part.watch.isLarge && part.watch.written.size === 0) idle.add(part);
      else part.watch.close();
    }
  }

  private get watches(): RootWatch[] {
    return this.parts.map(({ watch }) => watch);
  }

  private watchOf(scanner: EvidenceScanner, path: string): RootWatch | undefined {
    return this.parts.find((part) => part.scanner === scanner && part.path === path)?.watch;
  }

  private written(): string[] {
    return [...new Set(this.watches.flatMap(({ written }) => [...written]))].slice(0, MAX_CHANGED_PATHS);
  }

  /** A path that is in two of the maps is stored twice, and the later one counts when they are read. */
  private store(maps: readonly (Iterable<[string, Stamped]> & { readonly size: number })[]): string | null {
    if (maps.every(({ size }) => size === 0)) return null;
    function* all(): Generator<Stamped> {
      for (const stamps of maps) for (const [, stamp] of stamps) yield stamp;
    }
    return this.context.ledger.store.blobs.putPieces(digestPieces(jsonPieces(all())), jsonPieces(all()));
  }
}
