/** Opens a launch's log for a page. A stage may have replaced it with a link to a file that must not be shown. */
import { closeSync, constants, fstatSync, openSync, readlinkSync } from 'node:fs';
import { errorCode, TritiumError } from '../../errors.js';
import { launchFiles, type RunLocation } from '../run-folder.js';

/** `read` gets a path that leads to the checked file for as long as it runs. Returns undefined if the log is gone. */
export function withLaunchLog<Result>(
  run: RunLocation,
  launch: number,
  read: (path: string) => Result,
): Result | undefined {
  const { log } = launchFiles(run, launch);
  let fd: number;
  try {
    // Opening a FIFO would otherwise block.
    fd = openSync(log, constants.O_RDONLY | constants.O_NONBLOCK | constants.O_NOCTTY);
  } catch (error) {
    if (errorCode(error) === 'ENOENT' || errorCode(error) === 'ENOTDIR') return undefined;
    throw error;
  }
  try {
    const [stats, opened] = [fstatSync(fd), `/proc/self/fd/${fd}`];
    // The run's folder and its `.tritium` may be links that the user made.
    const isInPlace = readlinkSync(opened).endsWith(log.slice(log.lastIndexOf(`/${run.id}/`)));
    if (stats.isFile() && stats.nlink === 1 && isInPlace) return read(opened);
    throw new TritiumError(
      'altered',
      `${log} is a link, has another hard link, or is no regular file; look at it yourself`,
    );
  } finally {
    closeSync(fd);
  }
}
