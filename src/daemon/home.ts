/** Takes sole charge of a home, either to serve it or to replace its lost ledger. */
import { closeSync, existsSync } from 'node:fs';
import { constants } from 'node:os';
import { dirname } from 'node:path';
import { errorCode, TritiumError } from '../errors.js';
import { Executors } from '../executors/index.js';
import { anchorsIn } from '../ledger/anchors.js';
import { ledgerLoss, lostAnchors, openSuccessor, type Succession } from '../ledger/succession.js';
import { systemClock } from '../platform/clock.js';
import { makeFolder, readTextIfPresent, removeTemporariesIn, syncPath } from '../platform/files/durable.js';
import { refuseNetworkHome } from '../platform/home-safety.js';
import type { Home } from '../platform/home.js';
import { os } from '../platform/os.js';
import { ContentStore } from '../store/content-store.js';
import type { DaemonOptions } from './daemon.js';
import { lockWithRetries } from './run/locks.js';
import { endOrphans, lastHeartbeat } from './run/orphans.js';

const HANDOVER_MS = 60_000;
const DISMISSAL_MS = 10_000;

async function lockHome(home: Home, timeoutMs: number): Promise<number> {
  makeFolder(home.path, 0o700);
  refuseNetworkHome(home);
  const lock = await lockWithRetries(home.daemonLock, timeoutMs);
  if (lock !== undefined) return lock;
  throw new TritiumError('held', `another tritiumd serves ${home.path}; its pid is in ${home.pidFile}`);
}

/** Asks the home's daemon to exit, if a command started it. Its stages keep running. */
function dismissOnDemandDaemon(home: Home): boolean {
  const pid = Number(readTextIfPresent(home.pidFile));
  const args = readTextIfPresent(`/proc/${pid}/cmdline`)?.split('\0') ?? [];
  return (
    args.includes('--on-demand') &&
    os().signalIfMarked(pid, `TRITIUM_HOME=${home.path}`, constants.signals.SIGTERM)
  );
}

/** Returns the descriptor of the home's lock. A service takes over from a daemon that a command started, and from no other. */
export function takeHome({ home, log, manager, idleMs }: DaemonOptions): Promise<number> {
  if (idleMs !== undefined) return lockHome(home, 100);
  if (!manager.isPresent || !dismissOnDemandDaemon(home)) return lockHome(home, 1000);
  log('info', 'taking over from the daemon that a command started');
  return lockHome(home, HANDOVER_MS);
}

/**
 * Stops what is left of a lost ledger's runs and opens a successor ledger. Returns undefined if nothing was lost.
 * The caller dismisses the daemon first.
 */
export async function replaceLostLedger(
  home: Home,
  folders: readonly string[],
  reason: string,
): Promise<Succession | undefined> {
  const lock = await lockHome(home, DISMISSAL_MS);
  try {
    const cause = await ledgerLoss(home, folders.flatMap(anchorsIn));
    if (cause === undefined) return undefined;
    const files = lostAnchors(home, folders.flatMap(anchorsIn));
    const executors = new Executors({ clock: systemClock, log: () => undefined });
    await Promise.all(
      files.flatMap(({ anchor }) => anchor.runs.map((marks) => endOrphans(executors, marks))),
    );
    return openSuccessor(home, { reason, cause, files }, systemClock, lastHeartbeat);
  } finally {
    closeSync(lock);
  }
}

/** Syncs every folder above the home, since the process that created it may have died before doing so. */
function syncParents(path: string): void {
  for (let folder = path; folder !== dirname(folder); folder = dirname(folder)) {
    try {
      syncPath(dirname(folder));
    } catch (error) {
      // We cannot have made anything in a folder that we cannot open or sync.
      if (['EACCES', 'EINVAL', 'EROFS'].includes(errorCode(error) ?? '')) return;
      throw error;
    }
  }
}

/** Cleans up after a daemon that was killed in mid-write. The caller holds the home's lock. */
export function tidyHome(home: Home): void {
  if (!existsSync(home.ledger)) syncParents(home.path);
  // Temporary keys and environments may hold secrets.
  for (const folder of [
    home.anchors,
    home.blobs,
    new ContentStore(home.store).incoming,
    dirname(home.key('')),
    dirname(home.environment('')),
  ])
    removeTemporariesIn(folder);
}
