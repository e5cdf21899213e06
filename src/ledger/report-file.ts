/** Writes a recipe's report, which is only ever a rendering of the ledger. */
import { open } from 'node:fs/promises';
import { dirname } from 'node:path';
import { makeFolder, publishFile } from '../platform/files/durable.js';
import { entryExists, joinUnnormalised } from '../platform/files/paths.js';
import { BulkHasher, digestFile } from '../platform/hashing/digest.js';
import type { RunState } from '../projections/run/state.js';
import type { RecipeRules } from '../recipes/recipe.js';
import type { EventStore } from './store.js';

const WRITE_CHARACTERS = 1 << 18;

export interface Report {
  readonly path: string;
  readonly through: number;
  readonly pieces: Iterable<string>;
}

/** Renders the report as of event `at`: by default, the end of the last finished attempt. */
export function reportOf(
  store: EventStore,
  run: RunState,
  rules: RecipeRules | undefined,
  at?: number,
): Report | undefined {
  const through = at ?? run.attempts.findLast(({ ended }) => ended)?.ended?.seq;
  if (!rules?.report || through === undefined) return undefined;
  const history = store.history(run, through);
  const pieces = rules.report.render(history);
  return pieces ? { path: rules.report.path(history.plan), through, pieces } : undefined;
}

async function writePieces(path: string, pieces: Iterable<string>): Promise<string> {
  const hasher = new BulkHasher();
  const file = await open(path, 'w');
  try {
    let pending = '';
    const flush = async (): Promise<void> => {
      hasher.update(pending);
      await file.appendFile(pending);
      pending = '';
    };
    for (const piece of pieces) if ((pending += piece).length >= WRITE_CHARACTERS) await flush();
    await flush();
  } finally {
    await file.close();
  }
  return `blake3:${hasher.hex()}`;
}

/** Writes the report and returns its digest. `setAside` must move away a file at its path that this run did not write. */
export function writeReport(
  run: RunState,
  report: Report,
  setAside: (path: string) => void,
): Promise<string> {
  const target = joinUnnormalised(run.folder, report.path);
  makeFolder(dirname(target));
  return publishFile(target, { replace: true }, async (temporary) => {
    const digest = await writePieces(temporary, report.pieces);
    const present = entryExists(target) ? await digestFile(target) : digest;
    if (present !== digest && present !== run.report?.digest) setAside(report.path);
    return digest;
  });
}
