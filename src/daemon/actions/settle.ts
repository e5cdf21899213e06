/** Gives an ended stage launch its verdict: sealed, failed or interrupted. */
import { rmSync } from 'node:fs';
import { errorCode, TritiumError, type Failure } from '../../events/errors.js';
import type { FrozenStage } from '../../events/frozen-plan.js';
import type { Draft } from '../../events/vocabulary.js';
import { failed, verdictOf } from '../../plan/verdict.js';
import { sealedOutputs } from '../../projections/evidence.js';
import { plannedStage } from '../../projections/rules.js';
import type { Launch } from '../../projections/state.js';
import { abandonOutputs } from '../abandoned.js';
import type { RunContext } from '../context.js';
import { bytecodeFolder } from '../environment.js';
import { checkInputs, checkOutputs, evidenceOf } from '../integrity.js';
import { syncOutputs } from '../late-sync.js';
import { failureOf } from '../log.js';
import { firstDisturbed, type Stamps } from '../stamps.js';
import { refuseEscapes } from './launch.js';
import { makeSelection } from './select.js';

async function checkUndisturbed(context: RunContext, stage: FrozenStage, launch: Launch): Promise<void> {
  const { run, plan, ledger } = context;
  try {
    const after = await checkInputs(context, stage.inputs);
    const before =
      launch.stamps === null ? [] : (JSON.parse(ledger.store.blobs.text(launch.stamps)) as Stamps);
    const path = firstDisturbed(before, after, plan.ignore.length > 0);
    if (path === undefined) return;
    throw new TritiumError(
      'altered',
      `the input ${path} was written while stage ${stage.name} ran, though its digest is as it was; leave inputs alone during a stage, and repeat the command`,
    );
  } catch (error) {
    // The stage may have compiled the changed source.
    rmSync(bytecodeFolder(run), { recursive: true, force: true });
    throw error;
  }
}

async function seal(context: RunContext, stage: FrozenStage, launch: Launch): Promise<Draft[]> {
  const { run, ledger, surveyor } = context;
  const of = { stage: stage.name, launch: launch.launch };
  if (launch.ended?.phase === 'sync') syncOutputs(run.folder, stage);
  await checkUndisturbed(context, stage, launch);
  await checkOutputs(context, sealedOutputs(run, stage.needs));
  refuseEscapes(
    context,
    stage.outputs.map(({ path }) => path),
  );
  const drafts = makeSelection(context, stage, launch.launch);
  for (const { path } of stage.outputs) {
    const measured = await surveyor.output(path);
    if (!measured) {
      throw new TritiumError(
        'stage',
        `stage ${stage.name} exited 0 but did not write its output ${path}; correct the command or \`outputs\``,
      );
    }
    drafts.push({ type: 'evidence.recorded', data: { ...of, ...evidenceOf(ledger, path, measured) } });
  }
  return [...drafts, { type: 'stage.sealed', data: of }];
}

/**
 * Finished work is not thrown away because its seal could not be written. It waits for space, and gets a second
 * try after any other trouble with the disk, which may be an output that can no longer be read.
 */
function maySealLater({ run }: RunContext, error: unknown, { kind }: Failure): boolean {
  const lacksSpace = /^(ENOSPC|EDQUOT|SQLITE_FULL)$/.test(errorCode(error) ?? '');
  return lacksSpace ? run.halting?.outcome !== 'cancelled' : kind === 'storage' && !run.halting;
}

/** With `tidy`, what a launch that did not seal has left goes to recovery/. */
export async function settleLaunch(context: RunContext, launch: Launch, tidy: boolean): Promise<void> {
  const { run, plan, ledger, log } = context;
  const stage = plannedStage(plan, launch.name);
  const verdict = verdictOf(run, launch);
  const drafts = verdict
    ? [verdict]
    : await seal(context, stage, launch).catch((error: unknown) => {
        const failure = failureOf(error, log);
        if (maySealLater(context, error, failure)) throw error;
        return [failed(launch, failure)];
      });
  ledger.append(run, drafts);
  if (drafts.at(-1)?.type !== 'stage.sealed') await abandonOutputs(context, stage, launch.launch, tidy);
}
