/** Finds content in the ledger, under any name, and traces what made it back to frozen inputs. */
import { chosenValues } from '../daemon/actions/select.js';
import type { Command } from '../events/frozen-plan.js';
import type { Evidence, FileDigest } from '../events/values.js';
import type { LedgerEvent } from '../events/vocabulary.js';
import { beginning, replay } from '../ledger/replay.js';
import type { EventStore } from '../ledger/store.js';
import { fillCommand } from '../plan/templates.js';
import { filesOf, checkpointFiles } from '../projections/listings.js';
import { planOf, plannedStage, stageState } from '../projections/rules.js';
import type { LedgerState, RunState } from '../projections/state.js';

/** A stage as it stood at one event, whatever was amended since. `tritium audit why --json` prints these. */
export interface Step {
  /** That event, which other steps name this one by. */
  readonly seq: number;
  readonly at: number;
  readonly run: string;
  readonly run_name: string;
  readonly stage: string;
  readonly command: Command;
  /** For a `select` stage, which has no command of its own. */
  readonly chose: string | null;
  readonly needs: number[];
  /** `made_by` is an earlier run's step that sealed the same content. */
  readonly inputs: (FileDigest & { made_by: number | null })[];
  readonly outputs: FileDigest[];
}

export interface Sighting {
  readonly as: 'output' | 'checkpoint' | 'input' | 'report';
  readonly seq: number;
  readonly run: string;
  readonly run_name: string;
  readonly path: string;
  /** For an output or checkpoint: the step that made it. */
  readonly step: number | null;
}

export interface Lineage {
  readonly sightings: Sighting[];
  /** Every step behind the sightings, newest first. */
  readonly steps: Step[];
}

class Tracer {
  readonly sightings: Sighting[] = [];
  readonly steps = new Map<number, Step>();
  private readonly sealedAt = new Map<string, number>();
  private readonly madeBy = new Map<string, { run: string; seq: number }>();
  private readonly frozenFrom = new Map<string, number>();

  constructor(
    private readonly store: EventStore,
    private readonly digests: readonly string[],
  ) {}

  readonly see = (event: LedgerEvent, state: LedgerState): void => {
    const run = state.runs.get(event.run ?? '');
    if (!run) return;
    if (event.type === 'stage.sealed') {
      const outputs = stageState(run, event.data.stage).outputs;
      const files = outputs.flatMap((output) => this.opened(output));
      this.addStep(run, event, outputs);
      this.sealedAt.set(`${run.id}/${event.data.stage}`, event.seq);
      for (const { digest } of files) this.madeBy.set(digest, { run: run.id, seq: event.seq });
      this.look(run, event, 'output', files);
    } else if (event.type === 'checkpoint.saved') {
      const files = checkpointFiles(event.data, this.store.blobs.json);
      if (this.look(run, event, 'checkpoint', files)) this.addStep(run, event, files);
    } else if (event.type === 'input.frozen') {
      const maker = event.data.bytes > 0 ? this.madeBy.get(event.data.digest) : undefined;
      if (maker && maker.run !== run.id) this.frozenFrom.set(`${run.id}/${event.data.digest}`, maker.seq);
      this.look(run, event, 'input', this.opened(event.data));
    } else if (event.type === 'report.written') {
      this.look(run, event, 'report', [event.data]);
    }
  };

  private opened(evidence: Evidence): FileDigest[] {
    return evidence.kind === 'file' ? [evidence] : [evidence, ...filesOf(evidence, this.store.blobs.json)];
  }

  private look(
    run: RunState,
    { seq }: LedgerEvent,
    as: Sighting['as'],
    files: readonly FileDigest[],
  ): boolean {
    const matches = files.filter(({ digest }) => this.digests.includes(digest));
    const step = as === 'output' || as === 'checkpoint' ? seq : null;
    for (const { path } of matches)
      this.sightings.push({ as, seq, run: run.id, run_name: run.name, path, step });
    return matches.length > 0;
  }

  private addStep(
    run: RunState,
    { seq, at, data }: LedgerEvent<'stage.sealed' | 'checkpoint.saved'>,
    outputs: readonly FileDigest[],
  ): void {
    const plan = planOf(run, this.store.blobs.json);
    const stage = plannedStage(plan, data.stage);
    const chosen = new Map(chosenValues(run, plan));
    const inputs = stage.inputs.flatMap((path) => run.inputs.get(path) ?? []);
    this.steps.set(seq, {
      seq,
      at,
      run: run.id,
      run_name: run.name,
      stage: stage.name,
      command: fillCommand(stage.run, (name) => chosen.get(name), false),
      chose: stageState(run, stage.name).selection?.chosen ?? null,
      needs: stage.needs.flatMap((need) => this.sealedAt.get(`${run.id}/${need}`) ?? []),
      inputs: inputs.map(({ path, digest }) => ({
        path,
        digest,
        made_by: this.frozenFrom.get(`${run.id}/${digest}`) ?? null,
      })),
      outputs: outputs.map(({ path, digest }) => ({ path, digest })),
    });
  }
}

/** `digests` are those of one file or folder, in each algorithm that may name it. */
export function lineageOf(store: EventStore, digests: readonly string[], through: number): Lineage {
  const { see, sightings, steps } = new Tracer(store, digests);
  replay(store, { from: beginning(), through, inspect: see });
  const wanted = new Set(sightings.map(({ step }) => step));
  const behind = [...steps.values()].reverse().filter(({ seq, needs, inputs }) => {
    if (!wanted.has(seq)) return false;
    for (const earlier of [...needs, ...inputs.map(({ made_by }) => made_by)]) wanted.add(earlier);
    return true;
  });
  return { sightings, steps: behind };
}
