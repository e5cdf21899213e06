/** Decides whose curves a new event file holds. A writer is named by the folder of its first file. */
import { posix } from 'node:path';
import type { EventData } from '../../events/vocabulary.js';

export type FileCursor = EventData<'event_file.read'>;

/** The parts of a folder's name that change each time a script starts: Lightning's version, a date, or a time. */
const PER_START =
  /version_\d+|[A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d|\d{10}(?:\.\d+)?|20\d\d[-_]?\d\d[-_]?\d\d(?:[-_T]?\d{4,6})?|\d\d[-:_]\d\d[-:_]\d\d/g;

/** `SummaryWriter` puts the host after the time, and a job may resume on another host. */
const SHAPES = [
  (folder: string): string => folder.replace(PER_START, '\0'),
  (folder: string): string => folder.replace(PER_START, '\0').replace(/\0_[^/]*/g, '\0'),
];

const folderOf = ({ path }: Pick<FileCursor, 'path'>): string => posix.dirname(path);

/** Returns the writer that a file continues: that of its folder, or the only one that an earlier launch had in its place. */
export function writerOf(file: Pick<FileCursor, 'path' | 'launch'>, known: readonly FileCursor[]): string {
  const folder = folderOf(file);
  const neighbour = known.find((each) => folderOf(each) === folder);
  if (neighbour) return neighbour.writer;
  for (const shapeOf of SHAPES) {
    const shape = shapeOf(folder);
    const alike = known.filter((each) => shapeOf(folderOf(each)) === shape);
    const [first] = alike;
    if (!first) continue;
    const isResumed = alike.every(({ writer, launch }) => writer === first.writer && launch !== file.launch);
    return isResumed ? first.writer : folder;
  }
  return folder;
}

/** Returns a writer of its own for a file that starts over in a folder, as when a study's trials or several ranks share one. */
export function writerAfterFirstScalar(file: FileCursor, known: readonly FileCursor[]): string {
  const neighbours = known.filter(
    (each) => each.file !== file.file && each.launch === file.launch && folderOf(each) === folderOf(file),
  );
  const startsOver = neighbours.some(
    ({ first }) => first && first.tag === file.first?.tag && first.step >= file.first.step,
  );
  const writers = new Set(neighbours.map(({ writer }) => writer));
  return startsOver ? `${file.writer}/#${writers.size + 1}` : file.writer;
}
