/** How a guard is started, and how its records are read, wherever it runs. */
import { writeFileSync } from 'node:fs';
import { z } from 'zod';
import { TritiumError } from '../errors.js';
import type { Command } from '../events/frozen-plan.js';
import { count, milliseconds, text, type Instant } from '../events/values.js';
import { EVENT_DATA } from '../events/vocabulary.js';
import { readTextIfPresent } from '../platform/files/durable.js';
import type { LaunchFiles } from '../platform/run-folder.js';
import type { Heartbeat } from '../projections/run/budget.js';
import type { LaunchOrder } from './executor.js';

export const RECORD_VERSION = 1;
const versioned = z.object({ version: count });

export const exitRecord = z.object({
  ...EVENT_DATA['launch.ended'].pick({ cause: true, phase: true, code: true, signal: true }).shape,
  ended_mono_ms: milliseconds,
});

/** What else an exit record may say. An older guard's says none of it. */
export const exitNotes = z.object({
  /** The programs that outlived the command, and had to be ended. */
  killed: z.array(text).optional(),
  /** Those of them that were not known to be helpers, and so may have had more to write. */
  unfinished: z.array(text).min(1).optional(),
  /** The wait for them left no time for the stage's `check`. */
  check_skipped: z.boolean().optional(),
  /** The program that outlived the command and then failed. The record's status is its own. */
  crashed: text.optional(),
  /** A background job that outlived its shell, and failed while the command still ran. */
  crashed_early: text.optional(),
  out_of_memory: z.boolean().optional(),
  /** A job's guard got no answer from `squeue`. */
  preemption_unknown: z.boolean().optional(),
});

const heartbeatRecord = z.object({ boot: text, mono_ms: milliseconds, bound_ms: milliseconds });
/** How long a launch may outlive its last heartbeat. The guard writes ten in that time. */
const HEARTBEAT_BOUND_MS = 50_000;
/** The guard overwrites the record in place, at this size, so that it needs no new space. */
const HEARTBEAT_BYTES = 160;

/** A record that is torn or malformed counts as none. */
export function readRecord<Shape>(path: string, schema: z.ZodType<Shape>): Shape | undefined {
  let value: unknown;
  try {
    value = JSON.parse(readTextIfPresent(path) ?? 'null');
  } catch (error) {
    if (!(error instanceof SyntaxError)) throw error;
  }
  if ((versioned.safeParse(value).data?.version ?? 0) > RECORD_VERSION) {
    throw new TritiumError('unestablished', `${path} was written by a newer guard; upgrade tritium`);
  }
  return schema.safeParse(value).data;
}

export function readHeartbeat(files: LaunchFiles): Heartbeat | undefined {
  return readRecord(files.heartbeat, heartbeatRecord);
}

/** Written before the launch's intent, so that no power cut finds a launch without one. Gives the guard's flags. */
export function writeFirstHeartbeat(files: LaunchFiles, { boot, mono_ms }: Instant): string[] {
  const record = JSON.stringify({ version: RECORD_VERSION, boot, mono_ms, bound_ms: HEARTBEAT_BOUND_MS });
  writeFileSync(files.heartbeat, record.padEnd(HEARTBEAT_BYTES), { flush: true });
  return ['--last-heartbeat-ms', String(mono_ms), '--heartbeat-bound-ms', String(HEARTBEAT_BOUND_MS)];
}

export function usedBefore({ folder }: LaunchFiles): TritiumError {
  return new TritiumError(
    'altered',
    `${folder} is of a launch that the ledger lacks; put the newest ledger back, or use --fresh`,
  );
}

export function wordsOf(command: Command): readonly string[] {
  return typeof command === 'string' ? ['/bin/sh', '-c', command] : command;
}

function each(flag: string, values: readonly string[]): string[] {
  return values.flatMap((value) => [flag, value]);
}

/** No bound needs no flag. */
export function boundFlag(flag: string, ms: number): string[] {
  return Number.isFinite(ms) ? [flag, String(ms)] : [];
}

/** All but those that say when it must end. */
export function guardArguments(files: LaunchFiles, order: LaunchOrder, graceMs: number): string[] {
  return [
    ...['--folder', files.folder, '--grace-ms', String(graceMs)],
    ...each('--while-locked', order.whileLocked === null ? [] : [order.whileLocked]),
    ...each('--output', order.outputs),
    ...each('--run', wordsOf(order.run)),
    ...each('--check', order.check === null ? [] : wordsOf(order.check)),
  ];
}
