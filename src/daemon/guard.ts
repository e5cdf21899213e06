/** How a guard is started, and how its records are read, wherever it runs. */
import { z } from 'zod';
import { TritiumError } from '../events/errors.js';
import type { Command } from '../events/frozen-plan.js';
import { count, milliseconds } from '../events/values.js';
import { EVENT_DATA } from '../events/vocabulary.js';
import { readTextIfPresent } from '../platform/durable-files.js';
import type { LaunchFiles } from '../platform/run-folder.js';
import type { LaunchOrder } from './executor.js';

export const RECORD_VERSION = 1;
const versioned = z.object({ version: count });

export const exitRecord = z.object({
  ...EVENT_DATA['launch.ended'].pick({ cause: true, phase: true, code: true, signal: true }).shape,
  ended_mono_ms: milliseconds,
});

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
