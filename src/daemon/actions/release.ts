/** Ends a launch in the ledger once Slurm has let go of its job, whose time is charged by then. */
import { opendirSync } from 'node:fs';
import { dirname } from 'node:path';
import type { Ending } from '../../plan/jobs.js';
import { joinUntidied } from '../../platform/paths.js';
import { isFolder } from '../../platform/run-folder.js';
import { plannedStage } from '../../projections/rules.js';
import type { Launch } from '../../projections/state.js';
import { drainSpool } from '../backlog.js';
import type { RunContext } from '../context.js';
import { endNotes } from './close.js';

/** The outputs were looked for before the launch, and NFS remembers their absence until their folder is opened. */
function lookAfresh({ run, plan }: RunContext, { name }: Launch): void {
  const folders = plannedStage(plan, name).outputs.map(({ path }) => dirname(joinUntidied(run.folder, path)));
  for (const folder of folders.filter(isFolder)) opendirSync(folder).closeSync();
}

export async function releaseLaunch(context: RunContext, launch: Launch, ending: Ending): Promise<void> {
  lookAfresh(context, launch);
  await drainSpool(context, launch);
  context.ledger.append(context.run, [
    ...endNotes(context.run, launch, ending.cause),
    { type: 'launch.ended', data: { ...ending, launch: launch.launch } },
  ]);
}
