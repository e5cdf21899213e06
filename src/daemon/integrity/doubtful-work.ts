/** Finds the files that are in doubt, and moves them to recovery/ when the user discards them. */
import { lstatSync } from 'node:fs';
import { TritiumError } from '../../errors.js';
import { onDisk } from '../../platform/files/names.js';
import { joinUnnormalised, namesIn } from '../../platform/files/paths.js';
import { isFolder } from '../../platform/run-folder.js';
import { doubtfulCheckpoints, hasUncheckedSaves, isChecked } from '../../projections/run/doubt.js';
import { policyOf } from '../../projections/run/policy.js';
import { plannedStage } from '../../projections/run/rules.js';
import type { Doubt, StageState } from '../../projections/run/state.js';
import { doubtFailure } from '../../scheduler/decide-stages.js';
import type { RunContext } from '../context.js';
import { keptPaths } from '../sources/created.js';
import { discardCheckpoints, isAsRecorded, movableOutputs, setAside } from './set-aside.js';

/** File systems round their times, and a file server has a clock of its own. */
const CLOCK_MARGIN_MS = 2000;

/** The topmost paths under `path` that hold only doubtful files. `isAll` says that nothing else is there. */
async function doubtfulUnder(
  folder: string,
  path: string,
  isDoubtful: (path: string, changedAt: number) => Promise<boolean>,
  isRoot = false,
): Promise<{ paths: string[]; isAll: boolean }> {
  const absolute = joinUnnormalised(folder, path);
  const stats = lstatSync(onDisk(absolute), { throwIfNoEntry: false });
  if (!stats) return { paths: [], isAll: true };
  // `keep` itself may be a link to a larger disk.
  if (!(isRoot ? isFolder(absolute) : stats.isDirectory())) {
    const isAll = await isDoubtful(path, stats.ctimeMs);
    return { paths: isAll ? [path] : [], isAll };
  }
  const children = [];
  for (const name of namesIn(absolute))
    children.push(await doubtfulUnder(folder, `${path}/${name}`, isDoubtful));
  const [paths, isAll] = [children.flatMap((child) => child.paths), children.every((child) => child.isAll)];
  return { paths: isAll && paths.length > 0 && stats.isDirectory() ? [path] : paths, isAll };
}

/** The doubtful files that a later launch could resume from. A script can load a checkpoint that it never reported. */
async function doubtfulPaths(
  context: RunContext,
  stage: StageState,
  { since, paths: changed }: Doubt,
): Promise<string[]> {
  const { run, plan } = context;
  const planned = plannedStage(plan, stage.name);
  // A recipe resumes only from recorded files, and itself removes the others from a folder that it fills incrementally.
  const { hasLooseCheckpoints } = policyOf(plan);
  const clearsItself = (path: string): boolean =>
    hasLooseCheckpoints && stage.recordsAfter !== null && isFolder(joinUnnormalised(run.folder, path));
  const published = planned.outputs.flatMap(({ path, atomic }) =>
    atomic && !clearsItself(path) ? [path] : [],
  );
  const checked = new Map(
    [...run.stages.values()]
      .flatMap((each) => each.checkpoints.filter((checkpoint) => isChecked(each, checkpoint)))
      .flatMap(({ files }) => files.map((file) => [file.path, file] as const)),
  );
  const isDoubtful = async (path: string, changedAt: number): Promise<boolean> => {
    const file = checked.get(path);
    return changedAt >= since - CLOCK_MARGIN_MS && !(file && (await isAsRecorded(run, file)));
  };
  // Only a changed input casts doubt on the `keep` paths.
  const kept = hasLooseCheckpoints || changed.length === 0 ? [] : keptPaths(context, planned);
  const paths = [];
  for (const root of [...kept, ...published])
    paths.push(...(await doubtfulUnder(run.folder, root, isDoubtful, true)).paths);
  return paths;
}

/** Whether an unfinished launch left nothing since the change that a later launch could resume from. */
export async function leftNothingInDoubt(context: RunContext, stage: StageState): Promise<boolean> {
  const { doubt } = stage;
  if (!doubt || doubt.finished || hasUncheckedSaves(stage)) return false;
  return (await doubtfulPaths(context, stage, doubt)).length === 0;
}

/** Moves the work to recovery/. The event comes last, so that a crash before it leaves the stage in doubt. */
export async function discardDoubtfulWork(
  context: RunContext,
  stage: StageState & { doubt: Doubt },
): Promise<void> {
  const { run, plan, ledger } = context;
  const paths = await doubtfulPaths(context, stage, stage.doubt);
  setAside(context, [...movableOutputs(plannedStage(plan, stage.name)), ...paths]);
  discardCheckpoints(context, stage, doubtfulCheckpoints(stage));
  ledger.append(run, [{ type: 'doubt.discarded', data: { stage: stage.name } }]);
}

export function refuseDoubt({ run, plan }: RunContext): void {
  const failure = doubtFailure(run, plan);
  if (failure) throw new TritiumError(failure.kind, failure.message);
}
