/** What would cut stages short at a logout or a shutdown of this machine, each with its remedy. For `doctor`. */
import { userInfo } from 'node:os';
import { lingers, systemdTool, userManagerStopTimeout } from '../platform/systemd.js';

/** Undefined when the service is not running, else whether its stages are stopped in order at a shutdown. */
async function stopsStages(manager: '--user' | '--system', service: string): Promise<boolean | undefined> {
  if ((await systemdTool('systemctl', manager, 'is-active', service)) === undefined) return undefined;
  const stages = service.replace('tritiumd', 'tritium-stages');
  return (await systemdTool('systemctl', manager, 'is-active', stages)) !== undefined;
}

export async function systemdNotes(): Promise<string[]> {
  const { username } = userInfo();
  const [template, userUnit, hasLinger, timeout] = await Promise.all([
    stopsStages('--system', `tritiumd@${username}`),
    stopsStages('--user', 'tritiumd'),
    lingers(),
    userManagerStopTimeout(),
  ]);
  const notes: string[] = [];
  if ((template ?? userUnit) === false)
    notes.push(
      'the service has old units, so a shutdown gives stages no orderly stop; repeat `tritium units` with --force',
    );
  if (template !== undefined) return notes;
  if (!hasLinger)
    notes.push(
      `linger is off, so your last logout may stop stages, and nothing resumes them at boot; run \`sudo loginctl enable-linger ${username}\``,
    );
  if (timeout !== undefined && timeout !== 'infinity')
    notes.push(
      `a shutdown waits at most ${timeout} for your stages; for a longer grace, set TimeoutStopSec=infinity with \`sudo systemctl edit user@.service\``,
    );
  return notes;
}
