/** Seals a stage with copies of the outputs of an equal stage, which another run of the home has sealed. */
import { constants, lstatSync, readlinkSync } from 'node:fs';
import { cp, mkdir, rm } from 'node:fs/promises';
import { isAbsolute, join } from 'node:path';
import { errorMessage, expectedFailure } from '../../../errors.js';
import type { FrozenStage } from '../../../events/frozen-plan.js';
import type { Evidence } from '../../../events/values.js';
import type { Draft } from '../../../events/vocabulary.js';
import { describeDifference, differenceOf } from '../../../evidence/comparison.js';
import { Displacements } from '../../../evidence/displacement.js';
import { isVacant, moveDurably } from '../../../platform/files/move.js';
import { contains, entryExists, joinUnnormalised } from '../../../platform/files/paths.js';
import { withUmask } from '../../../platform/files/umask.js';
import { filesOf } from '../../../projections/run/listings.js';
import { stageState } from '../../../projections/run/rules.js';
import { umaskOf } from '../../../protocol/process-settings.js';
import {
  isolationOfWork,
  mayReuse,
  sealedWithSameOutputs,
  whyNotEqual,
  type RunStage,
} from '../../../scheduler/reuse.js';
import { syncOutputs } from '../../integrity/late-sync.js';
import { setAside } from '../../integrity/set-aside.js';
import { runPrivateFolder } from '../../sources/trees.js';
import { prepareOutputPaths, type LaunchContext } from './launch.js';

/** Why a copy would not be independent of its original, or not be the same. */
class Unusable extends Error {}

/** Copies an output, sharing blocks where the file system can. It never makes a hard link. */
async function copyOutput(from: string, to: string, { run }: RunStage): Promise<void> {
  const filter = (path: string): boolean => {
    const stats = lstatSync(path);
    if (!stats.isSymbolicLink()) return stats.isFile() || stats.isDirectory();
    const target = readlinkSync(path);
    if (path === from || (isAbsolute(target) && contains(run.folder, target)))
      throw new Unusable(`${path} is a link, which would lead both runs to one file`);
    return true;
  };
  const options = { recursive: true, verbatimSymlinks: true, preserveTimestamps: true, filter };
  await cp(from, to, { ...options, mode: constants.COPYFILE_FICLONE });
}

/** Puts checked, durable copies of the outputs in place. The originals may be at those very paths, after `--fresh`. */
async function takeOutputs(
  context: LaunchContext,
  stage: FrozenStage,
  source: RunStage,
  staging: string,
): Promise<readonly Evidence[]> {
  const { run, ledger, scanner } = context;
  const outputs = [...stageState(source.run, source.stage.name).outputs];
  const displaced = new Displacements(ledger.state, ledger.store).of(source.run)?.outputs();
  await mkdir(staging, { recursive: true });
  for (const [index, { path }] of outputs.entries()) {
    const from = displaced
      ? displaced.find((each) => each.path === path)?.now
      : join(source.run.folder, path);
    if (!from || !entryExists(from) || source.run.altered.has(path))
      throw new Unusable(`its ${path} is gone or altered`);
    await copyOutput(from, join(staging, String(index)), source);
  }
  const paths = outputs.map(({ path }) => path);
  withUmask(umaskOf(context.processSettings), () => prepareOutputPaths(context, stage));
  paths.forEach((path, index) =>
    moveDurably(join(staging, String(index)), joinUnnormalised(run.folder, path)),
  );
  // A relative link has its meaning only at the output's own path, so the copies are checked there.
  for (const output of outputs) {
    const difference = differenceOf(output, await scanner.output(output.path, output), ledger.store.blobs);
    if (!difference) continue;
    setAside(context, paths);
    throw new Unusable(`its ${describeDifference(difference)}`);
  }
  syncOutputs(run.folder, stage.name, paths);
  return outputs;
}

function reuseEvents(
  { ledger }: LaunchContext,
  stage: string,
  source: RunStage,
  outputs: readonly Evidence[],
): Draft[] {
  const work = stageState(source.run, source.stage.name);
  const copied_from = { run: source.run.id, stage: work.name };
  const secret = outputs
    .flatMap((output) => (source.run.secretFiles.size > 0 ? filesOf(output, ledger.store.blobs.json) : []))
    .filter(({ digest }) => source.run.secretFiles.has(digest));
  return [
    ...secret.map(({ digest }): Draft => ({ type: 'secret.found', data: { digests: [digest] } })),
    ...outputs.map((output): Draft => ({ type: 'output.reused', data: { stage, ...output } })),
    {
      type: 'stage.reused',
      data: {
        stage,
        made_by: work.reused?.made_by ?? { ...copied_from, name: source.run.name },
        copied_from,
        isolation: isolationOfWork(source.run, work),
        metrics: Object.fromEntries(work.metrics),
      },
    },
  ];
}

/** Returns whether the stage need not be launched. The daemon's log says why the newest candidate did not serve. */
export async function reuseOutputs(context: LaunchContext, stage: FrozenStage): Promise<boolean> {
  const { run, plan, ledger, log } = context;
  const isInTheWay = stage.outputs.some(
    ({ path, atomic }) => atomic && !isVacant(joinUnnormalised(run.folder, path)),
  );
  if (!mayReuse(run, plan, stage) || isInTheWay) return false;
  const [taker, blob] = [{ run, plan, stage }, ledger.store.blobs.json];
  const staging = join(runPrivateFolder(run), 'reuse');
  await rm(staging, { recursive: true, force: true });
  let miss: string | undefined;
  for (const source of sealedWithSameOutputs(ledger.state, taker, blob)) {
    const work = stageState(source.run, source.stage.name);
    try {
      const why = whyNotEqual(taker, source, blob);
      if (why !== undefined) throw new Unusable(why);
      const outputs = await takeOutputs(context, stage, source, staging);
      if (source.run.stages.get(work.name) !== work || work.state !== 'sealed')
        throw new Unusable('it was reset as its outputs were copied');
      ledger.append(run, reuseEvents(context, stage.name, source, outputs));
      return true;
    } catch (error) {
      if (ledger.broken || !(error instanceof Unusable || expectedFailure(error))) throw error;
      miss ??= `${work.name} of run ${source.run.name} (${source.run.id}), since ${errorMessage(error)}`;
    } finally {
      await rm(staging, { recursive: true, force: true });
    }
  }
  if (miss !== undefined) log('info', `run ${run.id}: ${stage.name} does not reuse ${miss}`);
  return false;
}
