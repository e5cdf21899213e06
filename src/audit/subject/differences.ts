/** The words for how a subject differs from what was sealed. */
import { posix } from 'node:path';
import { readRange } from '../../formats/bytes.js';
import { displayPath, isUtf8Path } from '../../platform/files/names.js';
import { contains } from '../../platform/files/paths.js';
import { namesText } from '../../projections/history/enforcement.js';
import type { History, Seal } from '../ancestry/ancestry.js';
import type { Problem } from '../findings.js';
import { lineageIn, type Occurrence } from '../lineage.js';
import type { Alignment, Mismatch } from './alignment.js';
import type { Given } from './given.js';
import type { SealedTree } from './sealed-tree.js';

export type Difference = Pick<Problem, 'kind' | 'path' | 'message'>;

const LFS_POINTER = 'version https://git-lfs';
const MAX_POINTER_BYTES = 1024;
const MAX_OUTPUTS_NAMED = 8;
const SHORT_DIGEST = 'blake3:'.length + 12;
const ARCHIVE = /\.(zip|7z|tgz|tar(\.\w+)?)$/i;

export function shortDigest(digest = 'no digest'): string {
  return digest.slice(0, SHORT_DIGEST);
}

export function pathIn(given: Given, inner: string): string {
  return inner === '' ? given.path : `${given.path.replace(/\/+$/, '')}/${inner}`;
}

function isLfsPointer(given: Given, inner: string): boolean {
  const [path, file] = [pathIn(given, inner), given.files.get(inner)];
  if (file?.digest === undefined || file.bytes > MAX_POINTER_BYTES || !isUtf8Path(path)) return false;
  return readRange(path, 0, LFS_POINTER.length).toString() === LFS_POINTER;
}

export function mismatchDifference(
  given: Given,
  tree: SealedTree,
  { path: inner, change, sealed }: Mismatch,
): Difference {
  const path = pathIn(given, inner);
  const [shown, name] = [displayPath(path), displayPath(sealed ? tree.nameOf(sealed, sealed.path) : '')];
  const found = given.files.get(inner)?.digest;
  if (change === 'missing')
    return { kind: 'missing', path, message: `${shown} is missing (the run sealed it as ${name})` };
  if (change === 'uncovered') {
    const message = `${shown} stands where the run sealed only the text of the link ${name}, so its content cannot be checked`;
    return { kind: 'unproven', path, message };
  }
  if (change === 'added')
    return {
      kind: 'altered',
      path,
      message: `${shown} was added: it is not among the sealed files, and a loader might read it`,
    };
  const message = isLfsPointer(given, inner)
    ? `${shown} is a Git LFS pointer, and not the file itself; run \`git lfs pull\``
    : `${shown} was altered (it has ${shortDigest(found)}, but the sealed ${name} has ${shortDigest(sealed?.digest)})`;
  return { kind: 'altered', path, message };
}

/** Lists the largest altered file first, since a script may show only the first difference. */
export function alignmentDifferences(given: Given, { tree, mismatches }: Alignment): Difference[] {
  const bytes = ({ path }: Mismatch): number => given.files.get(path)?.bytes ?? 0;
  const ordered = mismatches.toSorted(
    (left, right) =>
      Number(left.change === 'added') - Number(right.change === 'added') || bytes(right) - bytes(left),
  );
  return ordered.map((mismatch) => mismatchDifference(given, tree, mismatch));
}

/** For a parent folder that holds other files too: names the subfolder that is intact by itself. */
export function intactPart(given: Given, { matched, mismatches, at, folder }: Alignment): string | undefined {
  const bytes = (inner: string): number => given.files.get(inner)?.bytes ?? 0;
  const [largest] = [...matched].sort(([left], [right]) => bytes(right) - bytes(left));
  if (!largest) return undefined;
  const [inner, { seal, root }] = largest;
  const top = contains(root, folder) ? at : posix.join(at, posix.relative(folder, root));
  const part = seal.kind === 'file' ? posix.dirname(inner) : top;
  if (part === '' || part === '.' || mismatches.some(({ path }) => contains(part, path))) return undefined;
  return `${displayPath(pathIn(given, part))} by itself is as it was sealed. To check only that, give it as --subject.`;
}

export function unknownSubject(
  given: Given,
  trees: readonly SealedTree[],
  names: readonly string[],
): Difference {
  const [only] = trees.length === 1 ? trees : [];
  const outputs = [...new Set([...(only?.files.values() ?? [])].map(({ seal }) => displayPath(seal.path)))];
  const whose = only ? `run ${only.run.name} (${only.run.id})` : 'any run of this bundle';
  const held =
    given.kind === 'file' ? '' : ` (it holds ${namesText(names.map(displayPath)) || 'no file of a model'})`;
  const sealed = only ? `; that run sealed ${namesText(outputs, MAX_OUTPUTS_NAMED) || 'nothing'}` : '';
  const unpack = given.kind === 'file' && ARCHIVE.test(given.path) ? '; unpack it, and check the folder' : '';
  const cause = isLfsPointer(given, '')
    ? '; it is a Git LFS pointer, so run `git lfs pull`'
    : sealed + unpack;
  return {
    kind: 'altered',
    path: given.path,
    message: `${displayPath(given.path)}${held} is not what ${whose} sealed${cause}`,
  };
}

/** The run's test results are those of the chosen candidate, so another must not pass for it. */
export function passedOverDifference(path: string, { stage }: Seal, chosen: string): Difference {
  const message = `${displayPath(path)} was sealed by ${stage}, but the run chose ${chosen}; ask for that one, or accept this with --any-candidate`;
  return { kind: 'refused', path, message };
}

const ROLES: Readonly<Record<Occurrence['as'], string>> = {
  output: 'output',
  'doubtful output': 'unsealed output, which is in doubt,',
  checkpoint: 'checkpoint file',
  input: 'input',
  report: 'report',
};

/** Says what else the bundle knows a file as, such as the base model, or an output that an amendment voided. */
export function otherIdentity(
  history: History,
  given: Given,
  inner: string,
  trees: readonly SealedTree[],
): string | undefined {
  const digest = given.files.get(inner)?.digest;
  const { sightings } = digest === undefined ? { sightings: [] } : lineageIn(history, [digest]);
  const seen = sightings.findLast(({ as }) => as === 'output') ?? sightings.at(-1);
  if (!seen) return undefined;
  const tree = trees.find(({ run }) => run.id === seen.run);
  const text = `${displayPath(pathIn(given, inner))} is the ${ROLES[seen.as]} ${displayPath(seen.path)} of run ${seen.run_name} (${seen.run})`;
  if (seen.as !== 'output') return `${text}.`;
  if (!tree) return `${text}. To ask about that run, add --run ${seen.run}.`;
  const isStanding = tree.files.get(posix.resolve(tree.run.folder, seen.path))?.digest === digest;
  return isStanding
    ? `${text}. To check that file alone, give it as --subject.`
    : `${text}, which an amendment voided.`;
}
