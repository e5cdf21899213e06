/** What systemd and logind say of this user's processes. Every answer is optional: there may be no systemd. */
import { execFile } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { userInfo } from 'node:os';
import { promisify } from 'node:util';
import { environmentVariable } from './home.js';

const TIMEOUT_MS = 10_000;
const LOGIND = ['org.freedesktop.login1', '/org/freedesktop/login1', 'org.freedesktop.login1.Manager'];

/** Runs one of systemd's programs. Gives its output, or undefined if it is missing, fails or hangs. */
export async function systemdTool(program: string, ...args: string[]): Promise<string | undefined> {
  try {
    return (await promisify(execFile)(program, args, { timeout: TIMEOUT_MS })).stdout.trim();
  } catch {
    return undefined;
  }
}

/** Whether systemd runs this machine, and this process belongs to a login or to a user's service manager. */
export function hasUserManager(): boolean {
  return environmentVariable('XDG_RUNTIME_DIR') !== undefined && existsSync('/run/systemd/system');
}

export interface UserUnit {
  readonly name: string;
  /** Whether it is a login's own scope. Otherwise it belongs to the user's service manager. */
  readonly isSession: boolean;
}

/** The unit that a process is in, if that lies in this user's slice. */
export function userUnitOf(pid: number): UserUnit | undefined {
  let cgroups: string;
  try {
    cgroups = readFileSync(`/proc/${pid}/cgroup`, 'utf8');
  } catch {
    return undefined;
  }
  const path = /^\d+:(?:name=systemd)?:(.*)$/m.exec(cgroups)?.[1] ?? '';
  if (!path.startsWith(`/user.slice/user-${String(process.getuid?.())}.slice/`)) return undefined;
  const name = path.slice(path.lastIndexOf('/') + 1);
  return { name, isSession: !path.includes('/user@') };
}

/** Whether this user's service manager keeps running after the last logout. */
export async function lingers(): Promise<boolean> {
  const uid = String(process.getuid?.());
  return (await systemdTool('loginctl', 'show-user', uid, '--property=Linger', '--value')) === 'yes';
}

/** Whether logind ends what is left of this user's login at its logout, by the rule in logind.conf(5). */
export async function logoutKillsSession(): Promise<boolean> {
  const settings = ['KillUserProcesses', 'KillOnlyUsers', 'KillExcludeUsers'];
  const answer = await systemdTool('busctl', '--json=short', 'get-property', ...LOGIND, ...settings);
  if (answer === undefined) return false;
  const [kills, only, excluded] = answer
    .split('\n')
    .map((line) => (JSON.parse(line) as { data: unknown }).data) as [boolean, string[], string[]];
  const { username } = userInfo();
  if ((excluded.length > 0 ? excluded : ['root']).includes(username)) return false;
  return only.length > 0 ? only.includes(username) : kills;
}

/** How long a shutdown waits for this user's service manager, in systemd's notation: `2min`, or `infinity`. */
export function userManagerStopTimeout(): Promise<string | undefined> {
  const unit = `user@${String(process.getuid?.())}.service`;
  return systemdTool('systemctl', 'show', unit, '--property=TimeoutStopUSec', '--value');
}

/** Ends the name of a daemon's scope that keeps a login session open. */
export const SESSION_SUFFIX = '-session.scope';

/** Whether the daemon in this unit keeps open the login that it came from. */
export function holdsSession(unit: string): boolean {
  return unit.startsWith('tritiumd-') && unit.endsWith(SESSION_SUFFIX);
}
