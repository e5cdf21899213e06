import { statSync } from 'node:fs';
import type { Command } from 'commander';
import { lineageOf } from '../../../audit/lineage.js';
import { expectedFailure, TritiumError } from '../../../errors.js';
import { Surveyor } from '../../../evidence/comparison.js';
import { bothDigestsOf } from '../../../evidence/files.js';
import { withAnchored } from '../../../ledger/anchored.js';
import { pathIdentity } from '../../../platform/files/paths.js';
import type { WalkOptions } from '../../../platform/files/walk.js';
import { DigestCache } from '../../../platform/hashing/digest-cache.js';
import { measure, type Measured } from '../../../platform/hashing/measure.js';
import { Home } from '../../../platform/home.js';
import { lineageView } from '../../../views/lineage.js';
import { printResult, type JsonFlag } from '../../shared/output.js';

/**
 * Hashes a folder under each set of options, reading each file once. Options that fail, as on a loop of links,
 * are skipped, since no stored digest can have used them.
 */
async function measureEach(
  path: string,
  variants: readonly WalkOptions[],
): Promise<(Measured | undefined)[]> {
  const cache = new DigestCache(':memory:');
  const measured = [];
  try {
    for (const options of variants) {
      try {
        measured.push(await measure(path, { ...options, cache }));
      } catch (error) {
        if (!options.followLinks || expectedFailure(error) === undefined) throw error;
      }
    }
  } finally {
    cache.close();
  }
  return measured;
}

async function possibleDigests(given: string): Promise<string[]> {
  const path = pathIdentity(given);
  const stats = statSync(path, { throwIfNoEntry: false });
  if (stats?.isFile())
    return Object.entries(await bothDigestsOf(path)).map(([name, hex]) => `${name}:${String(hex)}`);
  if (!stats?.isDirectory())
    throw new TritiumError('input', `there is no file or folder ${given}; check the path`);
  // The stored digest may be an input's or an output's, under current or older walk rules, and junk files may have appeared since.
  const surveyor = new Surveyor(path, []);
  const [input, output] = [surveyor.walkOptions('input', '.'), surveyor.walkOptions('output', '.')];
  const variants = [
    output,
    { ...output, ignores: input.ignores },
    input,
    { followLinks: false },
    { followLinks: true },
  ];
  const measured = await measureEach(path, variants);
  return [...new Set(measured.flatMap((each) => each?.digest ?? []))];
}

async function why(path: string, flags: JsonFlag): Promise<void> {
  const home = new Home();
  const digests = await possibleDigests(path);
  const lineage = await withAnchored(home, ({ store, replayed }) =>
    lineageOf(store, digests, replayed.head.seq),
  );
  if (lineage.sightings.length === 0) {
    throw new TritiumError(
      'unestablished',
      `the ledger in ${home.path} names nothing with the content of ${path} (${String(digests[0])}); it was made elsewhere, or has changed since`,
    );
  }
  printResult(flags, { path, digests, ...lineage }, () => lineageView(path, lineage));
}

export const examples = ['audit why runs/tune/model.safetensors'];

export function define(command: Command): void {
  command.argument('<file>', 'a file or folder, under any name').action(why);
}
