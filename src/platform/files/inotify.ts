/** Distinguishes a write to a file from a change of its times, mode or links, which `stat` alone cannot. */
import { readSync } from 'node:fs';
import { os } from '../os.js';

// From <sys/inotify.h>.
const IN_MODIFY = 0x2;
const IN_ATTRIB = 0x4;
/** IN_MOVED_FROM, IN_MOVED_TO, IN_CREATE and IN_DELETE. */
const IN_ENTRY = 0x3c0;
const IN_MOVE_SELF = 0x800;
const IN_Q_OVERFLOW = 0x4000;
const IN_ISDIR = 0x40000000;
const HEADER_BYTES = 16;

/** All of a user's programs share one limit on watches, so tritium takes only this many. */
const MAX_WATCHES = 16_384;

export interface FileEvent {
  /** `entry`: a name in a folder was made, removed or renamed. `overflow`: the kernel dropped events. */
  readonly kind: 'write' | 'metadata' | 'entry' | 'renamed' | 'overflow';
  /** The entry of a watched folder that it concerns. Empty for the watched file or folder itself. */
  readonly name: Buffer;
  readonly isFolder: boolean;
}

type Listener = (event: FileEvent) => void;

const KINDS = [
  [IN_MODIFY, 'write'],
  [IN_ENTRY, 'entry'],
  [IN_MOVE_SELF, 'renamed'],
  [IN_ATTRIB, 'metadata'],
  [IN_Q_OVERFLOW, 'overflow'],
] as const;

/** The process's one inotify instance, since a user gets few. It is -1 if none could be opened. */
let instance: number | undefined;
const listeners = new Map<number, Set<Listener>>();
const buffer = Buffer.alloc(1 << 16);

/**
 * Returns the function that ends the watch, or undefined if there can be none. With `entries`, a folder's files may be
 * written without filling the kernel's queue. Listeners are called only by `deliverFileEvents`.
 */
export function watchFile(
  path: Buffer,
  what: 'all' | 'entries',
  listener: Listener,
): (() => void) | undefined {
  const fd = (instance ??= os().inotifyOpen());
  if (fd < 0 || listeners.size >= MAX_WATCHES) return undefined;
  const mask = what === 'all' ? IN_MODIFY | IN_ATTRIB | IN_ENTRY | IN_MOVE_SELF : IN_ENTRY;
  const watch = os().inotifyAdd(fd, path, mask);
  if (watch < 0) return undefined;
  const sharing = listeners.get(watch) ?? new Set();
  listeners.set(watch, sharing.add(listener));
  return () => {
    if (!sharing.delete(listener) || sharing.size > 0) return;
    listeners.delete(watch);
    os().inotifyRemove(fd, watch);
  };
}

/** Delivers the queued events to their listeners, without blocking. */
export function deliverFileEvents(): void {
  if (instance === undefined || instance < 0) return;
  // A read that leaves room in the buffer has emptied the queue, so a busy writer cannot hold this loop.
  for (let size = buffer.length; size > buffer.length / 2;) {
    size = os().inotifyHasEvents(instance) ? readSync(instance, buffer) : 0;
    for (let at = 0; at < size; at += HEADER_BYTES + buffer.readUInt32LE(at + 12)) {
      const mask = buffer.readUInt32LE(at + 4);
      const kind = KINDS.find(([bits]) => mask & bits)?.[1];
      if (!kind) continue;
      const padded = buffer.subarray(at + HEADER_BYTES, at + HEADER_BYTES + buffer.readUInt32LE(at + 12));
      const event = { kind, name: padded.subarray(0, padded.indexOf(0)), isFolder: (mask & IN_ISDIR) !== 0 };
      const told = kind === 'overflow' ? [...listeners.values()] : [listeners.get(buffer.readInt32LE(at))];
      for (const sharing of told) sharing?.forEach((listener) => listener(event));
    }
  }
}
