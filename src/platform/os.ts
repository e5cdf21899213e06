import { loadAddon } from './installation.js';

interface OsAddon {
  tryLock(fd: number, exclusive: boolean): boolean;
  inotifyOpen(): number;
  inotifyAdd(fd: number, path: Buffer, mask: number): number;
  inotifyRemove(fd: number, watch: number): void;
  peerUid(fd: number): number;
  sendDatagram(path: string, text: string): void;
  signalIfMarked(pid: number, environmentEntry: string, signal: number): boolean;
  startDetached(argv: string[], environment: string[], folder: string, fds: readonly number[]): number;
  reap(pid: number): boolean;
}

let addon: OsAddon | undefined;

/** Loaded on first use, so that code which only reads a ledger needs no compiler. */
export function os(): OsAddon {
  return (addon ??= loadAddon('tritium_os') as OsAddon);
}
