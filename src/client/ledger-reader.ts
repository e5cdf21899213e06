import type { FrozenPlan, Submission } from '../events/frozen-plan.js';
import type { Manifest } from '../events/sources.js';
import type { LedgerEvent } from '../events/vocabulary.js';
import type { DisplacedOutput } from '../evidence/displacement.js';
import { translateCorruption } from '../ledger/database.js';
import { findRun, liveStatus, standings } from '../ledger/lookup.js';
import { replay, type Replayed } from '../ledger/replay.js';
import { openStore, type OpenStore, type Range } from '../ledger/store.js';
import { witnessStatuses, type WitnessStatus } from '../ledger/witness-records.js';
import { Home } from '../platform/home.js';
import { forecastOf, type Forecast } from '../projections/history/forecast.js';
import { blamedName } from '../projections/run/log-pointer.js';
import type { RunState } from '../projections/run/state.js';
import { assumedLiveness, statusOf, type RunStatus } from '../projections/status.js';
import type { Lookup, Standing } from '../projections/table/indexes.js';

/** A stage's rate comes from its last `count` progress reports, searched for `within` that many events. */
const RECENT = { count: 200, within: 5000 };

export interface StatusQuery {
  /** An id, a folder or a name. Without it, every run. */
  readonly run?: string;
  /** Show the ledger as of this event. */
  readonly at?: number;
}

/** Some of a home's runs, and how many of each standing were left out. */
export interface Overview {
  readonly runs: RunStatus[];
  readonly omitted: { readonly standing: Standing; readonly count: number }[];
  readonly witnesses?: WitnessStatus[];
}

/** Reads a home's ledger without a daemon and without changing it. Each call sees the newest commits. */
export class LedgerReader {
  readonly home: Home;
  private open: OpenStore | undefined;
  protected latest: Replayed | undefined;
  private newestPage = 0;

  constructor(options: { readonly home?: string } = {}) {
    this.home = new Home(options.home);
  }

  status({ run, at }: StatusQuery = {}): { runs: RunStatus[]; witnesses?: WitnessStatus[] } {
    const { state } =
      at === undefined ? this.catchUp() : this.reading((store) => replay(store, { through: at }));
    const runs = run === undefined ? [...state.runs.values()] : [findRun(state, run)];
    const witnesses = at === undefined ? witnessStatuses(this.home, state.identity?.ledger) : [];
    return {
      runs: runs.map((each) =>
        at === undefined ? liveStatus(this.home, each) : statusOf(each, assumedLiveness(each)),
      ),
      ...(witnesses.length > 0 && { witnesses }),
    };
  }

  /** Every run that is under way, and of the others the newest `count` in each state. */
  overview(count: number): Overview {
    const { state } = this.catchUp();
    const runs = state.runs.active();
    const omitted: Overview['omitted'] = [];
    for (const { standing, lookup, count: total } of standings(state)) {
      const wanted = runs.length + count;
      for (const run of state.runs.newest(lookup)) if (runs.push(run) >= wanted) break;
      if (total > count) omitted.push({ standing, count: total - count });
    }
    runs.sort((left, right) => left.createdSeq - right.createdSeq);
    const witnesses = witnessStatuses(this.home, state.identity?.ledger);
    return { runs: runs.map((run) => liveStatus(this.home, run)), omitted, witnesses };
  }

  /** The newest run that is in one of these indexes, and passes the test. */
  newestIn(lookups: readonly Lookup[], test?: (run: RunState) => boolean): RunStatus | undefined {
    const run = this.catchUp().state.runs.findNewest(lookups, test);
    return run && liveStatus(this.home, run);
  }

  /** The status of the run with this id, folder or name. */
  statusOf(run: string): RunStatus {
    return liveStatus(this.home, this.stateOf(run));
  }

  hasRun(id: string): boolean {
    return this.catchUp().state.runs.has(id);
  }

  /** The numbers of the run's launches that have no verdict yet. */
  openLaunchesOf(run: string): number[] {
    return [...this.stateOf(run).launches.keys()];
  }

  /** The run's current plan. */
  planOf(run: string): FrozenPlan {
    return JSON.parse(this.blob(this.stateOf(run).plan)) as FrozenPlan;
  }

  /** What resumes the run on its stored plan, with `frozen`. */
  submissionOf(run: string): Submission {
    const { folder, key, source, sourceDigest } = this.stateOf(run);
    return { folder, key, source, source_text: this.blob(sourceDigest), plan: this.planOf(run) };
  }

  /** Estimates whether the rest of a run fits its budget. Null if the run cannot continue as it is. */
  forecastOf(status: RunStatus): Forecast | null {
    if (!['running', 'queued', 'paused', 'interrupted', 'exhausted'].includes(status.state)) return null;
    const { id, stages, budget } = this.stateOf(status.id);
    const reportsOf = (stage: string): LedgerEvent<'stage.progress'>[] => {
      const launch = ['launch', stages.get(stage)?.lastLaunch ?? 0] as const;
      return this.reading((store) => store.newest(id, 'stage.progress', launch, RECENT));
    };
    const graceSeconds = budget.terms.grace_ms / 1000;
    return forecastOf(status, { plan: this.planOf(id), graceSeconds, wall: Date.now(), reportsOf });
  }

  /** The stage or service that a run's failure blames, and the number of its last launch. */
  failedLaunch({ id, closed, failure, stages }: RunStatus): { name: string; launch: number } | undefined {
    if (closed || failure?.kind !== 'stage') return undefined;
    // The failure of a service, or a crash, leaves no stage in the state `failed`.
    const name = blamedName(failure) ?? stages.find(({ state }) => state === 'failed')?.name;
    if (name === undefined) return undefined;
    const launch =
      this.stateOf(id).stages.get(name)?.lastLaunch ??
      this.reading((store) => store.newest(id, 'launch.started', ['name', name], { count: 1 }))[0]?.data
        .launch;
    return launch === undefined ? undefined : { name, launch };
  }

  /** The run's inputs that `gc` has deleted, as its plan names them. */
  prunedInputsOf(run: string): string[] {
    return [...this.stateOf(run).pruned.inputs];
  }

  /** Where the sealed outputs of a superseded run are now. It is empty for any other run. */
  async displacedOutputsOf({ id, closed }: RunStatus): Promise<DisplacedOutput[]> {
    if (closed?.as !== 'superseded') return [];
    const { Displacements } = await import('../evidence/displacement.js');
    const { state } = this.catchUp();
    return this.reading((store) => new Displacements(state, store).of(this.stateOf(id))?.outputs() ?? []);
  }

  /** The files in which the working tree differs from the run's stored sources. Give `folder` if the run has moved there. */
  async movedOnPathsOf({ id, closed }: RunStatus, folder?: string): Promise<string[]> {
    const run = this.stateOf(id);
    if (closed || run.manifests.length === 0) return [];
    const { movedOnPaths } = await import('../sources/moved-on.js');
    return movedOnPaths(
      this.catchUp().state,
      { ...run, folder: folder ?? run.folder },
      this.reading((store) => store.blobs),
    );
  }

  /** The paths of the run's current sources that have a stored copy. */
  storedPathsOf(run: string): Set<string> {
    const manifest = this.stateOf(run).manifests.at(-1);
    const { files = [] } = manifest === undefined ? {} : (JSON.parse(this.blob(manifest)) as Manifest);
    return new Set(files.map(({ path }) => path));
  }

  /** The seq of the newest event. */
  head(): number {
    return this.catchUp().head.seq;
  }

  /** Events in order, each checked against its hash. */
  *events({ run, ...range }: Range & { readonly run?: string } = {}): Generator<LedgerEvent> {
    const id = run === undefined ? undefined : this.stateOf(run).id;
    try {
      yield* this.reading((store) => store.events({ ...range, run: id }));
    } catch (error) {
      throw translateCorruption(error, this.home.ledger);
    }
  }

  /** The text of a plan, listing or answer that an event names by digest. */
  blob(digest: string): string {
    return this.reading((store) => store.blobs.text(digest));
  }

  close(): void {
    this.open?.close();
    this.open = undefined;
  }

  private stateOf(run: string): RunState {
    return findRun(this.catchUp().state, run);
  }

  protected catchUp(): Replayed {
    const { latest } = this;
    this.latest = undefined;
    // There was no ledger at the last call, so the file has to be looked for again.
    if (latest?.head.seq === 0) this.close();
    return (this.latest = this.reading((store) => {
      // The daemon deletes an archive's pages some time after it has replaced them, so this moves on with it.
      const [known, newest] = [this.newestPage, store.newestArchivePage()];
      this.newestPage = newest;
      return replay(store, { from: newest === known ? latest : undefined });
    }));
  }

  protected reading<Result>(read: (store: OpenStore['store']) => Result): Result {
    try {
      return read((this.open ??= openStore(this.home)).store);
    } catch (error) {
      throw translateCorruption(error, this.home.ledger);
    }
  }
}

/** Looks a run up by its id, name or folder in the default home. */
export function findStatus(run: string): Promise<RunStatus> {
  return withReader((reader) => reader.statusOf(run));
}

export async function withReader<Result>(
  use: (reader: LedgerReader) => Result | Promise<Result>,
  home?: string,
): Promise<Result> {
  const reader = new LedgerReader({ home });
  try {
    return await use(reader);
  } finally {
    reader.close();
  }
}
