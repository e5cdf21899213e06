import { join } from 'node:path';
import type { Command } from 'commander';
import { TritiumError } from '../../errors.js';
import { makeFolder, readTextIfPresent, writeDurably } from '../../platform/files/durable.js';
import { pathIdentity } from '../../platform/files/paths.js';
import { Home } from '../../platform/home.js';
import { packagePath } from '../../platform/installation.js';
import { isFolder } from '../../platform/run-folder.js';
import { systemUnits, userUnits } from '../../views/units.js';
import { printResult, type JsonFlag } from '../shared/io.js';

interface Flags extends JsonFlag {
  readonly folder: readonly string[];
  readonly output: string;
  readonly system?: boolean;
  readonly userHome: string;
  readonly force?: boolean;
}

/** `restart` also starts a service, and moves a running one to the new units. */
const SYSTEM_STEPS = [
  'Start it with:',
  '  systemctl daemon-reload && systemctl enable tritiumd@USER && systemctl restart tritiumd@USER',
];
const USER_STEPS = [
  'Have it run at boot and after you log out, and start it, with:',
  '  loginctl enable-linger || sudo loginctl enable-linger "$USER"',
  '  systemctl --user daemon-reload && systemctl --user enable tritiumd && systemctl --user restart tritiumd',
  '`tritium doctor` then says how long a shutdown will wait for your stages.',
];

function render({ folder, system, userHome }: Flags): Record<string, string> {
  const folders = folder.map((path) => pathIdentity(path));
  const missing = folders.find((path) => !isFolder(path));
  if (missing !== undefined)
    throw new TritiumError('input', `--folder ${missing} is not a folder; create it first`);
  const command = [process.execPath, packagePath('bin/tritiumd.js')];
  // In a system unit `%h` is root's home whatever `User=` says, so the user's is spelt out.
  if (system) return systemUnits({ command, folders, home: `${userHome}/.local/state/tritium`, userHome });
  const { path, anchors } = new Home();
  const literal = (text: string): string => text.replaceAll('%', '%%');
  return userUnits({
    command,
    folders,
    home: literal(path),
    anchors: anchors === join(path, 'anchors') ? undefined : literal(anchors),
  });
}

function units(flags: Flags): void {
  const files = Object.entries(render(flags)).map(([name, text]) => ({
    path: join(pathIdentity(flags.output), name),
    text,
  }));
  const differing = files.find(({ path, text }) => (readTextIfPresent(path) ?? text) !== text);
  if (differing && !flags.force)
    throw new TritiumError('input', `${differing.path} exists and differs; add --force to replace it`);
  makeFolder(flags.output);
  for (const { path, text } of files) writeDurably(path, text, 0o644);
  const paths = files.map(({ path }) => path);
  printResult(flags, { files: paths }, () => [
    ...paths.map((path) => `wrote ${path}`),
    ...(flags.system ? SYSTEM_STEPS : USER_STEPS),
  ]);
}

export const examples = [
  'units --folder ~/runs --output ~/.config/systemd/user',
  'units --system --folder /srv/tritium --output /etc/systemd/system',
];

export function define(command: Command): void {
  command
    .requiredOption('--folder <dir...>', 'the folders that runs may use')
    .requiredOption(
      '--output <dir>',
      'where to write them, such as ~/.config/systemd/user or /etc/systemd/system',
    )
    .option('--system', 'write the hardened template tritiumd@USER instead of a user unit')
    .option('--user-home <dir>', "with --system: each user's home folder, where %i is the user", '/home/%i')
    .option('--force', 'replace units that differ')
    .action(units);
}
