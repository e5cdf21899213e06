/** What an export with evidence holds, and what it left out. */
import type { BundledFile } from '../audit/bundle/write.js';
import type { WithheldFile } from '../events/withheld.js';
import { displayPath } from '../platform/files/names.js';
import { counted, formatBytes } from './format.js';

const MAX_LINES = 50;

const REASONS: Record<WithheldFile['reason'], string> = {
  secret: "a secret file, or one that holds a token or one of the plan's secrets",
  holdout: 'a holdout, or a copy of one',
  outside: "behind a link that leaves the run's folder",
  changed: "an editor's or a tool's file that has changed or gone",
};

function cappedList(lines: readonly string[]): string[] {
  const more = lines.length > MAX_LINES ? [`and ${lines.length - MAX_LINES} more, which --json lists`] : [];
  return [...lines.slice(0, MAX_LINES), ...more].map((line) => `  ${displayPath(line)}`);
}

/** One line per file, or one per input and output if there are many files. */
function includedLines(files: readonly BundledFile[]): string[] {
  const groups = new Map<string, { count: number; bytes: number }>();
  for (const { subject, path, root, bytes } of files) {
    const name = `${subject} ${files.length > MAX_LINES ? root : path}`;
    const group = groups.get(name) ?? { count: 0, bytes: 0 };
    groups.set(name, { count: group.count + 1, bytes: group.bytes + bytes });
  }
  return [...groups].map(
    ([name, { count, bytes }]) => `${name} (${count > 1 ? `${count} files, ` : ''}${formatBytes(bytes)})`,
  );
}

export function bundleContentsView(
  files: readonly BundledFile[],
  withheld: readonly WithheldFile[],
): string[] {
  const included = [
    `It holds ${counted(files.length, 'file')}${files.length > 0 ? ':' : '.'}`,
    ...cappedList(includedLines(files)),
  ];
  if (withheld.length === 0) return included;
  return [
    ...included,
    `It leaves out ${counted(withheld.length, 'file')}, which \`verify\` lists as not checked. \`--include PATH\` puts one in:`,
    ...cappedList(withheld.map(({ path, reason }) => `${path}: ${REASONS[reason]}`)),
  ];
}
