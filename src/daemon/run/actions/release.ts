/** Ends a launch in the ledger once Slurm has let go of its job, whose time is charged by then. */
import type { Launch } from '../../../projections/run/state.js';
import type { Ending } from '../../../scheduler/jobs.js';
import type { RunContext } from '../../context.js';
import { drainSpool } from '../../spool/backlog.js';
import { endDoubt, endNotes } from './close.js';

export async function releaseLaunch(context: RunContext, launch: Launch, ending: Ending): Promise<void> {
  await drainSpool(context, launch);
  context.ledger.append(context.run, [
    ...endNotes(context.run, launch, ending),
    { type: 'launch.ended', data: { ...ending, launch: launch.launch, ...endDoubt(context.run, launch) } },
  ]);
}
