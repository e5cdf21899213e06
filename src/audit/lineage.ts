/** Finds content in the ledger, under any name, and traces what made it back to frozen inputs. */
import type { EnvironmentSummary } from '../events/environment.js';
import type { Command } from '../events/frozen-plan.js';
import type { Evidence, FileDigest } from '../events/values.js';
import type { LedgerEvent } from '../events/vocabulary.js';
import { Displacements, type DisplacedOutput } from '../evidence/displacement.js';
import { emptyReplay, replay } from '../ledger/replay.js';
import type { EventStore } from '../ledger/store.js';
import { maskedCommand } from '../plan/credentials.js';
import { chosenValues } from '../plan/freeze-select.js';
import { fillCommand } from '../plan/templates.js';
import { contains } from '../platform/files/paths.js';
import { keptWorkOf, type KeptWork } from '../projections/history/kept-work.js';
import { doubtfulCheckpoints } from '../projections/run/doubt.js';
import { changesIn, type EnvironmentChange } from '../projections/run/environment.js';
import { checkpointFiles, filesOf } from '../projections/run/listings.js';
import { plannedStage, planOf, stageState } from '../projections/run/rules.js';
import { launchEnding, type LedgerState, type RunState, type StageState } from '../projections/run/state.js';

/** A stage as it was at one event, regardless of later amendments. `tritium audit why --json` prints these. */
export interface Step {
  /** The seq of that event, by which other steps refer to this one. */
  readonly seq: number;
  readonly at: number;
  readonly run: string;
  readonly run_name: string;
  readonly stage: string;
  readonly command: Command;
  /** The choice of a `select` stage, which has no command of its own. */
  readonly chose: string | null;
  readonly needs: number[];
  /** `made_by` is an earlier run's step that sealed the same content. */
  readonly inputs: (FileDigest & { made_by: number | null })[];
  readonly outputs: FileDigest[];
  /** If it took an equal stage's outputs instead of running: the step that it copied them from. */
  readonly reused: number | null;
  /** The earlier parts of the stage's work, which other code made and an amendment kept. */
  readonly kept: KeptWork[];
  /** As it was when the stage's last launch began, with the changes since its first. */
  readonly environment: (EnvironmentSummary & { changes: EnvironmentChange[] }) | null;
  /** `paths` changed under the stage, so `inputs` may not be the source. `reason` is why outputs may be incomplete. */
  doubt: { readonly paths: readonly string[]; readonly reason?: string; accepted: boolean } | null;
}

export interface Occurrence {
  readonly as: 'output' | 'doubtful output' | 'checkpoint' | 'input' | 'report';
  readonly seq: number;
  readonly run: string;
  readonly run_name: string;
  readonly path: string;
  /** For an output or checkpoint: the step that made it. */
  readonly step: number | null;
  /** Only for an output of a run whose place another has taken: where the output is now. */
  readonly displaced?: DisplacedOutput;
}

export interface Lineage {
  readonly sightings: Occurrence[];
  /** Every step that led to those occurrences, newest first. */
  readonly steps: Step[];
}

class Tracer {
  occurrences: Occurrence[] = [];
  readonly steps = new Map<number, Step>();
  private readonly sealedAt = new Map<string, number>();
  /** The seal that each reset voided, by the seq of the reset. */
  private readonly voidedSeals = new Map<number, number | undefined>();
  private readonly madeBy = new Map<string, { run: string; seq: number }>();
  private readonly frozenFrom = new Map<string, number>();
  /** By run and launch: how many environments the run had recorded when the launch began. */
  private readonly recordedBefore = new Map<string, number>();

  constructor(
    private readonly store: EventStore,
    private readonly digests: readonly string[],
  ) {}

  readonly inspect = (event: LedgerEvent, state: LedgerState): void => {
    const run = state.runs.get(event.run ?? '');
    if (!run) return;
    if (event.type === 'stage.sealed' || event.type === 'stage.reused') {
      this.addSeal(run, event, stageState(run, event.data.stage).outputs);
    } else if (event.type === 'launch.started') {
      this.recordedBefore.set(`${run.id}/${event.data.launch}`, run.environments.length);
    } else if (event.type === 'input.changed') {
      const { uncheckedAfter, doubt } = stageState(run, event.data.stage);
      for (const step of this.steps.values()) {
        if (step.run === run.id && step.stage === event.data.stage && step.seq > (uncheckedAfter ?? Infinity))
          step.doubt = { paths: [...(doubt?.paths ?? []), event.data.path], accepted: false };
      }
    } else if (event.type === 'stage.kept') {
      const stage = stageState(run, event.data.stage);
      if (stage.doubt?.finished) this.addSeal(run, event, stage.doubt.outputs);
      for (const { seq } of [event, ...doubtfulCheckpoints(stage)]) {
        const doubt = this.steps.get(seq)?.doubt;
        if (doubt) doubt.accepted = true;
      }
    } else if (event.type === 'stage.reset') {
      this.voidedSeals.set(event.seq, this.sealedAt.get(`${run.id}/${event.data.stage}`));
    } else if (event.type === 'stage.restored') {
      const seal = this.voidedSeals.get(event.data.reset);
      if (seal !== undefined) this.sealedAt.set(`${run.id}/${event.data.stage}`, seal);
    } else if (event.type === 'output.held') {
      const files = this.withContents(event.data);
      if (this.addMatches(run, event.seq, 'doubtful output', files)) this.addStep(run, event, [event.data]);
    } else if (event.type === 'checkpoint.saved') {
      const files = checkpointFiles(event.data, this.store.blobs.json);
      if (this.addMatches(run, event.seq, 'checkpoint', files)) this.addStep(run, event, files);
    } else if (event.type === 'input.frozen') {
      const maker = event.data.bytes > 0 ? this.madeBy.get(event.data.digest) : undefined;
      if (maker && maker.run !== run.id) this.frozenFrom.set(`${run.id}/${event.data.digest}`, maker.seq);
      this.addMatches(run, event.seq, 'input', this.withContents(event.data));
    } else if (event.type === 'report.written') {
      this.addMatches(run, event.seq, 'report', [event.data]);
    }
  };

  /** Whether it is an output of its stage's last seal, rather than of one that an amendment replaced. */
  isStandingOutput({ as, run, seq }: Occurrence): boolean {
    return as === 'output' && this.sealedAt.get(`${run}/${String(this.steps.get(seq)?.stage)}`) === seq;
  }

  private addSeal(
    run: RunState,
    event: LedgerEvent<'stage.sealed' | 'stage.reused' | 'stage.kept'>,
    outputs: readonly Evidence[],
  ): void {
    const files = outputs.flatMap((output) => this.withContents(output));
    this.addStep(run, event, outputs);
    this.sealedAt.set(`${run.id}/${event.data.stage}`, event.seq);
    for (const { digest } of files) this.madeBy.set(digest, { run: run.id, seq: event.seq });
    // An output that was in doubt until now is the same work, so it is listed only once.
    const isSameWork = ({ as, run: id, step }: Occurrence): boolean =>
      as === 'doubtful output' && id === run.id && this.steps.get(step ?? 0)?.stage === event.data.stage;
    if (event.type === 'stage.kept') this.occurrences = this.occurrences.filter((seen) => !isSameWork(seen));
    this.addMatches(run, event.seq, 'output', files);
  }

  private withContents(evidence: Evidence): FileDigest[] {
    return evidence.kind === 'file' ? [evidence] : [evidence, ...filesOf(evidence, this.store.blobs.json)];
  }

  private addMatches(run: RunState, seq: number, as: Occurrence['as'], files: FileDigest[]): boolean {
    const matches = files.filter(({ digest }) => this.digests.includes(digest));
    const step = as === 'input' || as === 'report' ? null : seq;
    for (const { path } of matches)
      this.occurrences.push({ as, seq, run: run.id, run_name: run.name, path, step });
    return matches.length > 0;
  }

  private environmentOf({ id, environments }: RunState, work: StageState): Step['environment'] {
    const before = (launch: number | null): number => this.recordedBefore.get(`${id}/${String(launch)}`) ?? 0;
    const last = environments[before(work.lastLaunch) - 1];
    return last
      ? { ...last.summary, changes: changesIn(environments.slice(before(work.firstLaunch))) }
      : null;
  }

  private addStep(
    run: RunState,
    {
      seq,
      at,
      data,
    }: LedgerEvent<'stage.sealed' | 'stage.reused' | 'stage.kept' | 'output.held' | 'checkpoint.saved'>,
    outputs: readonly FileDigest[],
  ): void {
    const plan = planOf(run, this.store.blobs.json);
    const stage = plannedStage(plan, data.stage);
    const work = stageState(run, stage.name);
    const chosen = new Map(chosenValues(run, plan));
    const inputs = stage.inputs.flatMap((path) => run.inputs.get(path) ?? []);
    const madeBy = (digest: string): number | null => this.frozenFrom.get(`${run.id}/${digest}`) ?? null;
    const exit = work.doubt?.exit ?? launchEnding(run.launches.get(work.lastLaunch ?? 0))?.doubt;
    const copied = 'copied_from' in data ? data.copied_from : undefined;
    this.steps.set(seq, {
      seq,
      at,
      run: run.id,
      run_name: run.name,
      stage: stage.name,
      command: maskedCommand(fillCommand(stage.run, (name) => chosen.get(name), false)),
      chose: work.selection?.chosen ?? null,
      needs: stage.needs.flatMap((need) => this.sealedAt.get(`${run.id}/${need}`) ?? []),
      inputs: inputs.map(({ path, digest }) => ({ path, digest, made_by: madeBy(digest) })),
      outputs: outputs.map(({ path, digest }) => ({ path, digest })),
      reused: (copied && this.sealedAt.get(`${copied.run}/${copied.stage}`)) ?? null,
      kept: keptWorkOf(run, work),
      environment: this.environmentOf(run, work),
      doubt:
        work.doubt || exit
          ? { paths: [...(work.doubt?.paths ?? [])], ...(exit && { reason: exit.reason }), accepted: false }
          : null,
    });
  }
}

/** Traces one file or folder, given its digest in each algorithm that the ledger may use. `choose` narrows what is traced. */
export function lineageOf(
  store: EventStore,
  digests: readonly string[],
  through: number,
  choose = (all: Occurrence[]): Occurrence[] => all,
): Lineage {
  const tracer = new Tracer(store, digests);
  const { state } = replay(store, { from: emptyReplay(), through, inspect: tracer.inspect });
  const displacements = new Displacements(state, store);
  const sightings = choose(tracer.occurrences).map((seen) => {
    const run = tracer.isStandingOutput(seen) ? state.runs.get(seen.run) : undefined;
    const outputs = run && displacements.of(run)?.outputs();
    const displaced = outputs?.find(({ path }) => contains(path, seen.path));
    return displaced ? { ...seen, displaced } : seen;
  });
  const { steps } = tracer;
  const wanted = new Set(sightings.map(({ step }) => step));
  const ancestors = [...steps.values()].reverse().filter(({ seq, needs, reused, inputs }) => {
    if (!wanted.has(seq)) return false;
    for (const earlier of [...needs, reused, ...inputs.map(({ made_by }) => made_by)]) wanted.add(earlier);
    return true;
  });
  return { sightings, steps: ancestors };
}
