/**
 * Watches the paths that a launch has something mounted on. The kernel silently drops a mount whose mount point is
 * replaced from outside, as when an editor saves by rename, and the launch then sees the new file.
 */
import { lstatSync, type BigIntStats } from 'node:fs';
import { basename, dirname } from 'node:path';
import { deliverFileEvents, watchFile } from '../../platform/files/inotify.js';
import { decodeName, onDisk } from '../../platform/files/names.js';
import { joinUnnormalised, statIfPresent } from '../../platform/files/paths.js';
import { upwards } from '../../store/manifest.js';

/** A path, as the run names it, with what was there and when that last changed. */
type MountPoint = readonly [path: string, identity: string, changedNs: string];

/** The blob that `launch.started` names. */
export interface MountPoints {
  readonly copies: readonly MountPoint[];
  readonly holdouts: readonly MountPoint[];
}

/** Inode numbers are reused at once. Where there is no birth time, any change to a file counts as a replacement. */
function identify(stats: BigIntStats | undefined): string {
  if (!stats) return '';
  const born = stats.birthtimeNs > 0n || stats.isDirectory() ? stats.birthtimeNs : stats.ctimeNs;
  return `${String(stats.ino)}@${String(born)}`;
}

function look(folder: string, path: string): { point: MountPoint; wasRenamedLast: boolean } {
  const place = joinUnnormalised(folder, path);
  const own = statIfPresent(place, lstatSync);
  const target = own?.isSymbolicLink() ? `>${identify(statIfPresent(place))}` : '';
  // A write moves both times, and a rename only the ctime.
  const wasRenamedLast = own !== undefined && own.ctimeNs > own.mtimeNs;
  return { point: [path, identify(own) + target, wasRenamedLast ? String(own.ctimeNs) : ''], wasRenamedLast };
}

/** Stamps these paths, and the folders above them within the run's folder, since renaming one takes the mounts along. */
export function stampMountPoints(folder: string, paths: readonly string[]): MountPoint[] {
  const isInside = (path: string): boolean => !/^(\/|\.\.?(\/|$))/.test(path);
  const all = new Set(paths.flatMap((path) => [path, ...[...upwards(path)].filter(isInside)]));
  return [...all].map((path) => look(folder, path).point);
}

export class MountWatch {
  /** The paths that were removed or renamed, even if they are back. */
  private readonly displaced = new Set<string>();
  private readonly unwatch: (() => void)[] = [];

  constructor(
    private readonly folder: string,
    readonly points: MountPoints,
    isAdopted: boolean,
  ) {
    const byParent = new Map<string, Map<string, string>>();
    for (const [path, , changedNs] of [...points.copies, ...points.holdouts]) {
      const place = joinUnnormalised(folder, path);
      const names = byParent.get(dirname(place)) ?? new Map<string, string>();
      byParent.set(dirname(place), names.set(basename(place), path));
      // Nothing was watching, so only its times can show that it was moved away and back.
      const now = isAdopted ? look(folder, path) : undefined;
      if (now?.wasRenamedLast && now.point[2] !== changedNs) this.displaced.add(path);
    }
    for (const [parent, names] of byParent) {
      const end = watchFile(Buffer.from(onDisk(parent)), 'entries', ({ kind, name }) => {
        const path = kind === 'entry' ? names.get(decodeName(name)) : undefined;
        if (path !== undefined) this.displaced.add(path);
      });
      if (end) this.unwatch.push(end);
    }
  }

  /** How many paths are known to be displaced. Reads nothing from disk. */
  get displacedCount(): number {
    deliverFileEvents();
    return this.displaced.size;
  }

  replaced(kind: keyof MountPoints): string[] {
    deliverFileEvents();
    for (const [path, identity] of this.points[kind])
      if (look(this.folder, path).point[1] !== identity) this.displaced.add(path);
    return this.points[kind].flatMap(([path]) => (this.displaced.has(path) ? [path] : []));
  }

  close(): void {
    for (const end of this.unwatch.splice(0)) end();
  }
}
