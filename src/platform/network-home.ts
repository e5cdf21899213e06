/** SQLite's write-ahead log needs memory shared through the file, which a network file system does not give. */
import { TritiumError } from '../errors.js';
import { parseMounts, readMountTable } from './files/mounts.js';
import { contains } from './files/paths.js';
import type { Home } from './home.js';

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
