/** Watches each launch's mount points, since the kernel drops a mount whose point is replaced from outside. */
import { displayPath } from '../../platform/files/names.js';
import { workingTree } from '../../platform/run-folder.js';
import type { Launch } from '../../projections/run/state.js';
import type { RunContext } from '../context.js';
import { MountWatch, type MountPoints } from './mount-points.js';

export class LaunchMounts {
  private readonly watches = new Map<number, MountWatch>();

  constructor(private readonly context: RunContext) {}

  /** Starts watching the mount points of the run's next launch. */
  watchNext(points: MountPoints): void {
    const { run, plan } = this.context;
    this.watches.get(run.launchCount + 1)?.close();
    this.watches.set(run.launchCount + 1, new MountWatch(workingTree(run, plan), points, false));
  }

  /** The inputs whose mounted copy the launch may have lost. */
  uncovered(launch: Launch): string[] {
    return this.watch(launch).replaced('copies');
  }

  /** A number that grows when one of the launch's mount points is replaced. Reads nothing from disk. */
  displacedCount(launch: Launch): number {
    return this.watch(launch).displacedCount;
  }

  /** Records each holdout that was replaced since it was hidden from the launch. */
  recordExposures(launch: Launch): void {
    const { run, ledger } = this.context;
    if (launch.mount_points === undefined || launch.isolation?.method === 'none' || !launch.isolation) return;
    const known = run.exposures.filter((each) => each.launch === launch.launch).map(({ path }) => path);
    const paths = this.watch(launch).replaced('holdouts').map(displayPath);
    const drafts = paths
      .filter((path) => !known.includes(path))
      .map((path) => ({ type: 'holdout.exposed' as const, data: { launch: launch.launch, path } }));
    if (drafts.length > 0) ledger.append(run, drafts);
  }

  /** Stops watching the launches that are over, or with `all` every one. */
  release({ all = false } = {}): void {
    for (const [launch, watch] of this.watches) {
      if (!all && this.context.run.launches.has(launch)) continue;
      watch.close();
      this.watches.delete(launch);
    }
  }

  private watch({ launch, mount_points }: Launch): MountWatch {
    const { run, plan, ledger } = this.context;
    let watch = this.watches.get(launch);
    if (!watch) {
      const stored = mount_points === undefined ? undefined : ledger.store.blobs.json(mount_points);
      const points = (stored as MountPoints | undefined) ?? { copies: [], holdouts: [] };
      this.watches.set(launch, (watch = new MountWatch(workingTree(run, plan), points, true)));
    }
    return watch;
  }
}
