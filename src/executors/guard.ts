/** How a guard is started, and how its records are read, wherever it runs. */
import { execFile } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { z } from 'zod';
import { TritiumError } from '../errors.js';
import type { Command } from '../events/frozen-plan.js';
import { isolation, type Isolation } from '../events/sources.js';
import { usageTotals } from '../events/usage.js';
import { count, milliseconds, text, type Instant } from '../events/values.js';
import { EVENT_DATA } from '../events/vocabulary.js';
import { readTextIfPresent } from '../platform/files/durable.js';
import { builtPath } from '../platform/installation.js';
import type { LaunchFiles } from '../platform/run-folder.js';
import type { Heartbeat } from '../projections/run/budget.js';
import type { LaunchOrder, Sandbox } from './executor.js';

export const RECORD_VERSION = 1;
const versioned = z.object({ version: count });

export const exitRecord = z.object({
  ...EVENT_DATA['launch.ended'].pick({ cause: true, phase: true, code: true, signal: true }).shape,
  ended_mono_ms: milliseconds,
});

/** The optional fields of an exit record. */
export const exitNotes = z.object({
  /** The programs that outlived the command, and had to be ended. */
  killed: z.array(text).optional(),
  /** Those of them that were not known to be helpers, and so may have had more to write. */
  unfinished: z.array(text).min(1).optional(),
  /** The wait for them left no time for the stage's `check`. */
  check_skipped: z.boolean().optional(),
  /** The program that outlived the command and then failed. The record's status is its own. */
  crashed: text.optional(),
  /** A background job whose failure may have gone unnoticed, or been meant. */
  crashed_early: text.optional(),
  /** The kernel killed one of its processes for lack of memory. */
  out_of_memory: z.boolean().optional(),
  usage: usageTotals.optional(),
});
export type ExitNotes = z.infer<typeof exitNotes>;

const heartbeatRecord = z.object({ boot: text, mono_ms: milliseconds, bound_ms: milliseconds });
/** How long a launch may outlive its last heartbeat. The guard writes ten in that time. */
const HEARTBEAT_BOUND_MS = 50_000;
/** The guard overwrites the record in place, at this size, so that it needs no new space. */
const HEARTBEAT_BYTES = 160;

/** Reads one of a guard's records. A torn or malformed one counts as none. */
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

/** Writes a heartbeat before the launch's intent, so that no power cut leaves a launch without one. Returns the guard's flags. */
export function writeFirstHeartbeat(files: LaunchFiles, { boot, mono_ms }: Instant): string[] {
  const record = JSON.stringify({ version: RECORD_VERSION, boot, mono_ms, bound_ms: HEARTBEAT_BOUND_MS });
  writeFileSync(files.heartbeat, record.padEnd(HEARTBEAT_BYTES), { flush: true });
  return ['--last-heartbeat-ms', String(mono_ms), '--heartbeat-bound-ms', String(HEARTBEAT_BOUND_MS)];
}

export function launchReusedError({ folder }: LaunchFiles): TritiumError {
  return new TritiumError(
    'altered',
    `${folder} belongs to a launch that the ledger lacks; put the newest ledger back, or use --fresh`,
  );
}

export function commandArguments(command: Command): readonly string[] {
  return typeof command === 'string' ? ['/bin/sh', '-c', command] : command;
}

export function each(flag: string, values: readonly string[]): string[] {
  return values.flatMap((value) => [flag, value]);
}

/** Returns the flag with its value, or nothing if there is no limit. */
export function limitFlag(flag: string, limit: number): string[] {
  return Number.isFinite(limit) ? [flag, String(limit)] : [];
}

/** Asks the guard for the strongest isolation that works on this machine. */
export async function probeIsolation(): Promise<Isolation> {
  const { stdout } = await promisify(execFile)(builtPath('tritium-guard'), ['--probe']);
  return isolation.parse(JSON.parse(stdout));
}

const sandboxFile = ({ folder }: LaunchFiles): string => join(folder, 'sandbox');

/** Writes the sandbox where `guardCommand` says that it is. A command line could not hold thousands of paths. */
export function writeSandbox(files: LaunchFiles, { hidden, exposed, mounts }: Sandbox): void {
  const words = [
    ...each('hide', hidden),
    ...each('expose', exposed),
    ...mounts.flatMap(({ source, target }) => ['mount', source, target]),
    'end',
  ];
  writeFileSync(sandboxFile(files), `${words.join('\0')}\0`);
}

function stallFlags({ log, spool }: LaunchFiles, { stall }: LaunchOrder): string[] {
  if (!stall) return [];
  return [
    '--stall-ms',
    String(stall.ms),
    ...each('--watch-stream', [log, spool]),
    ...each('--watch-path', stall.paths),
  ];
}

/** Returns the guard's command line, without the flags that say when the launch must end. */
export function guardCommand(files: LaunchFiles, order: LaunchOrder, graceMs: number): string[] {
  return [
    ...[builtPath('tritium-guard'), '--folder', files.folder, '--grace-ms', String(graceMs)],
    ...each('--while-locked', order.whileLocked === null ? [] : [order.whileLocked]),
    ...each('--output', order.outputs),
    ...(order.sandbox ? ['--isolation', order.sandbox.method, '--sandbox', sandboxFile(files)] : []),
    ...limitFlag('--memory-bytes', order.memoryBytes ?? Infinity),
    ...stallFlags(files, order),
    ...each('--run', commandArguments(order.run)),
    ...each('--check', order.check === null ? [] : commandArguments(order.check)),
  ];
}
