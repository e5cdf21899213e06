/** Amending back: work that an amendment voided counts again once the plan and inputs are as they were for it. */
import { dirname } from 'node:path';
import type { FrozenPlan } from '../../events/frozen-plan.js';
import type { Evidence } from '../../events/values.js';
import type { Draft } from '../../events/vocabulary.js';
import { differenceOf } from '../../evidence/comparison.js';
import { moveBack } from '../../evidence/recovery-folder.js';
import { isVacant } from '../../platform/files/move.js';
import { contains, joinUnnormalised, overlap } from '../../platform/files/paths.js';
import { finishedOutputs, restorableBases } from '../../projections/run/amended-work.js';
import { plannedStage, planOf } from '../../projections/run/rules.js';
import { hasWork, type VoidedWork } from '../../projections/run/state.js';
import { hasSameBasis, type ProposedRun } from '../../scheduler/amendment.js';
import type { RunContext } from '../context.js';
import { isAsRecorded, setAside } from '../integrity/set-aside.js';
import { refuseEscapes } from '../run/actions/launch.js';
import { keptPaths } from '../sources/created.js';

/** What was at `path` is now at `at`. Both are relative to the run's folder. */
interface Location {
  readonly path: string;
  readonly at: string;
}

export interface Restoration {
  readonly voided: VoidedWork;
  readonly locations: readonly Location[];
  readonly keep: string[];
}

/** A move of a file or folder. A null `to` means that it was given to a launch, which may have overwritten it. */
interface Move {
  readonly seq: number;
  readonly from: string;
  readonly to: string | null;
}

function movesSince({ run, ledger: { store } }: RunContext, { seq: after, basis }: VoidedWork): Move[] {
  const moves: Move[] = [];
  let plan = planOf(basis, store.blobs.json);
  for (const { type, data, seq } of store.events({ run: run.id, after })) {
    if (type === 'run.amended') plan = planOf(data, store.blobs.json);
    if (type === 'recovery.moved') moves.push({ seq, from: data.path, to: data.to });
    if (type === 'recovery.returned') moves.push({ seq, from: data.from, to: data.path });
    if (type === 'launch.started' && data.role === 'stage')
      for (const from of plannedStage(plan, data.name).keep) moves.push({ seq, from, to: null });
  }
  return moves;
}

function locate(folder: string, path: string, moves: readonly Move[]): Location[] {
  let [before, at] = [path, path];
  for (const { from, to } of moves) {
    if (to === null && overlap(from, at)) return [];
    if (to !== null && contains(from, at)) [before, at] = [at, to + at.slice(from.length)];
  }
  // A move is recorded before it is made, so a crash may have left the file at its previous location.
  const found = [at, before].find((location) => !isVacant(joinUnnormalised(folder, location)));
  return found === undefined ? [] : [{ path, at: found }];
}

async function isIntact({ scanner, ledger }: RunContext, output: Evidence): Promise<boolean> {
  return !differenceOf(output, await scanner.output(output.path, output), ledger.store.blobs);
}

/** Finds the files of voided work. Returns undefined if an output is gone or altered, or if no file is left. */
async function findWork(
  context: RunContext,
  voided: VoidedWork,
  { moves, inUse }: { moves: readonly Move[]; inUse: ReadonlySet<string> },
): Promise<Restoration | undefined> {
  const planned = plannedStage(planOf(voided.basis, context.ledger.store.blobs.json), voided.stage.name);
  const [{ keep }, outputs] = [planned, finishedOutputs(voided.stage)];
  // No event lists what an unfinished one-line run has created, so that is known only until a launch moves it aside.
  const isInPlace =
    context.run.launchCount === voided.stage.lastLaunch && !moves.some(({ seq }) => seq > voided.seq);
  const unsealed = isInPlace && !outputs ? keptPaths(context, planned) : keep;
  const roots = [...unsealed, ...(outputs ?? []).map(({ path }) => path)];
  const loose = voided.stage.checkpoints
    .flatMap(({ files }) => files.map(({ path }) => path))
    .filter((path) => !roots.some((root) => contains(root, path)));
  const since = moves.filter(({ seq }) => seq > voided.seq);
  const locations = [...new Set([...roots, ...loose])]
    .flatMap((path) => locate(context.run.folder, path, since))
    .filter(({ path, at }) => at === path || !inUse.has(path));
  for (const output of outputs ?? []) {
    const location = locations.find(({ path }) => path === output.path);
    // An output in recovery/ is checked once it is back, where its links lead to the right files.
    if (!location || (location.at === output.path && !(await isIntact(context, output)))) return undefined;
  }
  if (!outputs && locations.length === 0) return undefined;
  return { voided, locations, keep: keep.filter((kept) => locations.some(({ path }) => path === kept)) };
}

function isFinished({ stage }: VoidedWork): boolean {
  return stage.state === 'sealed';
}

/** Leaves out each `keep` path that also holds work which stays void, since a changed stage would resume from it. */
function withoutSharedKeep(
  { run, ledger }: RunContext,
  { voided, locations, keep }: Restoration,
  staying: readonly VoidedWork[],
  moves: readonly Move[],
): Restoration[] {
  const holdsVoidWork = ({ path, at }: Location): boolean =>
    keep.includes(path) &&
    staying.some(
      ({ seq, stage, basis }) =>
        plannedStage(planOf(basis, ledger.store.blobs.json), stage.name).keep.includes(path) &&
        locate(
          run.folder,
          path,
          moves.filter((move) => move.seq > seq),
        )[0]?.at === at,
    );
  const clean = locations.filter((location) => !holdsVoidWork(location));
  if (clean.length === 0 && !finishedOutputs(voided.stage)) return [];
  return [{ voided, locations: clean, keep: keep.filter((kept) => clean.some(({ path }) => path === kept)) }];
}

/** The work that can be restored under a plan and its inputs, in the plan's order. The stages in `reset` count as not launched. */
export async function restorableWork(
  context: RunContext,
  { plan, inputs, reset }: { plan: FrozenPlan; inputs: readonly Evidence[]; reset: readonly string[] },
  damaged: readonly VoidedWork[] = [],
): Promise<Restoration[]> {
  const { run, ledger } = context;
  const [oldest] = run.voided;
  if (!oldest) return [];
  let moves: Move[] | undefined;
  const stages = new Map([...run.stages].filter(([name, stage]) => hasWork(stage) && !reset.includes(name)));
  const proposed: ProposedRun = { plan, inputs: new Map(inputs.map((input) => [input.path, input])), stages };
  const inUse = new Set(run.kept);
  for (const name of reset) for (const path of plannedStage(context.plan, name).keep) inUse.delete(path);
  const found: Restoration[] = [];
  for (const { name } of plan.stages.filter((stage) => !stages.has(stage.name))) {
    const newestFirst = run.voided.filter(({ stage }) => stage.name === name).reverse();
    for (const voided of newestFirst.sort(
      (left, right) => Number(isFinished(right)) - Number(isFinished(left)),
    )) {
      if (
        damaged.includes(voided) ||
        !restorableBases(voided).some((basis) => hasSameBasis(name, basis, proposed, ledger.store.blobs.json))
      )
        continue;
      const restoration = await findWork(context, voided, {
        moves: (moves ??= movesSince(context, oldest)),
        inUse,
      });
      if (!restoration) continue;
      found.push(restoration);
      stages.set(name, voided.stage);
      break;
    }
  }
  const staying = run.voided.filter((voided) => !found.some((each) => each.voided === voided));
  return found.flatMap((restoration) => withoutSharedKeep(context, restoration, staying, moves ?? []));
}

/** The unfinished stages that were once sealed for the present plan and inputs, and could be again. */
export async function stagesWithBetterWork(context: RunContext): Promise<string[]> {
  const { run, plan } = context;
  const unfinished = [...run.stages.values()].flatMap(({ name, state, launches }) =>
    launches > 0 && state !== 'sealed' ? [name] : [],
  );
  const restorable = await restorableWork(context, {
    plan,
    inputs: [...run.inputs.values()],
    reset: unfinished,
  });
  return restorable.flatMap(({ voided }) =>
    isFinished(voided) && unfinished.includes(voided.stage.name) ? [voided.stage.name] : [],
  );
}

function bringBack(context: RunContext, { path, at }: Location): void {
  const { run, ledger } = context;
  // A `keep` folder that stages share may be back already.
  if (at === path || isVacant(joinUnnormalised(run.folder, at))) return;
  refuseEscapes(context, [dirname(path)]);
  setAside(context, [path]);
  ledger.append(run, [{ type: 'recovery.returned', data: { path, from: at } }]);
  moveBack(run.folder, at, path);
}

/** Restores voided work between attempts, and returns its stages. Calling it again finishes what a crash cut short. */
export async function restoreVoidedWork(
  context: RunContext,
  damaged: readonly VoidedWork[] = [],
): Promise<string[]> {
  const { run, plan, ledger } = context;
  const present = { plan, inputs: [...run.inputs.values()], reset: [] };
  const restored: string[] = [];
  for (const { voided, locations, keep } of await restorableWork(context, present, damaged)) {
    const stage = voided.stage.name;
    for (const location of locations) bringBack(context, location);
    for (const output of finishedOutputs(voided.stage) ?? []) {
      if (!(await isIntact(context, output)))
        return [...restored, ...(await restoreVoidedWork(context, [...damaged, voided]))];
    }
    const drafts: Draft[] = [{ type: 'stage.restored', data: { stage, reset: voided.seq, keep } }];
    for (const { seq, files } of voided.stage.checkpoints) {
      let isComplete = true;
      for (const file of files) isComplete &&= await isAsRecorded(run, file);
      if (!isComplete)
        drafts.push({ type: 'checkpoint.dropped', data: { stage, checkpoint: seq, as: 'discarded' } });
    }
    ledger.append(run, drafts);
    restored.push(stage);
  }
  return restored;
}
