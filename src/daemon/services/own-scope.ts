/** Moves a daemon that a command started out of its terminal's systemd scope, which ends with the terminal. */
import { spawn } from 'node:child_process';
import { constants } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import { SESSION_SUFFIX, hasUserManager, systemdTool, userUnitOf } from '../../platform/systemd.js';
import type { Log } from '../log.js';

/**
 * What systemd sends to every process of the scope to stop it. Programs ignore it by default, so only the daemon and
 * the guards react to it, and each stage gets its one SIGTERM from its guard.
 */
export const SCOPE_STOP_SIGNAL = 'SIGURG';

const MANAGER = ['org.freedesktop.systemd1', '/org/freedesktop/systemd1', 'org.freedesktop.systemd1.Manager'];
const INFINITY_USEC = String(2n ** 64n - 1n);
const MOVE_TIMEOUT_MS = 5000;
const MOVE_POLL_MS = 5;

/** Keeps a login process alive until the scope ends. Without linger, a user's manager stops when none is left. */
function holdSession(scope: string): void {
  const script = 'while sleep 10 && systemctl --user --quiet is-active "$1"; do :; done';
  spawn('/bin/sh', ['-c', script, 'tritiumd-session', scope], { detached: true, stdio: 'ignore' })
    .on('error', () => undefined)
    .unref();
}

async function startScope(name: string, extra: readonly string[][]): Promise<boolean> {
  const properties = [
    ['Description', 's', 'tritium daemon and its stages'],
    ['PIDs', 'au', '1', String(process.pid)],
    ['KillSignal', 'i', String(constants.signals[SCOPE_STOP_SIGNAL])],
    ['TimeoutStopUSec', 't', INFINITY_USEC],
    // A service that has adopted these stages must exit first, or it would start them again.
    ['Before', 'as', '1', 'tritiumd.service'],
    ...extra,
  ];
  const call = ['StartTransientUnit', 'ssa(sv)a(sa(sv))', name, 'fail', String(properties.length)];
  const job = await systemdTool('busctl', '--user', 'call', ...MANAGER, ...call, ...properties.flat(), '0');
  return job !== undefined;
}

async function hasMovedTo(name: string): Promise<boolean> {
  for (let waitedMs = 0; waitedMs < MOVE_TIMEOUT_MS; waitedMs += MOVE_POLL_MS) {
    if (userUnitOf(process.pid)?.name === name) return true;
    await sleep(MOVE_POLL_MS);
  }
  return false;
}

/** Moves the daemon to its own scope, unless someone chose its limits: in a service, a batch job or `systemd-run`. */
export async function enterOwnScope(log: Log): Promise<void> {
  const from = hasUserManager() ? userUnitOf(process.pid) : undefined;
  if (!from?.name.endsWith('.scope') || from.name.startsWith('run-')) return;
  const name = `tritiumd-${process.pid}${from.isSession ? SESSION_SUFFIX : '.scope'}`;
  if (from.isSession) holdSession(name);
  // A systemd that knows no OOMPolicy for scopes refuses it, but then stops no scope for lack of memory either.
  const started = (await startScope(name, [['OOMPolicy', 's', 'continue']])) || (await startScope(name, []));
  if (started && (await hasMovedTo(name))) log('info', `moved from ${from.name} to ${name}`);
  else log('warning', `cannot leave ${from.name}, so stages will be stopped with it`);
}
