import { setTimeout as sleep } from 'node:timers/promises';
import { TritiumError } from '../../errors.js';
import { systemClock } from '../../platform/clock.js';
import { launchFiles, type RunPlace } from '../../platform/run-folder.js';
import { ownEnvironment } from '../../protocol/environment.js';
import { launchId } from '../executor.js';
import { Clusters } from './cluster.js';
import { markGone } from './job-files.js';
import { SlurmJob } from './job.js';

const POLL_MS = 500;
/** Its own was lost with the ledger. The guard knows it, so this only delays the last resort. */
const ASSUMED_GRACE_MS = 60_000;

const monoMs = (): number => systemClock().mono_ms;
const clusters = new Clusters(monoMs);

/** Ends the job of a launch that no ledger holds, and returns once it can write nothing more. */
export async function endOrphanedJob(run: RunPlace, launch: number): Promise<void> {
  const [name, files] = [launchId(run, launch), launchFiles(run, launch)];
  const cluster = clusters.of(ownEnvironment());
  const job = new SlurmJob({
    name,
    files,
    graceMs: ASSUMED_GRACE_MS,
    cluster,
    monoMs,
    wake: () => undefined,
  });
  try {
    for (let sight = job.look(true); !sight.gone; sight = job.look(true)) {
      const trouble = cluster.latest?.names.has(name) ? cluster.latest.trouble : null;
      if (trouble !== null && (sight.exit ?? !sight.start)) break;
      if (trouble !== null) {
        throw new TritiumError(
          'unestablished',
          `the Slurm job ${name} was told to stop, but Slurm cannot say whether it has (${trouble}); repeat the command`,
        );
      }
      await sleep(POLL_MS);
    }
    markGone(files);
  } finally {
    job.close();
  }
}
