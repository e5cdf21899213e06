/** What `audit replay` does of a campaign: some steps, and unless --to stops it, the export and the scores. */
import { demandIntact, type Original, type Reexecution } from '../../../audit/reexecution/reexecution.js';
import type { LedgerReader } from '../../../client/ledger-reader.js';
import { canonicalJson } from '../../../events/canonical.js';
import type { StageMemory } from '../../../events/spool.js';
import { sealedOutputs } from '../../../projections/run/evidence.js';
import { stageState } from '../../../projections/run/rules.js';
import { memoryOf } from '../../../protocol/resume-file.js';
import type { StageName } from '../rules/facts.js';
import { stepsReexecution, type StepFlags } from './steps.js';
import { calibrationOf, instructionSetsIn, otherKernels, workerPlan, type Errand } from './worker.js';

const RESULT_STAGES: readonly StageName[] = [
  'export',
  'score-source',
  'score-grown',
  'score-naive',
  'calibrate',
  'score-calibrated',
  'score-artifact',
];

function recordsOf(again: LedgerReader, id: string): StageMemory['records'] {
  return [...again.events({ run: id })].flatMap(({ type, data }) => (type === 'stage.record' ? [data] : []));
}

function errandOf(original: Original, stage: StageName): Errand {
  const start = calibrationOf(original);
  if (stage !== 'export') return { stage, borrows: stage === 'score-calibrated' ? start : [] };
  const state = stageState(original.run, 'train').checkpoints.at(-1)?.files ?? [];
  return { stage, params: { artifact: 'model.gguf' }, borrows: [...start, ...state] };
}

/** A stage's last record is its result: a file's digest and statistics, or a perplexity. */
function resultReexecution(original: Original, stage: StageName): Reexecution {
  const { store, run } = original;
  const errand = errandOf(original, stage);
  const resultIn = (records: StageMemory['records']): Record<string, unknown> =>
    (records.at(-1)?.data ?? {}) as Record<string, unknown>;
  return {
    what: `stage ${stage}`,
    prepare: (scratch) => workerPlan(original, errand, scratch),
    compare(again, id) {
      const recorded = resultIn(memoryOf(store, run, stage).records);
      const repeated = Object.entries(resultIn(recordsOf(again, id)));
      const differences = repeated
        .map(([key, value]) => [key, canonicalJson(value), canonicalJson(recorded[key] ?? null)] as const)
        .filter(([, now, then]) => now !== then)
        .map(([key, now, then]) => `${key} came out as ${now}, but the ledger has ${then}`);
      return Promise.resolve({ compared: repeated.length, differences, other_conditions: null });
    },
  };
}

export async function campaignReexecutions(original: Original, flags: StepFlags): Promise<Reexecution[]> {
  const { run } = original;
  const steps = stepsReexecution(original, flags);
  const named = { input: [...run.inputs.values()], output: sealedOutputs(run) };
  await demandIntact(original, named);
  const results = RESULT_STAGES.filter(
    (name) => flags.to === undefined && run.stages.get(name)?.state === 'sealed',
  );
  // Only training says which kernels this machine has, and it comes first.
  let here: string | undefined;
  return [steps, ...results.map((stage) => resultReexecution(original, stage))].map((work) => ({
    ...work,
    async compare(again, id, folder) {
      here ??= instructionSetsIn({ records: recordsOf(again, id) })[0];
      return { ...(await work.compare(again, id, folder)), other_conditions: otherKernels(original, here) };
    },
  }));
}
