/** What `audit export` says a bundle holds. */
import type { Ancestor } from '../../audit/ancestry/exported-runs.js';
import type { BundledFile, LeftOutFile, WrittenEvidence } from '../../audit/bundle/write.js';
import { displayPath } from '../../platform/files/names.js';
import { counted, formatBytes } from '../format.js';

const MAX_LINES = 50;

/** Files that were not asked for are only counted. */
const REASONS: Partial<Record<LeftOutFile['reason'], string>> = {
  secret: "a secret file, or one that holds a token or one of the plan's secrets",
  holdout: 'a holdout, or a copy of one',
  outside: "behind a link that leaves the run's folder",
  changed: "an editor's or a tool's file that has changed or gone",
  gone: 'deleted or replaced, and no copy is kept',
};

function cappedList(lines: readonly string[]): string[] {
  const more = lines.length > MAX_LINES ? [`and ${lines.length - MAX_LINES} more, which --json lists`] : [];
  return [...lines.slice(0, MAX_LINES), ...more].map((line) => `  ${displayPath(line)}`);
}

type Owner = (file: { readonly run: string }) => string;

/** One line per file, or one per input and output if there are many files. */
function includedLines(files: readonly BundledFile[], owner: Owner): string[] {
  const groups = new Map<string, { count: number; bytes: number }>();
  for (const file of files) {
    const name = `${file.subject} ${files.length > MAX_LINES ? file.root : file.path}${owner(file)}`;
    const group = groups.get(name) ?? { count: 0, bytes: 0 };
    groups.set(name, { count: group.count + 1, bytes: group.bytes + file.bytes });
  }
  return [...groups].map(
    ([name, { count, bytes }]) => `${name} (${count > 1 ? `${count} files, ` : ''}${formatBytes(bytes)})`,
  );
}

function withheldLines(withheld: readonly LeftOutFile[], owner: Owner): string[] {
  const count = (wanted: LeftOutFile['reason']): number =>
    withheld.filter(({ reason }) => reason === wanted).length;
  const [omitted, unrelated] = [count('omitted'), count('unrelated')];
  const named = withheld.flatMap((file) => {
    const reason = REASONS[file.reason];
    return reason === undefined ? [] : `${file.path}${owner(file)}: ${reason}`;
  });
  return [
    `It leaves out ${counted(withheld.length, 'file')}, which \`verify\` lists as not checked. \`--include PATH\` puts one in:`,
    ...cappedList(named),
    ...(omitted > 0
      ? [`  ${counted(omitted, 'file')} in the parts that you left out, or copied from those`]
      : []),
    ...(unrelated > 0 ? [`  ${counted(unrelated, 'file')} of its ancestors' other stages`] : []),
  ];
}

export function ancestorLines(ancestors: readonly Ancestor[]): string[] {
  if (ancestors.length === 0) return [];
  return [
    `It also holds the whole history of ${counted(ancestors.length, 'run')} that this one came from, unless you add --no-ancestors:`,
    ...cappedList(ancestors.map(({ run, name }) => `${name} (${run})`)),
  ];
}

/** Lists what an export with evidence holds, and what it left out. */
export function contentsLines(
  { files, withheld }: WrittenEvidence,
  ancestors: readonly Ancestor[],
): string[] {
  const names = new Map(ancestors.map(({ run, name }) => [run, ` of run ${name}`]));
  const owner: Owner = ({ run }) => names.get(run) ?? '';
  return [
    `It holds ${counted(files.length, 'file')}${files.length > 0 ? ':' : '.'}`,
    ...cappedList(includedLines(files, owner)),
    ...(withheld.length > 0 ? withheldLines(withheld, owner) : []),
  ];
}
