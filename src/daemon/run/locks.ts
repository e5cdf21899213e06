/** The locks that a runner holds for the length of an attempt, and passes on to its guards. */
import { closeSync } from 'node:fs';
import { dirname } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { TritiumError } from '../../errors.js';
import type { FrozenPlan, FrozenStage } from '../../events/frozen-plan.js';
import { guardedLaunches } from '../../ledger/lookup.js';
import { makeFolder } from '../../platform/files/durable.js';
import { lockAll, tryLock } from '../../platform/files/locks.js';
import { joinUnnormalised, pathIdentity } from '../../platform/files/paths.js';
import { withFolderUmask } from '../../platform/files/umask.js';
import { isFolder, launchFiles } from '../../platform/run-folder.js';
import { openLaunches } from '../../projections/run/state.js';
import { claimFolder } from '../admission/folder-claim.js';
import type { RunContext } from '../context.js';

const LOCK_RETRY_MS = 10;

/** Retries a lock for a while, since `status` holds a lock for a moment to see whether it is free. */
export async function lockWithRetries(path: string, patienceMs: number): Promise<number | undefined> {
  for (let waitedMs = 0; ; waitedMs += LOCK_RETRY_MS) {
    const fd = tryLock(path);
    if (fd !== undefined || waitedMs >= patienceMs) return fd;
    await sleep(LOCK_RETRY_MS);
  }
}

export function takePlanLocks(plan: FrozenPlan, folder: string): number[] {
  // The lock's own name is not resolved: a link in its place must be refused, not followed.
  const named = plan.locks.map((path) => joinUnnormalised(folder, path));
  const paths = named.map((path) => `${pathIdentity(dirname(path))}${path.slice(path.lastIndexOf('/'))}`);
  return withFolderUmask(folder, () => lockAll(paths));
}

export class RunLocks {
  private driver: number | undefined;
  private folder: number[] = [];
  private planLocks: number[] | undefined;
  private readonly needs = new Map<number, number>();

  private constructor(private readonly context: RunContext) {}

  /** Takes the run's locks. A run whose folder is gone can still be halted, and then has no folder to claim. */
  static async take(context: RunContext, { toLaunch }: { toLaunch: boolean }): Promise<RunLocks> {
    const { run, ledger } = context;
    const runLocks = new RunLocks(context);
    try {
      makeFolder(dirname(ledger.home.driverLock(run.id)), 0o700);
      runLocks.driver = await lockWithRetries(ledger.home.driverLock(run.id), 5000);
      if (runLocks.driver === undefined)
        throw new TritiumError('held', `another process is driving run ${run.id}; wait for it`);
      if (toLaunch || isFolder(run.folder)) runLocks.folder = [claimFolder(ledger.home, run.folder)];
      const guarded = guardedLaunches(run);
      // An adopted guard still holds the plan's locks, and they are taken again once it has gone.
      const isHeld = openLaunches(run).some(({ launch, job }) => !job && guarded.has(launch));
      if (toLaunch && !isHeld) runLocks.planLocks = takePlanLocks(context.plan, run.folder);
      for (const { launch, role } of openLaunches(run))
        if (role === 'service' && guarded.has(launch)) runLocks.need(launch);
      return runLocks;
    } catch (error) {
      runLocks.release();
      throw error;
    }
  }

  /** Keeps a service alive. It does nothing when the service's guard has already found itself unneeded. */
  need(service: number): void {
    this.stopNeeding(service);
    const fd = tryLock(launchFiles(this.context.run, service).needLock, 'shared');
    if (fd !== undefined) this.needs.set(service, fd);
  }

  stopNeeding(service: number): void {
    const fd = this.needs.get(service);
    if (fd !== undefined) closeSync(fd);
    this.needs.delete(service);
  }

  /** Returns the descriptors that a guard inherits. A stage's include a hold on each service that it uses. */
  forGuard(stage?: FrozenStage): number[] {
    const { run, plan } = this.context;
    if (!stage) return this.folder;
    if (!openLaunches(run).some(({ adopted, role, job }) => adopted && role === 'stage' && !job))
      this.planLocks ??= takePlanLocks(plan, run.folder);
    const used = openLaunches(run).filter(
      ({ role, name }) => role === 'service' && stage.uses.includes(name),
    );
    return [
      ...this.folder,
      ...(this.planLocks ?? []),
      ...used.flatMap(({ launch }) => this.needs.get(launch) ?? []),
    ];
  }

  release(): void {
    const held = [...this.folder.splice(0), ...(this.planLocks?.splice(0) ?? []), ...this.needs.values()];
    if (this.driver !== undefined) held.push(this.driver);
    this.needs.clear();
    this.driver = undefined;
    held.forEach((fd) => closeSync(fd));
  }
}
