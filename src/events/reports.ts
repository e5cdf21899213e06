/** The events that hold a stage's progress, metrics and hyper-parameters, and how far their sources have been read. */
import { z } from 'zod';
import { count, json, measurement, paramValue, positive, text } from './values.js';

const object = z.strictObject;
const ofStage = { stage: text, launch: positive };

/** A report from the spool has the `offset` at which its line ends. Any other is committed with its source's `….read`. */
const reported = { ...ofStage, offset: positive.optional() };
/** Keeps apart the values of one name that come from different event files' folders, or different parts of the log. */
const writer = text.optional();

export const REPORT_DATA = {
  'stage.progress': object({
    ...reported,
    done: z.number().nonnegative(),
    total: z.number().positive().nullable(),
    unit: text,
  }),
  'stage.metric': object({
    ...reported,
    writer,
    step: count.nullable(),
    values: z.record(text, measurement),
  }),
  'stage.params': object({ ...reported, writer, values: z.record(text, paramValue) }),
  /** The writer has gone back to `step`, so its earlier values from that step on are superseded. */
  'metrics.purged': object({ ...ofStage, writer: text, step: count }),
  /** `file` identifies a TensorBoard event file by its first records, so a moved or copied one is not read again. */
  'event_file.read': object({
    ...ofStage,
    path: text,
    file: text,
    offset: positive,
    /** The four bytes before `offset`. If they change, the file has been rewritten. */
    checksum: count,
    /** The latest wall time on its records, in seconds. */
    time: z.number(),
    writer: text,
    /** Its first scalar. A file that starts as an earlier one did belongs to another writer. */
    first: object({ tag: text, step: count }).nullable(),
    rewritten: z.literal(true).optional(),
  }),
  'event_file.damaged': object({ ...ofStage, path: text, message: text }),
  /** `bars` is the state of the log's parser at `offset`, from which a later daemon continues. */
  'log.read': object({ ...ofStage, offset: count, bars: json }),
} as const;
