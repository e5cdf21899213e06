/** Says how to allow the namespaces that isolation uses, from the reason that the guard's probe gives. */
import { createHash } from 'node:crypto';

const SYSCTL_FILE = '/etc/sysctl.d/99-tritium.conf';
const APPARMOR_SYSCTL = 'kernel.apparmor_restrict_unprivileged_userns';

/** The value that allows namespaces, for each setting that the probe may name. */
const ALLOWING_VALUES = {
  'user.max_user_namespaces': 15_000,
  'user.max_mnt_namespaces': 15_000,
  'kernel.unprivileged_userns_clone': 1,
};

export const DAEMON_REMEDY = [
  'The daemon is more restricted than this shell. If it runs under the system template, the units are',
  'old: repeat your `tritium units --system` command with --force, and then run:',
  '',
  'sudo systemctl daemon-reload && sudo systemctl restart "tritiumd@$USER"',
  '',
  'Otherwise stop it with SIGTERM. Its stages keep running, and the next daemon adopts them.',
];

function setSysctl(name: string, value: number): string {
  return `echo '${name} = ${String(value)}' | sudo tee -a ${SYSCTL_FILE} && sudo sysctl -p ${SYSCTL_FILE}`;
}

/** The lines are not indented, since a pasted here-document must end at the margin. */
function appArmorRemedy(guard: string): string[] {
  // Each installation has a profile of its own.
  const name = `tritium-guard-${createHash('sha256').update(guard).digest('hex').slice(0, 8)}`;
  return [
    "To allow user namespaces for tritium's guard, run:",
    '',
    `sudo tee /etc/apparmor.d/${name} <<'END'`,
    'abi <abi/4.0>,',
    'include <tunables/global>',
    `profile ${name} "${guard.replace(/["\\*?[\]{}^]/g, '\\$&')}" flags=(unconfined) {`,
    '  userns,',
    '}',
    'END',
    `sudo apparmor_parser --replace /etc/apparmor.d/${name}`,
    '',
    'Or allow them for every program. In a container, run this on the host:',
    '',
    setSysctl(APPARMOR_SYSCTL, 0),
  ];
}

const CONTAINER_REMEDY = [
  'In Docker, start the container with these options, which lift its own filters:',
  '',
  '--security-opt seccomp=unconfined --security-opt apparmor=unconfined',
];

/** `guard` is the real path of tritium-guard. */
export function namespacesRemedy(reason: string, guard: string): string[] {
  if (reason.includes(APPARMOR_SYSCTL)) return appArmorRemedy(guard);
  const setting = Object.entries(ALLOWING_VALUES).find(([name]) => reason.includes(name));
  return setting ? ['To allow namespaces, run:', '', setSysctl(...setting)] : CONTAINER_REMEDY;
}
