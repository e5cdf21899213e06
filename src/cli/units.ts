import { join } from 'node:path';
import { TritiumError } from '../events/errors.js';
import { makeFolder, readTextIfPresent, writeDurably } from '../platform/durable-files.js';
import { Home } from '../platform/home.js';
import { packagePath } from '../platform/installation.js';
import { pathIdentity } from '../platform/paths.js';
import { isFolder } from '../platform/run-folder.js';
import { systemUnits, userUnits } from '../views/units.js';
import { printResult, type JsonFlag } from './output.js';

interface Flags extends JsonFlag {
  readonly folder: readonly string[];
  readonly output: string;
  readonly system?: boolean;
  readonly userHome: string;
  readonly force?: boolean;
}

function render({ folder, system, userHome }: Flags): Record<string, string> {
  const folders = folder.map((path) => pathIdentity(path));
  const missing = folders.find((path) => !isFolder(path));
  if (missing !== undefined)
    throw new TritiumError('input', `--folder ${missing} is not a folder; create it first`);
  const command = [process.execPath, packagePath('bin/tritiumd.js')];
  // In a system unit `%h` is root's home whatever `User=` says, so the user's is spelt out.
  if (system)
    return systemUnits({
      command,
      folders,
      home: `${userHome}/.local/state/tritium`,
      cache: `${userHome}/.cache`,
    });
  const { path, anchors } = new Home();
  const literal = (text: string): string => text.replaceAll('%', '%%');
  return userUnits({
    command,
    folders,
    home: literal(path),
    anchors: anchors === join(path, 'anchors') ? undefined : literal(anchors),
  });
}

export function units(flags: Flags): void {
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
  const enable = flags.system
    ? 'systemctl daemon-reload && systemctl enable --now tritiumd@USER'
    : 'systemctl --user daemon-reload && systemctl --user enable --now tritiumd && loginctl enable-linger';
  printResult(flags, { files: paths }, () =>
    [...paths.map((path) => `wrote ${path}`), `Start it with: ${enable}`].join('\n'),
  );
}
