/** The steps of `decide` that only a run with Slurm jobs takes. */
import type { Draft } from '../events/vocabulary.js';
import { readingOn, tickTo } from '../projections/run/budget.js';
import { openLaunches, type RunState } from '../projections/run/state.js';
import type { Action, World } from './decide.js';
import { finalEnding } from './jobs.js';

/** Only jobs outlive a reboot. */
export function rebasing(run: RunState, { now }: World): Action[] {
  const { countedTo } = run.budget;
  if (!countedTo || countedTo.boot === now.boot || openLaunches(run).some(({ job }) => !job)) return [];
  const rebased: Draft = {
    type: 'budget.rebased',
    data: { clock: { boot: now.boot, mono_ms: now.mono_ms } },
  };
  return [{ do: 'rebase', drafts: [...tickTo(run, readingOn(countedTo, now)), rebased] }];
}

export function followingJobs(run: RunState, { jobs }: World): Action[] {
  return openLaunches(run).flatMap((launch): Action[] => {
    const [sight, { job }] = [jobs.get(launch.launch), launch];
    if (!sight || !job) return [];
    const { report, rejection } = sight;
    const id = report?.job ?? job.id;
    if (report && (id !== job.id || report.state !== job.state || report.reason !== job.reason)) {
      const data = { ...report, job: id, launch: launch.launch };
      return [{ do: 'report', launch, drafts: [{ type: 'job.reported', data }] }];
    }
    if (rejection && !launch.stopping) return [{ do: 'stop', launch, failure: rejection }];
    const ending = finalEnding(launch, sight);
    return ending ? [{ do: 'release', launch, ending }] : [];
  });
}
