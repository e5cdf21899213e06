import { loadAddon } from './installation.js';

/** What a process hands down to its children, besides its environment. */
export interface ProcessSettings {
  umask: number;
  niceness: number;
  cpus: number[];
  /** By the names that prlimit(1) gives them. Null is no limit. */
  limits: Record<string, [soft: number | null, hard: number | null]>;
}

interface OsAddon {
  tryLock(fd: number, exclusive: boolean): boolean;
  inotifyOpen(): number;
  inotifyAdd(fd: number, path: Buffer, mask: number): number;
  inotifyHasEvents(fd: number): boolean;
  inotifyRemove(fd: number, watch: number): void;
  changedStamps(paths: Buffer, stamps: BigInt64Array): number[];
  peerUid(fd: number): number;
  sendDatagram(path: string, text: string): void;
  signalIfMarked(pid: number, environmentEntry: string, signal: number): boolean;
  startDetached(argv: string[], environment: string[], folder: string, fds: readonly number[]): number;
  reap(pid: number): boolean;
  processSettings(): ProcessSettings;
}

let addon: OsAddon | undefined;

/** Loaded on first use, so that code which only reads a ledger needs no compiler. */
export function os(): OsAddon {
  return (addon ??= loadAddon('tritium_os') as OsAddon);
}
