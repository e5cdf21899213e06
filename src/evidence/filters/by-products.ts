/** Tells which new files in a project were left by its stages or by tritium, and so are no part of `inputs: [.]`. */
import type { BigIntStats } from 'node:fs';
import { isUtf8Path } from '../../platform/files/names.js';
import { readRange } from '../../formats/bytes.js';
import type { RunTimes } from '../../projections/table/indexes.js';
import { isCodeFile } from '../../store/manifest.js';

const SETTINGS = /\.(ya?ml|toml|ini|cfg|gin|jsonnet)$/;
/** Experiment trackers keep copies of the code in these. */
const TRACKER_FOLDER = /(^|\/)(wandb|mlruns|mlartifacts|lightning_logs|\.neptune|\.aim)\//;
const LOG = /\.(log|out|err)$/;
/** A shell's redirection of tritium's own output is written this long before and after an attempt. */
const LOG_MARGIN_MS = 5000;

/** How a report, a bundle, an attestation and a carry file begin. */
const OWN_OPENING =
  /^(<!doctype html>\n<!-- tritium report -->|\{"bundle":[12],|\{"payload":"eyJ|tritium carry v)/;

function wasRunningAt(runs: readonly RunTimes[], time: number, marginMs = 0): boolean {
  return runs.some(({ attempts }) =>
    attempts.some(
      ({ startedAt, ended }) => time >= startedAt - marginMs && time <= (ended?.at ?? Infinity) + marginMs,
    ),
  );
}

export function isWrittenByTritium(path: string, stats: BigIntStats): boolean {
  return stats.isFile() && isUtf8Path(path) && OWN_OPENING.test(readRange(path, 0, 64).toString());
}

/** Whether a file takes the output of a shell that started one of these runs, or is starting one. */
export function isRedirectedOutput(entry: string, stats: BigIntStats, runs: readonly RunTimes[]): boolean {
  if (entry === 'nohup.out') return true;
  if (!LOG.test(entry)) return false;
  const writtenAt = Number(stats.mtimeMs);
  const isRecent = runs.length > 0 && Date.now() - writtenAt < LOG_MARGIN_MS;
  return stats.size === 0n || isRecent || wasRunningAt(runs, writtenAt, LOG_MARGIN_MS);
}

/** Whether a stage could have left a file of this name. `isAmongSources` says that its folder has frozen files. */
export function mayBeByProduct(entry: string, isAmongSources: boolean): boolean {
  if (isInTrackerFolder(entry)) return true;
  return !isCodeFile(entry) && !(isAmongSources && SETTINGS.test(entry));
}

export function isInTrackerFolder(entry: string): boolean {
  return TRACKER_FOLDER.test(entry);
}

/** Whether a file was created during an attempt of these runs, and not written between attempts since. */
export function wasMadeDuring(runs: readonly RunTimes[], stats: BigIntStats): boolean {
  // Some file systems keep no time of birth.
  const bornAt = Number(stats.birthtimeMs || stats.ctimeMs);
  return wasRunningAt(runs, bornAt) && wasRunningAt(runs, Math.max(bornAt, Number(stats.mtimeMs)));
}
