/** What both ends of the socket share. This module loads no schema, so that a client starts fast. */
import { constants, openSync } from 'node:fs';
import type { Socket } from 'node:net';
import { SOCKET_NAME, type Home } from '../platform/home.js';

export const PROTOCOL_VERSION = 2;
export const MAX_LINE_LENGTH = 64 << 20;
export const REQUEST_TOO_LONG = `the request is over the limit of ${MAX_LINE_LENGTH >> 20} MiB; make the plan or the environment smaller`;

/** A short path to the home's socket, through a descriptor, since Node silently truncates socket paths at 107 bytes. */
export function openSocketPath(home: Home): { fd: number; path: string } {
  const fd = openSync(home.path, constants.O_RDONLY | constants.O_DIRECTORY);
  return { fd, path: `/proc/self/fd/${fd}/${SOCKET_NAME}` };
}

/** A client's first line. Landlock can keep a stage from the token, but not from the socket. */
export function tokenLine(token: string): string {
  return JSON.stringify({ token });
}

/**
 * Calls `consume` with each complete line. A line over the limit calls `refuse` and ends the connection. `split2` would
 * rescan a long line at every chunk, and would pass on the unfinished last line of a peer that was killed.
 */
export function onLines(socket: Socket, consume: (line: string) => void, refuse?: () => void): void {
  let pending = '';
  socket.setEncoding('utf8').on('data', (text: string) => {
    const lines = text.split('\n');
    lines[0] = pending + (lines[0] ?? '');
    pending = lines.pop() ?? '';
    lines.forEach(consume);
    if (pending.length <= MAX_LINE_LENGTH) return;
    refuse?.();
    socket.destroy();
  });
}
