/** The graph of a history's steps: what each stage needed, reused, or took from an earlier run. */
import type { EnvironmentSummary, GitState } from '../../events/environment.js';
import type { Command } from '../../events/frozen-plan.js';
import type { Evidence, FileDigest } from '../../events/values.js';
import type { EventData, LedgerEvent } from '../../events/vocabulary.js';
import type { BlobSource } from '../../ledger/blobs.js';
import { emptyReplay, replay, type Inspector } from '../../ledger/replay.js';
import type { EventStore } from '../../ledger/store.js';
import { maskedCommand } from '../../plan/credentials.js';
import { chosenValues } from '../../plan/freeze-select.js';
import { fillCommand } from '../../plan/templates.js';
import { workingTree } from '../../platform/run-folder.js';
import { keptWorkOf, type KeptWork } from '../../projections/history/kept-work.js';
import { doubtfulCheckpoints } from '../../projections/run/doubt.js';
import { changesIn, environmentStatus, type EnvironmentChange } from '../../projections/run/environment.js';
import { sealedOutputs } from '../../projections/run/evidence.js';
import { plannedStage, planOf, stageState } from '../../projections/run/rules.js';
import {
  launchEnding,
  type LedgerState,
  type RunState,
  type StageState,
} from '../../projections/run/state.js';
import { Makers, type Freezing, type InputMakers } from './makers.js';

/** A ledger or a bundle. `fold` shows every event to `inspect`, and returns the final state. */
export interface History {
  readonly blobs: BlobSource;
  fold(inspect: Inspector): LedgerState;
}

export function ledgerHistory(store: EventStore, through?: number): History {
  return {
    blobs: store.blobs,
    fold: (inspect) => replay(store, { from: emptyReplay(), through, inspect }).state,
  };
}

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
  /** `made_by` is an earlier run's step that sealed the same content. `partly_made_by` sealed files inside it. */
  readonly inputs: (FileDigest & { made_by: number | null; partly_made_by?: number[] })[];
  readonly outputs: FileDigest[];
  /** If it took an equal stage's outputs instead of running: the step that made them, if the history has it. */
  readonly reused: number | null;
  /** The earlier parts of the stage's work, which other code made and an amendment kept. */
  readonly kept: KeptWork[];
  /** As it was when the stage's last launch began, with the changes since its first. */
  readonly environment: (EnvironmentSummary & { changes: EnvironmentChange[] }) | null;
  /** `paths` changed under the stage, so `inputs` may not be the source. `reason` is why outputs may be incomplete. */
  doubt: { readonly paths: readonly string[]; readonly reason?: string; accepted: boolean } | null;
}

/** A sealed output, with the seq of its step. */
export type Seal = Evidence & { readonly run: string; readonly stage: string; readonly seq: number };

export type TracedInput = InputMakers & { readonly input: Evidence };

export type StepEvent = LedgerEvent<
  'stage.sealed' | 'stage.reused' | 'stage.kept' | 'output.held' | 'checkpoint.saved'
>;

/** Sees each event of a run after the ancestry has, and before it is folded. */
type Observer = (event: LedgerEvent, run: RunState, ancestry: Ancestry) => void;

/** What a step was made from, which an amendment may since have replaced. */
export interface StepBasis {
  readonly plan: string;
  readonly source: FileDigest;
  readonly git: GitState | null;
}

interface Node {
  readonly basis: StepBasis;
  readonly step: Omit<Step, 'inputs'>;
  readonly inputs: readonly Freezing[];
  /** The inputs of the work that an amendment kept. */
  readonly keptInputs: readonly Freezing[];
  /** The run that made its outputs, if it reused them. */
  readonly reusedFrom: string | undefined;
}

export class Ancestry {
  readonly state: LedgerState;
  readonly blobs: BlobSource;
  private readonly makers: Makers;
  private readonly nodes = new Map<number, Node>();
  /** By run and stage: its standing seal, and all of its seals. */
  private readonly sealedAt = new Map<string, number>();
  private readonly everSealedAt = new Map<string, number[]>();
  /** The seal that each reset voided, by the seq of the reset. */
  private readonly voidedSeals = new Map<number, number | undefined>();
  private readonly freezings = new Map<string, Freezing>();
  /** By run and launch: how many environments the run had recorded when the launch began. */
  private readonly recordedBefore = new Map<string, number>();
  private readonly lastRecords = new Map<string, EventData<'stage.record'>>();

  constructor(history: History, observe?: Observer) {
    this.blobs = history.blobs;
    this.makers = new Makers(this.blobs.json);
    this.state = history.fold((event, state) => {
      const run = state.runs.get(event.run ?? '');
      if (!run) return;
      this.see(event, run);
      observe?.(event, run, this);
    });
  }

  static ofLedger(store: EventStore, through?: number): Ancestry {
    return new Ancestry(ledgerHistory(store, through));
  }

  /** The outputs that the run has sealed, without those that an amendment voided. */
  seals(id: string): Seal[] {
    const run = this.state.runs.get(id);
    return (run ? sealedOutputs(run) : []).flatMap((output) => {
      const seq = this.sealedAt.get(`${id}/${output.stage}`);
      const isSealed = run?.stages.get(output.stage)?.state === 'sealed';
      return isSealed && seq !== undefined ? [{ ...output, run: id, seq }] : [];
    });
  }

  stepAt(seq: number): Omit<Step, 'inputs'> | undefined {
    return this.nodes.get(seq)?.step;
  }

  basisOf(seq: number): StepBasis | undefined {
    return this.nodes.get(seq)?.basis;
  }

  /** Whether the step is its stage's last seal. */
  isStanding(seq: number): boolean {
    const step = this.stepAt(seq);
    return step !== undefined && this.sealedAt.get(`${step.run}/${step.stage}`) === seq;
  }

  lastRecord(run: string, stage: string): EventData<'stage.record'> | undefined {
    return this.lastRecords.get(`${run}/${stage}`);
  }

  /** The run that made a step's reused outputs, if this history does not show that. */
  absentMaker(seq: number): string | undefined {
    const node = this.nodes.get(seq);
    return node?.step.reused === null ? node.reusedFrom : undefined;
  }

  /** All that a step read, before and after amendments, with the earlier runs' steps that made it. */
  inputsOf(seq: number): TracedInput[] {
    const { inputs = [], keptInputs = [] } = this.nodes.get(seq) ?? {};
    return [...keptInputs, ...inputs].map((each) => ({ input: each.input, ...this.makers.of(each) }));
  }

  /** These steps and every step that led to them, newest first. */
  stepsBehind(seqs: Iterable<number | null>): Step[] {
    const wanted = new Set(seqs);
    const steps: Step[] = [];
    for (const seq of wanted) {
      const node = this.nodes.get(seq ?? 0);
      if (!node) continue;
      const { step } = node;
      for (const earlier of [...step.needs, step.reused, ...this.inputsOf(step.seq).flatMap(seqsOf)])
        wanted.add(earlier);
      steps.push({ ...step, inputs: node.inputs.map((each) => this.stepInput(each)) });
    }
    return steps.sort((left, right) => right.seq - left.seq);
  }

  /** The other runs' steps that led to any of a run's outputs or inputs. The run may be unfinished. */
  stepsBehindRun(run: RunState): Step[] {
    const sealed = [...run.stages.values()].filter(({ state }) => state === 'sealed');
    const makers = this.freezingsOf(run, [...run.inputs.values()]).flatMap((each) =>
      seqsOf(this.makers.of(each)),
    );
    const seqs = [...sealed.map(({ name }) => this.sealedAt.get(`${run.id}/${name}`) ?? null), ...makers];
    return this.stepsBehind(seqs).filter((step) => step.run !== run.id);
  }

  /** Adds a step. Only seals get one by themselves, since a run may save countless checkpoints. */
  addStep(run: RunState, { seq, at, data }: StepEvent, outputs: readonly FileDigest[]): void {
    const plan = planOf(run, this.blobs.json);
    const stage = plannedStage(plan, data.stage);
    const work = stageState(run, stage.name);
    const chosen = new Map(chosenValues(run, plan));
    const exit = work.doubt?.exit ?? launchEnding(run.launches.get(work.lastLaunch ?? 0))?.doubt;
    const maker = 'made_by' in data ? data.made_by : undefined;
    const step = {
      seq,
      at,
      run: run.id,
      run_name: run.name,
      stage: stage.name,
      command: maskedCommand(fillCommand(stage.run, (name) => chosen.get(name), false)),
      chose: work.selection?.chosen ?? null,
      needs: stage.needs.flatMap((need) => this.sealedAt.get(`${run.id}/${need}`) ?? []),
      outputs: outputs.map(({ path, digest }) => ({ path, digest })),
      reused: maker ? this.sealOf(maker, outputs) : null,
      kept: keptWorkOf(run, work),
      environment: this.environmentOf(run, work),
      doubt:
        work.doubt || exit
          ? { paths: [...(work.doubt?.paths ?? [])], ...(exit && { reason: exit.reason }), accepted: false }
          : null,
    };
    const inputs = stage.inputs.flatMap((path) => run.inputs.get(path) ?? []);
    const keptInputs = work.parts.flatMap((part) => part.inputs);
    const { frozen_git, git = null } = environmentStatus(run) ?? {};
    this.nodes.set(seq, {
      basis: {
        plan: run.plan,
        source: { path: run.source, digest: run.sourceDigest },
        git: frozen_git ?? git,
      },
      step,
      inputs: this.freezingsOf(run, inputs),
      keptInputs: this.freezingsOf(run, keptInputs),
      reusedFrom: maker?.run,
    });
  }

  private see(event: LedgerEvent, run: RunState): void {
    if (event.type === 'stage.sealed' || event.type === 'stage.reused') {
      this.addSeal(run, event, stageState(run, event.data.stage).outputs);
    } else if (event.type === 'stage.record') {
      this.lastRecords.set(`${run.id}/${event.data.stage}`, event.data);
    } else if (event.type === 'launch.started') {
      this.recordedBefore.set(`${run.id}/${event.data.launch}`, run.environments.length);
    } else if (event.type === 'input.changed') {
      const { uncheckedAfter, doubt } = stageState(run, event.data.stage);
      for (const { step } of this.nodes.values()) {
        if (step.run === run.id && step.stage === event.data.stage && step.seq > (uncheckedAfter ?? Infinity))
          step.doubt = { paths: [...(doubt?.paths ?? []), event.data.path], accepted: false };
      }
    } else if (event.type === 'stage.kept') {
      const stage = stageState(run, event.data.stage);
      if (stage.doubt?.finished) this.addSeal(run, event, stage.doubt.outputs);
      for (const { seq } of [event, ...doubtfulCheckpoints(stage)]) {
        const doubt = this.stepAt(seq)?.doubt;
        if (doubt) doubt.accepted = true;
      }
    } else if (event.type === 'stage.reset') {
      this.voidedSeals.set(event.seq, this.sealedAt.get(`${run.id}/${event.data.stage}`));
    } else if (event.type === 'stage.restored') {
      const seal = this.voidedSeals.get(event.data.reset);
      if (seal !== undefined) this.sealedAt.set(`${run.id}/${event.data.stage}`, seal);
    } else if (event.type === 'input.frozen') {
      const { seq, data: input } = event;
      const folders = [run.folder, workingTree(run, planOf(run, this.blobs.json))];
      const freezing = { seq, run: run.id, folders, input };
      this.makers.freezings.push(freezing);
      this.freezings.set(`${run.id}/${input.digest}/${input.path}`, freezing);
    }
  }

  private addSeal(run: RunState, event: StepEvent, outputs: readonly Evidence[]): void {
    const [key, { seq }] = [`${run.id}/${event.data.stage}`, event];
    this.addStep(run, event, outputs);
    this.sealedAt.set(key, seq);
    this.everSealedAt.set(key, [...(this.everSealedAt.get(key) ?? []), seq]);
    this.makers.sealings.push({ seq, run: run.id, folder: run.folder, outputs: [...outputs] });
  }

  /** Finds a stage's seal by its outputs, since the stage may have been amended after they were copied. */
  private sealOf(
    { run, stage }: { run: string; stage: string },
    outputs: readonly FileDigest[],
  ): number | null {
    const digests = (files: readonly FileDigest[] = []): string => files.map(({ digest }) => digest).join();
    const seals = this.everSealedAt.get(`${run}/${stage}`);
    return seals?.findLast((seq) => digests(this.stepAt(seq)?.outputs) === digests(outputs)) ?? null;
  }

  private freezingsOf({ id }: RunState, inputs: readonly Evidence[]): Freezing[] {
    return inputs.flatMap(({ path, digest }) => this.freezings.get(`${id}/${digest}/${path}`) ?? []);
  }

  private stepInput(freezing: Freezing): Step['inputs'][number] {
    const { whole, files } = this.makers.of(freezing);
    const { path, digest } = freezing.input;
    return {
      path,
      digest,
      made_by: whole,
      ...(files.size > 0 && { partly_made_by: [...new Set(files.values())] }),
    };
  }

  private environmentOf({ id, environments }: RunState, work: StageState): Step['environment'] {
    const before = (launch: number | null): number => this.recordedBefore.get(`${id}/${String(launch)}`) ?? 0;
    const last = environments[before(work.lastLaunch) - 1];
    return last
      ? { ...last.summary, changes: changesIn(environments.slice(before(work.firstLaunch))) }
      : null;
  }
}

function seqsOf({ whole, files }: InputMakers): number[] {
  return whole === null ? [...new Set(files.values())] : [whole];
}
