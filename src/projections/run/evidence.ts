/** Which files the ledger vouches for at present. Pruned and superseded ones are not among them. */
import type { FrozenPlan, FrozenStage } from '../../events/frozen-plan.js';
import type { Evidence, FileDigest } from '../../events/values.js';
import type { EventData, LedgerEvent } from '../../events/vocabulary.js';
import { hasUncheckedSaves, isChecked } from './doubt.js';
import { policyOf } from './policy.js';
import {
  assertLegal,
  isInsideFolder,
  oncePerPlan,
  plannedStage,
  planOf,
  stageLaunch,
  stageState,
  succeeded,
  type BlobLookup,
} from './rules.js';
import { isOver, openAttempt, type Checkpoint, type RunState, type StageState } from './state.js';

function mayHaveOutput({ outputs, collects }: FrozenStage, path: string): boolean {
  return collects ? isInsideFolder(path) : outputs.some((output) => output.path === path);
}

export function recordOutput(
  run: RunState,
  { data }: LedgerEvent<'evidence.recorded'>,
  blob: BlobLookup,
): void {
  const { stage, launch, ...evidence } = data;
  assertLegal(succeeded(stageLaunch(run, data)), `launch ${launch} did not succeed, yet has evidence`);
  assertLegal(
    mayHaveOutput(plannedStage(planOf(run, blob), stage), evidence.path),
    `${evidence.path} is not an output of ${stage}`,
  );
  const { outputs } = stageState(run, stage);
  assertLegal(!outputs.some(({ path }) => path === evidence.path), `${evidence.path} was recorded twice`);
  outputs.push(evidence);
}

/** A superset of the paths of each run's live checkpoints, rebuilt whenever it has doubled in size. */
const savedPaths = new WeakMap<RunState, { paths: Set<string>; maxSize: number }>();

/** A quick test, so that a run with thousands of checkpoints need not compare each new one with them all. */
function mayShareAPath(run: RunState, files: readonly FileDigest[]): boolean {
  let saved = savedPaths.get(run);
  if (!saved || saved.paths.size > saved.maxSize) {
    const paths = new Set(liveCheckpointFiles(run).map(({ path }) => path));
    savedPaths.set(run, (saved = { paths, maxSize: 2 * paths.size + files.length }));
  }
  const { paths } = saved;
  const shares = files.some(({ path }) => paths.has(path));
  for (const { path } of files) paths.add(path);
  return shares;
}

export function saveCheckpoint(
  run: RunState,
  event: LedgerEvent<'checkpoint.saved'>,
  blob: BlobLookup,
): void {
  const { files: listed, step, stage } = event.data;
  const files = typeof listed === 'string' ? (blob(listed) as FileDigest[]) : listed;
  const digests = new Map(files.map(({ path, digest }) => [path, digest]));
  const overwritten = (old: FileDigest): boolean => (digests.get(old.path) ?? old.digest) !== old.digest;
  const repeated = (old: FileDigest): boolean => digests.has(old.path);
  // Stages that share a `keep` folder may overwrite each other's checkpoints.
  for (const other of mayShareAPath(run, files) ? run.stages.values() : []) {
    if (other.checkpoints.length === 0) continue;
    other.checkpoints = other.checkpoints.filter(
      (old) => !old.files.some(overwritten) && !(other.name === stage && old.files.every(repeated)),
    );
  }
  stageState(run, stage).checkpoints.push({ seq: event.seq, step, files, released: false });
}

function isAtOrUnder(root: string): (file: Pick<FileDigest, 'path'>) => boolean {
  const folder = root.replace(/\/?$/, '/');
  return ({ path }) => path === root || path.startsWith(folder);
}

export function releaseCheckpoints(stage: StageState, path: string): void {
  stage.releases = true;
  for (const checkpoint of stage.checkpoints)
    checkpoint.released ||= checkpoint.files.some(isAtOrUnder(path));
}

/** The checkpoints of later steps than the stage's newest. They exist when it has started over and not yet caught up. */
export function checkpointsAhead({ checkpoints }: StageState): Checkpoint[] {
  const reached = checkpoints.at(-1)?.step ?? Infinity;
  return checkpoints.filter(({ step }) => (step ?? -Infinity) > reached);
}

/**
 * The checkpoints to prune: those that the stage has released, and those beyond its `keep_checkpoints`. None is pruned
 * in favour of an earlier step, and the last checked one stays while those after it may be in doubt.
 */
export function surplusCheckpoints(stage: StageState, limit: number | null): Checkpoint[] {
  const { checkpoints, releases } = stage;
  if (!releases && checkpoints.length <= (limit ?? Infinity)) return [];
  const ahead = new Set(checkpointsAhead(stage));
  const wanted = checkpoints.filter((each) => !each.released && !ahead.has(each));
  const surplus = [
    ...checkpoints.filter(({ released }) => released),
    ...wanted.slice(0, -(limit ?? Infinity)),
  ];
  const fallback = hasUncheckedSaves(stage) && checkpoints.findLast((each) => isChecked(stage, each));
  return surplus.filter((each) => each !== fallback);
}

export function dropCheckpoint(run: RunState, { data }: LedgerEvent<'checkpoint.dropped'>): void {
  const { checkpoints } = stageState(run, data.stage);
  const index = checkpoints.findIndex(({ seq }) => seq === data.checkpoint);
  assertLegal(index >= 0, `${data.stage} has no live checkpoint from event ${data.checkpoint}`);
  checkpoints.splice(index, 1);
  if (data.as === 'pruned') run.pruned.checkpoints++;
}

/** A checkpoint that was moved aside with its folder is no longer live. */
export function moveAside(run: RunState, { data }: LedgerEvent<'recovery.moved'>): void {
  const moved = isAtOrUnder(data.path);
  for (const stage of run.stages.values()) {
    assertLegal(!stage.outputs.some(moved), `the sealed output ${data.path} was moved aside`);
    stage.checkpoints = stage.checkpoints.filter(({ files }) => !files.some(moved));
  }
}

export function startCollecting(run: RunState, { seq }: LedgerEvent<'gc.started'>): void {
  assertLegal(!openAttempt(run), 'files were collected during an attempt');
  run.collectingAfter ??= seq;
}

export function pruneFile(run: RunState, { data: { path, kind } }: LedgerEvent<'file.pruned'>): void {
  assertLegal(run.collectingAfter !== null, `${path} was pruned outside a gc`);
  if (kind !== 'cache') return;
  assertLegal(policyOf(run).hasCaches && run.inputs.has(path), `${path} is no cache of a recipe`);
  assertLegal(isOver(run), `${path} was pruned while the run may still need it`);
  run.pruned.inputs.add(path);
}

export function pruneCopies(run: RunState, { data }: LedgerEvent<'copies.pruned'>): void {
  assertLegal(isOver(run), 'stored copies were pruned while the run may still need them');
  run.pruned.copies.push({ manifests: run.manifests.length, minBytes: data.min_bytes });
}

export function liveInputs(run: RunState): Evidence[] {
  return [...run.inputs.values()].filter(({ path }) => !run.pruned.inputs.has(path));
}

export function retireOutputs(run: RunState, stage: StageState): void {
  for (const { path } of stage.outputs) {
    run.altered.delete(path);
    run.attestations.delete(path);
  }
  stage.outputs = [];
}

function hasSealed(run: RunState, stage: string, { path, digest }: FileDigest): boolean {
  const { state, outputs } = run.stages.get(stage) ?? {};
  return state === 'sealed' && !!outputs?.some((output) => output.path === path && output.digest === digest);
}

export function recordSignature(run: RunState, { data }: LedgerEvent<'model.signed'>): void {
  const sealed = hasSealed(run, data.stage, { path: data.output, digest: data.digest });
  assertLegal(sealed, `${data.output} was signed, but ${data.stage} sealed no such output`);
  run.signatures.set(data.path, data);
}

/** The newest signature of each model that is still sealed as it was signed. */
export function currentSignatures(run: RunState): EventData<'model.signed'>[] {
  return [...run.signatures.values()].filter(({ stage, output, digest }) =>
    hasSealed(run, stage, { path: output, digest }),
  );
}

export function attestOutput(run: RunState, { data, seq }: LedgerEvent<'run.attested'>): void {
  const sealed = hasSealed(run, data.stage, data);
  assertLegal(sealed, `${data.path} was attested, but ${data.stage} sealed no such output`);
  run.attestations.set(data.path, { ...data, seq });
}

export type SealedOutput = Evidence & { readonly stage: string };

export function sealedOutputs(run: RunState, stages: Iterable<string> = run.stages.keys()): SealedOutput[] {
  return [...stages].flatMap((stage) =>
    stageState(run, stage).outputs.map((output) => ({ ...output, stage })),
  );
}

/** The stages that declare each output. */
const writersOf = oncePerPlan(({ stages }) => {
  const writers = new Map<string, string[]>();
  for (const { name, outputs } of stages)
    for (const { path } of outputs) writers.set(path, [...(writers.get(path) ?? []), name]);
  return writers;
});

/** Only a path that the plan does not declare, such as one that a stage collected, is looked for in every stage. */
export function recordedOutput(run: RunState, plan: FrozenPlan, path: string): Evidence | undefined {
  for (const name of writersOf(plan).get(path) ?? run.stages.keys()) {
    const output = run.stages.get(name)?.outputs.find((each) => each.path === path);
    if (output) return output;
  }
  return undefined;
}

export function liveCheckpointFiles(run: RunState): (FileDigest & { readonly stage: string })[] {
  return [...run.stages.values()].flatMap(({ name, checkpoints }) =>
    checkpoints.flatMap(({ files }) => files.map((file) => ({ ...file, stage: name }))),
  );
}
