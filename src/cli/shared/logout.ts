/** Keeps a detached run alive after its user's last logout, or says why that cannot be done. */
import { userInfo } from 'node:os';
import { holdsSession } from '../../daemon/services/own-scope.js';
import { readTextIfPresent } from '../../platform/files/durable.js';
import type { Home } from '../../platform/home.js';
import {
  hasUserManager,
  lingers,
  logoutKillsSession,
  systemdTool,
  userUnitOf,
} from '../../platform/systemd.js';

/** Gives what the user must be told, if anything. */
export async function surviveLogout(home: Home): Promise<string | undefined> {
  const unit = hasUserManager() ? userUnitOf(Number(readTextIfPresent(home.pidFile))) : undefined;
  if (!unit) return undefined;
  if (unit.isSession) {
    return (await logoutKillsSession())
      ? `it will be stopped when you log out, since the daemon is in ${unit.name} and logind has KillUserProcesses on; run tritiumd as a service (\`tritium units\`)`
      : undefined;
  }
  if ((await lingers()) || (holdsSession(unit.name) && !(await logoutKillsSession()))) return undefined;
  const { username } = userInfo();
  if ((await systemdTool('loginctl', '--no-ask-password', 'enable-linger', username)) !== undefined)
    return 'turned on linger for your account, so that the run goes on after you log out; `loginctl disable-linger` turns it off';
  return `it will be stopped, with its grace, when your last login ends; to keep it going, run \`sudo loginctl enable-linger ${username}\``;
}
