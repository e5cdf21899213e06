/** Keeps systemd-tmpfiles from deleting the old files of a home under /tmp or /var/tmp. */
import { chmodSync, lstatSync, readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { errorCode, TritiumError } from '../errors.js';
import { parseMounts, readMountTable } from './files/mounts.js';
import { contains } from './files/paths.js';
import type { Home } from './home.js';

/** Cleaning by age skips a file with this bit, as the XDG Base Directory Specification has it. */
const STICKY = 0o1000;
const CLEANED_BY_AGE = ['/tmp', '/var/tmp'];
const EMPTIED_AT_BOOT = ['/tmp', '/dev/shm', '/run/user'];

function isUnder(folders: readonly string[], path: string): boolean {
  return folders.some((folder) => contains(folder, path));
}

function markFiles(path: string): void {
  try {
    const stats = lstatSync(path);
    if (stats.isDirectory()) for (const name of readdirSync(path)) markFiles(join(path, name));
    else if (stats.isFile() && (stats.mode & STICKY) === 0) chmodSync(path, stats.mode | STICKY);
  } catch (error) {
    // The file has just been deleted, or is not ours.
    if (errorCode(error) === undefined) throw error;
  }
}

/** The mode with which to create a file of a home, so that it is safe even if its daemon is killed at once. */
export function protectedMode(path: string, mode: number): number {
  return isUnder(CLEANED_BY_AGE, path) ? mode | STICKY : mode;
}

/** Sets the sticky bit on the home's current files. Unlike a lock on the folder, that lasts while no daemon runs. */
export function protectTemporaryHome({ path, anchors }: Home): void {
  const roots = contains(path, anchors) ? [path] : [path, anchors];
  for (const root of roots) if (isUnder(CLEANED_BY_AGE, root)) markFiles(root);
}

/** Warns of a home that a reboot may empty, unless the run's `folder` would be emptied too. */
export function temporaryHomeWarning({ path }: Home, folder?: string): string | undefined {
  if (!isUnder(EMPTIED_AT_BOOT, path) || (folder !== undefined && isUnder(EMPTIED_AT_BOOT, folder)))
    return undefined;
  return `the home ${path} is in a folder that a reboot may empty, and its runs could then be neither resumed nor verified; move it, and set TRITIUM_HOME to its new place`;
}

/** Hides tritium's files in a home from other users, whatever the home's own mode. */

/** The home itself may be a folder with other uses, so it and the user's own files keep their modes. */
const OUR_ENTRIES =
  /^(ledger\.db|digest-cache\.db|tritiumd\.(log|token))(-wal|-shm)?$|^(blobs|store|keys|anchors|runs|superseded|\.tritium)$/;
const OPEN_TO_OTHERS = 0o077;

export function makeHomePrivate(home: Home): void {
  for (const name of readdirSync(home.path).filter((each) => OUR_ENTRIES.test(each))) {
    const path = join(home.path, name);
    const mode = statSync(path, { throwIfNoEntry: false })?.mode ?? 0;
    try {
      if ((mode & OPEN_TO_OTHERS) !== 0) chmodSync(path, mode & 0o7700);
    } catch (error) {
      // Some file systems have no modes, and a home that cannot be written gets its own error.
      if (!['EPERM', 'EROFS', 'ENOTSUP', 'ENOENT'].includes(errorCode(error) ?? '')) throw error;
    }
  }
}

/** SQLite's write-ahead log needs memory shared through the file, which a network file system does not give. */

const NETWORK_TYPES =
  /^(nfs\d?|cifs|smb\w*|lustre|gpfs|beegfs|ceph|afs|coda|panfs|wekafs|pvfs2|fuse\.(sshfs|glusterfs|ceph.*|daos|quobyte|juicefs|s3fs|gcsfuse|rclone))$/;

/** The type of the network file system that a resolved path is on, by the text of /proc/self/mounts. */
export function networkTypeAt(path: string, mounts: string): string | undefined {
  const holding = parseMounts(mounts).filter(({ point }) => contains(point, path));
  // The sort is stable, and of two mounts at one point the later hides the earlier.
  const type = holding.sort((left, right) => left.point.length - right.point.length).at(-1)?.type;
  return type !== undefined && NETWORK_TYPES.test(type) ? type : undefined;
}

export function refuseNetworkHome(home: Home): void {
  const type = networkTypeAt(home.path, readMountTable());
  if (type === undefined) return;
  throw new TritiumError(
    'input',
    `the home ${home.path} is on a network file system (${type}), where SQLite's write-ahead log is unsafe; set TRITIUM_HOME to a folder on a local disk, and move the home there if it holds runs (their own folders may stay)`,
  );
}
