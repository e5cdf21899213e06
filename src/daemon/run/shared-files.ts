/**
 * Brings this machine's view of a job's files up to date. An NFS client answers `stat` from its cache for up to a
 * minute, also for a name that was absent, but asks the server when a file or folder is opened.
 */
import { constants } from 'node:fs';
import { lstat, open, readdir } from 'node:fs/promises';
import { dirname } from 'node:path';
import type { FrozenStage } from '../../events/frozen-plan.js';
import { joinUnnormalised } from '../../platform/files/paths.js';
import { walk } from '../../platform/files/walk.js';
import { sealedOutputs } from '../../projections/run/evidence.js';
import type { FileVisibility } from '../../scheduler/jobs.js';
import type { RunContext } from '../context.js';

/** NFS's default `acdirmax` and `acregmax`. A mount with `nocto` shows a change only after that long. */
const MAX_CACHE_AGE_MS = 60_000;
const RETRY_MS = 1000;

/** Opens a file to refresh its cached attributes. The seal reports one that cannot be opened. */
async function revalidate(path: string): Promise<void> {
  const file = await open(path, constants.O_RDONLY | constants.O_NONBLOCK).catch(() => undefined);
  await file?.close();
}

async function revalidateParents(folder: string, path: string): Promise<void> {
  const parent = dirname(path);
  if (parent === path) return;
  await revalidateParents(folder, parent);
  await revalidate(joinUnnormalised(folder, parent));
}

/** A walk skips a name that its folder lists, but that is still cached as absent. */
async function showsAllEntries(folder: string): Promise<boolean> {
  for (const name of await readdir(folder, 'buffer')) {
    if (!(await lstat(Buffer.concat([Buffer.from(`${folder}/`), name])).catch(() => undefined))) return false;
  }
  return true;
}

/** Refreshes a file or folder, and returns whether all of it is visible. */
async function revalidateTree(context: RunContext, role: 'input' | 'output', path: string): Promise<boolean> {
  const root = joinUnnormalised(context.run.folder, path);
  await revalidateParents(context.run.folder, path);
  let [isPresent, isWhole] = [false, true];
  try {
    for (const entry of walk(root, context.scanner.walkOptions(role, path))) {
      const location = entry.path === '' ? root : `${root}/${entry.path}`;
      isPresent = true;
      if (entry.kind === 'file') await revalidate(location);
      if (entry.kind === 'folder' && role === 'output') isWhole &&= await showsAllEntries(location);
    }
  } catch {
    // Waiting does not help a tree that cannot be walked, and the seal says what is wrong with it.
    return true;
  }
  return isPresent && isWhole;
}

/** Checks the files of one job that has ended. It works in the background, so that the run's loop continues. */
export class SharedFiles {
  private visibility: FileVisibility = 'checking';
  private isBusy = false;
  private checkedAtMs = -Infinity;
  private readonly expiresAtMs: number;

  constructor(
    private readonly context: RunContext,
    private readonly stage: FrozenStage,
    private readonly wake: () => void,
  ) {
    this.expiresAtMs = context.clock().mono_ms + MAX_CACHE_AGE_MS;
  }

  /** Returns what is known, and starts another check if one is due. */
  poll(): FileVisibility {
    const nowMs = this.context.clock().mono_ms;
    if (this.visibility !== 'current' && !this.isBusy && nowMs >= this.checkedAtMs + RETRY_MS) {
      [this.isBusy, this.checkedAtMs] = [true, nowMs];
      void this.check()
        .catch(() => true)
        .then((isVisible) => {
          this.visibility = isVisible || nowMs > this.expiresAtMs ? 'current' : 'outputs missing';
          this.isBusy = false;
          this.wake();
        });
    }
    return this.visibility;
  }

  private async check(): Promise<boolean> {
    const { context, stage } = this;
    if (this.visibility === 'checking') {
      for (const path of stage.inputs) await revalidateTree(context, 'input', path);
      for (const { path } of sealedOutputs(context.run, stage.needs))
        await revalidateTree(context, 'output', path);
    }
    let isVisible = true;
    for (const { path } of stage.outputs)
      isVisible = (await revalidateTree(context, 'output', path)) && isVisible;
    return isVisible;
  }
}
