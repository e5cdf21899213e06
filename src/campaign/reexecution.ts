/** Trains a campaign again from one kept checkpoint to the next, through the same worker. It imports no engine. */
import { symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import {
  demandIntact,
  planFor,
  unfitToReplay,
  type Comparison,
  type Original,
  type Reexecution,
} from '../audit/reexecution/reexecution.js';
import type { LedgerReader } from '../client/ledger-reader.js';
import { campaignParams } from '../events/campaign/params.js';
import type { CampaignRecord } from '../events/campaign/records.js';
import { TritiumError } from '../events/errors.js';
import { stageOf, type Submission } from '../events/frozen-plan.js';
import type { ResumeFile } from '../events/spool.js';
import type { FileDigest, Measurement } from '../events/values.js';
import type { LedgerEvent } from '../events/vocabulary.js';
import { describeDifference, Surveyor } from '../ledger/comparison.js';
import { digestFile } from '../platform/hashing.js';
import { entryExists, pathIdentity } from '../platform/paths.js';
import { stageState } from '../projections/rules.js';
import type { Checkpoint } from '../projections/state.js';

const INPUT_PARAMS = ['model_dir', 'corpus', 'evaluation_corpus', 'teacher_cache'] as const;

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
  if (kept.length === 0)
    throw new TritiumError('unestablished', `run ${run.id} has no checkpoint yet to compare with`);
  const to = kept.findLast(({ step }) => step === (flags.to ?? step));
  const from = kept.findLast(({ step }) => step < (to?.step ?? 0) && step === (flags.from ?? step));
  if (to && (from || !flags.from)) return { from, to };
  const steps = [0, ...kept.map(({ step }) => step)].join(', ');
  throw new TritiumError('input', `--from and --to must be two of the kept steps, in order: ${steps}`);
}

function resumeFileFor({ store, run, plan }: Original, { from, to }: Stretch): ResumeFile {
  const params = campaignParams.parse(plan.params);
  for (const key of INPUT_PARAMS) params[key] = pathIdentity(params[key], run.folder);
  const { outputs, recordsAfter } = stageState(run, 'prepare');
  const records = [...store.records(run.id, recordsAfter ?? 0)].filter(
    ({ data }) => data.stage === 'prepare',
  );
  return {
    version: 1,
    run: run.id,
    stage: 'train',
    attempt: 1,
    // The rate is constant, so stopping early changes none of the steps before.
    params: { ...params, steps: to.step, checkpoint_every: to.step },
    inputs: [],
    holdouts: [],
    checkpoints: from ? [{ step: from.step, files: from.files }] : [],
    records: [],
    needs: {
      prepare: {
        checkpoints: [],
        outputs,
        records: records.map(({ data: { kind, data } }) => ({ kind, data })),
      },
    },
  };
}

async function prepare(original: Original, stretch: Stretch, scratch: string): Promise<Submission> {
  const { run, plan } = original;
  const { outputs } = stageState(run, 'prepare');
  await demandIntact(original, new Surveyor(run.folder, plan.ignore), {
    input: [...run.inputs.values()],
    output: outputs,
  });
  for (const { path, digest: expected } of [...outputs, ...(stretch.from?.files ?? [])]) {
    const source = join(run.folder, path);
    const found = entryExists(source) ? await digestFile(source) : null;
    if (found !== expected)
      throw unfitToReplay(`the checkpoint ${describeDifference({ path: source, expected, found })}`);
    symlinkSync(source, join(scratch, path));
  }
  writeFileSync(join(scratch, 'resume.json'), JSON.stringify(resumeFileFor(original, stretch)));
  const worker = ['env', 'TRITIUM_RESUME=resume.json', '{{tritium}}', 'campaign', 'stage', 'train'];
  return planFor(scratch, stageOf({ name: 'train', run: worker }));
}

interface Taken {
  readonly loss: Measurement | undefined;
  readonly instructionSet: string | undefined;
}

/** Each step as it was last taken before the checkpoint: a crash makes some be taken twice. */
function stepsIn(events: Iterable<LedgerEvent>, { from, to }: Stretch): Map<number, Taken> {
  const steps = new Map<number, Taken>();
  let instructionSet: string | undefined;
  for (const { type, data } of events) {
    if (type === 'stage.record' && data.kind === 'segment')
      instructionSet = (data.data as CampaignRecord<'segment'>).instruction_set;
    const step = type === 'stage.metric' && data.stage === 'train' ? (data.step ?? 0) : 0;
    if (type === 'stage.metric' && step > (from?.step ?? 0) && step <= to.step)
      steps.set(step, { loss: data.values.loss, instructionSet });
  }
  return steps;
}

function savedFiles(again: LedgerReader, id: string): FileDigest[] {
  let files: FileDigest[] | string = [];
  for (const { type, data } of again.events({ run: id })) if (type === 'checkpoint.saved') files = data.files;
  return typeof files === 'string' ? (JSON.parse(again.blob(files)) as FileDigest[]) : files;
}

function compare({ store, run }: Original, stretch: Stretch, again: LedgerReader, id: string): Comparison {
  const { to } = stretch;
  const recorded = stepsIn(store.events({ run: run.id, through: to.seq }), stretch);
  const repeated = [...stepsIn(again.events({ run: id }), stretch)];
  const digests = new Map(savedFiles(again, id).map(({ path, digest }) => [path, digest]));
  const diverged = repeated.find(([step, { loss }]) => recorded.get(step)?.loss !== loss);
  const differences = [
    ...(diverged
      ? [
          `the loss of step ${diverged[0]} came out as ${String(diverged[1].loss)}, but the ledger has ${String(recorded.get(diverged[0])?.loss)}`,
        ]
      : []),
    ...to.files
      .filter(({ path, digest }) => digests.get(path) !== digest)
      .map(
        ({ path, digest }) =>
          `${path} came out as ${digests.get(path) ?? 'nothing'}, but the ledger has ${digest}`,
      ),
  ];
  const here = repeated[0]?.[1].instructionSet;
  const elsewhere = [...recorded.values()].find(({ instructionSet }) => instructionSet !== here);
  return {
    compared: repeated.length + to.files.length,
    differences,
    other_conditions: elsewhere
      ? `it ran with ${String(elsewhere.instructionSet)} kernels, and this machine has ${String(here)}`
      : null,
  };
}

export function campaignReexecution(original: Original, flags: StepFlags): Reexecution {
  const stretch = chosenStretch(original, flags);
  return {
    what: `steps ${(stretch.from?.step ?? 0) + 1} to ${stretch.to.step}`,
    prepare: (scratch) => prepare(original, stretch, scratch),
    compare: (again, id) => Promise.resolve(compare(original, stretch, again, id)),
  };
}
