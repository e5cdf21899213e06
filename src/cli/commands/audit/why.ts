import { statSync } from 'node:fs';
import type { Command } from 'commander';
import { Ancestry, ledgerHistory, type History } from '../../../audit/ancestry/ancestry.js';
import { bundleHistory } from '../../../audit/bundle/history.js';
import { verifyBundle } from '../../../audit/bundle/verify.js';
import { lineageIn, lineageOf, type Lineage } from '../../../audit/lineage.js';
import { checkSubject } from '../../../audit/subject/check.js';
import type { TrustOptions } from '../../../audit/trust.js';
import { expectedFailure, TritiumError } from '../../../errors.js';
import { EvidenceScanner } from '../../../evidence/comparison.js';
import { bothDigestsOf } from '../../../evidence/files.js';
import { inputRules } from '../../../evidence/filters/input-filter.js';
import { withAnchored } from '../../../ledger/anchored.js';
import type { BlobSource } from '../../../ledger/blobs.js';
import { pathIdentity } from '../../../platform/files/paths.js';
import type { WalkOptions } from '../../../platform/files/walk.js';
import { DigestCache } from '../../../platform/hashing/digest-cache.js';
import { measure, type MeasureOptions } from '../../../platform/hashing/measure.js';
import { Home } from '../../../platform/home.js';
import { isFolder, workingTree } from '../../../platform/run-folder.js';
import { planOf } from '../../../projections/run/rules.js';
import type { LedgerState } from '../../../projections/run/state.js';
import { lineageView } from '../../../views/audit/lineage.js';
import { printResult, withTrustFlags, type JsonFlag } from '../../shared/io.js';
import { printVerdict } from '../verify.js';

interface Flags extends JsonFlag, TrustOptions {
  readonly bundle?: string;
}

/** Returns every digest under which the ledger may have stored this file or folder. */
async function possibleDigests(given: string): Promise<string[]> {
  const path = pathIdentity(given);
  const stats = statSync(path, { throwIfNoEntry: false });
  if (stats?.isFile())
    return Object.entries(await bothDigestsOf(path)).map(([name, hex]) => `${name}:${String(hex)}`);
  if (!stats?.isDirectory())
    throw new TritiumError('input', `there is no file or folder ${given}; check the path`);
  // The stored digest may be an input's or an output's, may follow the walk rules of an older ledger,
  // and may predate junk files that have appeared since.
  const scanner = new EvidenceScanner(path, []);
  const [input, output] = [scanner.walkOptions('input', '.'), scanner.walkOptions('output', '.')];
  const variants: WalkOptions[] = [
    output,
    { ...output, ignores: input.ignores },
    input,
    { followLinks: false },
    { followLinks: true },
  ];
  // Each file is read only once. A `DigestCache` would need SQLite, which an auditor may not have built.
  const known = new Map<string, string>();
  const cache: MeasureOptions['cache'] = {
    get: (file) => known.get(file),
    remember: (file, _stats, digest) => void known.set(file, digest),
    save: () => undefined,
  };
  const digests = new Set<string>();
  for (const options of variants) {
    const measured = await measure(path, { ...options, cache }).catch((error: unknown) => {
      // If following links fails, as on a loop, no stored digest can have followed them.
      if (!options.followLinks || expectedFailure(error) === undefined) throw error;
    });
    if (measured) digests.add(measured.digest);
  }
  return [...digests];
}

/** Returns the digests of a folder under the filters of the runs that have it as `.`, or select from it by globs. */
async function filteredDigests(given: string, state: LedgerState, blobs: BlobSource): Promise<string[]> {
  const [path, cache] = [pathIdentity(given), new DigestCache(':memory:')];
  const digests: string[] = [];
  try {
    for (const run of state.runs.values()) {
      const plan = planOf(run, blobs.json);
      const folder = workingTree(run, plan);
      const filter = plan.filters?.find((each) => pathIdentity(each.path, folder) === path);
      const scanner = new EvidenceScanner(folder, inputRules(state, run, plan), cache, { run, blobs });
      const measured = filter && (await scanner.input(filter.path));
      if (measured) digests.push(measured.digest);
    }
    return digests;
  } finally {
    cache.close();
  }
}

interface Traced {
  readonly lineage: Lineage;
  /** If nothing matched: the first file by which the folder differs from a sealed output that it resembles. */
  readonly difference?: string;
}

/** Looks again for a folder that no digest matched. A card or a download's records change its digest, and not what it is. */
async function orSealedFolder(lineage: Lineage, history: History, path: string): Promise<Traced> {
  if (lineage.sightings.length > 0 || !isFolder(path)) return { lineage };
  const { verdict, differences } = await checkSubject(history, { path, run: undefined, ownFiles: [] });
  const { origin, outputs } = verdict;
  if (!origin)
    return { lineage, difference: differences.find((each) => each.path !== verdict.path)?.message };
  const { seq, run, run_name } = origin.output;
  const sighting = { as: 'output', seq, run, run_name, path: outputs[0]?.sealed ?? '', step: seq } as const;
  return { lineage: { sightings: [sighting], steps: new Ancestry(history).stepsBehind([seq]) } };
}

function inHome(path: string, digests: string[]): Promise<Traced> {
  const home = new Home();
  return withAnchored(home, async ({ store, replayed }) => {
    if (!replayed.state.identity) {
      throw new TritiumError(
        'unestablished',
        `there is no ledger in ${home.path}; name a bundle with --bundle, or set TRITIUM_HOME to the ledger's home`,
      );
    }
    const filtered = isFolder(path) ? await filteredDigests(path, replayed.state, store.blobs) : [];
    digests.push(...new Set(filtered.filter((digest) => !digests.includes(digest))));
    const { seq } = replayed.head;
    return orSealedFolder(lineageOf(store, digests, seq), ledgerHistory(store, seq), path);
  });
}

/** Returns undefined, and prints why, if the bundle does not verify. */
async function inBundle(
  path: string,
  digests: string[],
  bundle: string,
  flags: Flags,
): Promise<Traced | undefined> {
  let traced: Traced | undefined;
  const found = await verifyBundle(bundle, { ...flags, evidence: false }, async (file) => {
    const history = bundleHistory(file);
    traced = await orSealedFolder(lineageIn(history, digests), history, path);
  });
  if (!traced) printVerdict(flags, found);
  else if (!found.key_pinned)
    process.stderr.write('No --key was given, so anyone may have signed this bundle.\n');
  return traced;
}

async function why(path: string, flags: Flags): Promise<void> {
  const { bundle } = flags;
  if (bundle === undefined && (flags.key ?? flags.anchor ?? flags.policy) !== undefined)
    throw new TritiumError('input', '--key, --anchor and --policy are for a bundle; name one with --bundle');
  const digests = await possibleDigests(path);
  const traced = await (bundle === undefined
    ? inHome(path, digests)
    : inBundle(path, digests, bundle, flags));
  if (!traced) return;
  const { lineage, difference } = traced;
  if (lineage.sightings.length === 0) {
    const history = bundle === undefined ? `the ledger in ${new Home().path}` : `the bundle ${bundle}`;
    throw new TritiumError(
      'unestablished',
      `${history} names nothing with the content of ${path} (${String(digests[0])}); ${difference ?? 'it was made elsewhere, or has changed since'}`,
    );
  }
  printResult(flags, { path, digests, ...lineage }, () => lineageView(path, lineage));
}

export const examples = [
  'audit why runs/tune/model.safetensors',
  'audit why model/ --bundle tune.bundle --key ledger.key',
];

export function define(command: Command): void {
  withTrustFlags(command)
    .argument('<file>', 'a file or folder, under any name')
    .option('--bundle <file>', "look in this bundle instead of the home's ledger")
    .action(why);
}
