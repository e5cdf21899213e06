/** Trains a campaign again from one kept checkpoint to another. */
import type { Comparison, Original, Reexecution } from '../../../audit/reexecution/reexecution.js';
import type { LedgerReader } from '../../../client/ledger-reader.js';
import { TritiumError } from '../../../errors.js';
import type { FileDigest, Measurement } from '../../../events/values.js';
import type { LedgerEvent } from '../../../events/vocabulary.js';
import { checkpointFiles } from '../../../projections/run/listings.js';
import { stageState } from '../../../projections/run/rules.js';
import type { Checkpoint } from '../../../projections/run/state.js';
import { calibrationOf, workerPlan, type Errand } from './worker.js';

interface Stretch {
  /** Undefined is step 0, the untrained student. */
  readonly from: Checkpoint | undefined;
  readonly to: Checkpoint & { readonly step: number };
}

export interface StepFlags {
  readonly from?: number;
  readonly to?: number;
}

function chosenStretch({ run }: Original, flags: StepFlags): Stretch {
  const kept = stageState(run, 'train').checkpoints.map((each) => ({ ...each, step: each.step ?? 0 }));
  if (kept.length === 0) {
    const when = stageState(run, 'train').state === 'sealed' ? 'left, after `tritium gc`,' : 'yet';
    throw new TritiumError('unestablished', `run ${run.id} has no checkpoint ${when} to compare with`);
  }
  const to = kept.findLast(({ step }) => step === (flags.to ?? step));
  const from = kept.findLast(({ step }) => step < (to?.step ?? 0) && step === (flags.from ?? step));
  if (to && (from || !flags.from)) return { from, to };
  const steps = [0, ...kept.map(({ step }) => step)].join(', ');
  throw new TritiumError('input', `--from and --to must be two of the kept steps, in order: ${steps}`);
}

/** Each step's loss as it was last taken: a crash makes some be taken twice. */
function lossesIn(events: Iterable<LedgerEvent>, { from, to }: Stretch): Map<number, Measurement> {
  const losses = new Map<number, Measurement>();
  for (const { type, data } of events) {
    if (type !== 'stage.metric' || data.stage !== 'train' || data.step === null) continue;
    const { loss } = data.values;
    if (loss !== undefined && data.step > (from?.step ?? 0) && data.step <= to.step)
      losses.set(data.step, loss);
  }
  return losses;
}

function savedFiles(again: LedgerReader, id: string): FileDigest[] {
  const saved = [...again.events({ run: id })].findLast((event) => event.type === 'checkpoint.saved');
  return saved ? checkpointFiles(saved.data, (digest) => JSON.parse(again.blob(digest))) : [];
}

function compare({ store, run }: Original, stretch: Stretch, again: LedgerReader, id: string): Comparison {
  const { to } = stretch;
  const recorded = lossesIn(store.events({ run: run.id, through: to.seq }), stretch);
  const repeated = [...lossesIn(again.events({ run: id }), stretch)];
  const digests = new Map(savedFiles(again, id).map(({ path, digest }) => [path, digest]));
  const firstDiverged = repeated.filter(([step, loss]) => recorded.get(step) !== loss).slice(0, 1);
  const differences = [
    ...firstDiverged.map(
      ([step, loss]) =>
        `the loss of step ${step} came out as ${String(loss)}, but the ledger has ${String(recorded.get(step))}`,
    ),
    ...to.files
      .filter(({ path, digest }) => digests.get(path) !== digest)
      .map(
        ({ path, digest }) =>
          `${path} came out as ${digests.get(path) ?? 'nothing'}, but the ledger has ${digest}`,
      ),
  ];
  return { compared: repeated.length + to.files.length, differences, other_conditions: null };
}

export function stepsReexecution(original: Original, flags: StepFlags): Reexecution {
  const stretch = chosenStretch(original, flags);
  const { from, to } = stretch;
  const errand: Errand = {
    stage: 'train',
    params: { last_step: to.step, checkpoint_every: to.step, validate_every: undefined },
    checkpoints: from ? [{ step: from.step, files: from.files }] : [],
    borrows: [
      ...stageState(original.run, 'prepare').outputs,
      ...calibrationOf(original),
      ...(from?.files ?? []),
    ],
  };
  return {
    what: `steps ${(from?.step ?? 0) + 1} to ${to.step}`,
    prepare: (scratch) => workerPlan(original, errand, scratch),
    compare: (again, id) => Promise.resolve(compare(original, stretch, again, id)),
  };
}
