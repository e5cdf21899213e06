/** Hides tritium's files in a home from other users, whatever the home's own mode. */
import { chmodSync, readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { errorCode } from '../errors.js';
import type { Home } from './home.js';

/** The home itself may be a folder with other uses, so it and the user's own files keep their modes. */
const OUR_ENTRIES =
  /^(ledger\.db|digest-cache\.db|tritiumd\.log)(-wal|-shm)?$|^(blobs|keys|anchors|runs|superseded|\.tritium)$/;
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
