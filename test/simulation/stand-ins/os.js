/** The addon's locks and signals. */
import { constants } from 'node:os';
import { machine } from '../machine.js';

const addon = {
  // As on a file system without inotify: the daemon must tell changes by `stat` alone.
  inotifyOpen: () => -1,
  tryLock: (fd, exclusive) => machine.tryLock(machine.caller, fd, exclusive),
  signalIfMarked(pid, entry, signal) {
    const process = machine.processes.get(pid);
    if (process?.mark !== entry) return false;
    if (signal === constants.signals.SIGKILL) machine.kill(process);
    else if (signal === constants.signals.SIGTERM) machine.after(process, 1, process.onTerminate);
    return true;
  },
};

export function os() {
  machine.enter();
  return addon;
}
