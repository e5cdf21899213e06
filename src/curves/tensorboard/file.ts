/** Turns the unread records of one event file into drafts. The last of them is the file's new offset. */
import { createHash } from 'node:crypto';
import type { Draft } from '../../events/vocabulary.js';
import type { Mask } from '../../formats/masking.js';
import { shortened } from '../../protocol/params.js';
import { metricDrafts, paramDrafts } from '../values.js';
import { decodeEvent, type TensorBoardEvent } from './event.js';
import { CHECKSUM_BYTES, RecordReader, type ByteSource } from './records.js';
import { writerAfterFirstScalar, writerOf, type FileCursor } from './writers.js';

const RECORDS_PER_COMMIT = 2000;
const BYTES_PER_COMMIT = 4 << 20;
const ID_LENGTH = 24;

export interface FileContext {
  readonly stage: string;
  readonly launch: number;
  /** Whether the launch has ended, so that the file will not grow. */
  readonly ended: boolean;
  /** The stage's cursors, by file. */
  readonly cursors: ReadonlyMap<string, FileCursor>;
  /** Returns how far another stage has read a file that this one has been handed. */
  readonly inherited: (file: string, path: string) => FileCursor | undefined;
  /** The names that the launch has reported through its spool. */
  readonly ownMetrics: ReadonlySet<string>;
  readonly mask: Mask;
}

export interface Batch {
  readonly drafts: Draft[];
  readonly hasMore: boolean;
}

const hashOf = (...parts: (Buffer | string)[]): string =>
  parts
    .reduce((hash, part) => hash.update(part), createHash('sha256'))
    .digest('hex')
    .slice(0, ID_LENGTH);

/** A transformers Trainer gives its callbacks `loss` and `eval_loss`, and TensorBoard `train/loss` and `eval/loss`. */
const trainerName = (tag: string): string => tag.replace(/^train\//, '').replace(/^(eval|test)\//, '$1_');

function checksumBefore(source: ByteSource, offset: number): number | undefined {
  const bytes = source.read(offset - CHECKSUM_BYTES, CHECKSUM_BYTES);
  return bytes.length === CHECKSUM_BYTES ? bytes.readUInt32LE() : undefined;
}

/** Two files may have equal headers, so the identity also covers the first record after those. */
function identityOf(source: ByteSource, ended: boolean): string | undefined {
  const reader = new RecordReader(source, 0, ended);
  const head: Buffer[] = [];
  for (let record; (record = reader.next(ended ? Infinity : BYTES_PER_COMMIT));) {
    head.push(record.data);
    if (!decodeEvent(record.data)?.isHeader) return hashOf(...head);
  }
  return undefined;
}

export class EventFile {
  /** How far the last batch searched in vain after damage, which spares the next one that search. */
  private searched: { file: string; from: number; to: number } | undefined;

  constructor(private readonly path: string) {}

  read(source: ByteSource, context: FileContext): Batch {
    const cursor = this.cursorIn(source, context);
    if (!cursor) return { drafts: context.ended ? this.noteOnUnread(source, context) : [], hasMore: false };
    const start = cursor.offset;
    if (start > source.size) return { drafts: [], hasMore: false };
    const reader = new RecordReader(source, start, context.ended);
    if (this.searched?.file === cursor.file && this.searched.from === start)
      reader.searchedTo = this.searched.to;
    // One batch must pass all that a rewritten file held before, since the next takes it for new.
    const until = cursor.rewritten ? Infinity : reader.searchedTo + BYTES_PER_COMMIT;
    const events: TensorBoardEvent[] = [];
    const damage: number[] = [];
    const readBefore = cursor.rewritten ? cursor.time : -Infinity;
    let records = 0;
    for (
      let record;
      (records < RECORDS_PER_COMMIT || events.length === 0) && (record = reader.next(until));
      records++
    ) {
      const event = decodeEvent(record.data);
      if (record.start > cursor.offset || !event) damage.push(cursor.offset);
      cursor.offset = record.end;
      if (!event || event.time <= readBefore) continue;
      events.push(event);
      if (Number.isFinite(event.time)) cursor.time = Math.max(cursor.time, event.time);
    }
    const hasMore = records >= RECORDS_PER_COMMIT || reader.searchedTo > until;
    // A tail that looks damaged may only be late, as on NFS, so the next poll searches it again.
    this.searched = hasMore ? { file: cursor.file, from: cursor.offset, to: reader.searchedTo } : undefined;
    const drafts = this.draftsOf(events, cursor, context);
    if (damage.length > 0) {
      const where = damage.length > 1 ? `in ${damage.length} places from byte` : 'at byte';
      drafts.push(
        this.note(
          context,
          `is damaged ${where} ${damage[0] ?? 0}; the records there are left out, and the others are read`,
        ),
      );
    }
    if (context.ended && !hasMore) drafts.push(...this.noteOnTail(source, cursor.offset, context));
    if (records > 0) {
      const checksum = checksumBefore(source, cursor.offset) ?? 0;
      drafts.push({ type: 'event_file.read', data: { ...cursor, checksum } });
    }
    return { drafts, hasMore };
  }

  /** Returns a copy of the cursor from which to read, or nothing while the file has no identity. */
  private cursorIn(source: ByteSource, context: FileContext): FileCursor | undefined {
    const { stage, launch, cursors } = context;
    const identity = identityOf(source, context.ended);
    if (identity === undefined) return undefined;
    const path = context.mask(this.path);
    const fresh = (file: string): FileCursor => {
      const writer = writerOf({ path, launch }, [...cursors.values()]);
      return { stage, launch, path, file, offset: 0, checksum: 0, time: 0, writer, first: null };
    };
    // A file that began as a copy of another, and then went its own way, is known by its path too.
    const branch = hashOf(identity, path);
    const file = cursors.has(branch) ? branch : identity;
    const found = cursors.get(file) ?? context.inherited(file, path);
    if (!found) return fresh(file);
    const { offset, checksum, time, writer, first } = found;
    const cursor = { stage, launch, path: found.path, file, offset, checksum, time, writer, first };
    // A shorter file is an old copy, or was truncated and has yet to grow again.
    const isShorter = source.size < offset;
    if (isShorter ? found.path !== path || !context.ended : checksumBefore(source, offset) === checksum)
      return cursor;
    return found.path === path ? { ...cursor, offset: 0, rewritten: true } : fresh(branch);
  }

  private draftsOf(events: readonly TensorBoardEvent[], cursor: FileCursor, context: FileContext): Draft[] {
    const { stage, launch, ownMetrics, mask } = context;
    const opening = events.find(({ scalars, isRestart }) => isRestart || scalars.length > 0);
    if (opening && !cursor.first) {
      const [tag] = opening.scalars[0] ?? ['purge'];
      cursor.first = { tag: shortened(mask(tag)), step: countOf(opening.step) };
      if (!opening.isRestart) cursor.writer = writerAfterFirstScalar(cursor, [...context.cursors.values()]);
    }
    const origin = { stage, launch, writer: cursor.writer };
    const drafts: Draft[] = [];
    let values: [string, number][] = [];
    for (const [index, { step, scalars, params, isRestart }] of events.entries()) {
      if (isRestart) drafts.push({ type: 'metrics.purged', data: { ...origin, step: countOf(step) } });
      drafts.push(...paramDrafts(origin, params, mask));
      for (const [tag, value] of scalars) {
        if (!ownMetrics.has(tag) && !ownMetrics.has(trainerName(tag))) values.push([tag, value]);
      }
      // Writers put each scalar in a record of its own, and those of one step share an event.
      const next = events[index + 1];
      if (next?.step === step && !next.isRestart) continue;
      drafts.push(...metricDrafts(origin, { step, values }, mask));
      values = [];
    }
    return drafts;
  }

  private note({ stage, launch, mask }: FileContext, message: string): Draft {
    return { type: 'event_file.damaged', data: { stage, launch, path: mask(this.path), message } };
  }

  private noteOnTail(source: ByteSource, offset: number, context: FileContext): Draft[] {
    if (offset >= source.size) return [];
    const problem =
      offset === 0
        ? 'holds no intact record'
        : `is cut short or damaged at byte ${offset}; all before that was read`;
    return [this.note(context, problem)];
  }

  private noteOnUnread(source: ByteSource, context: FileContext): Draft[] {
    const reader = new RecordReader(source, 0, true);
    while (reader.next());
    return this.noteOnTail(source, reader.offset, context);
  }
}

function countOf(step: number): number {
  return Number.isSafeInteger(step) ? Math.max(0, step) : 0;
}
