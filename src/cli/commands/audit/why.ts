import { statSync } from 'node:fs';
import type { Command } from 'commander';
import { lineageOf, type Lineage, type Occurrence, type Step } from '../../../audit/lineage.js';
import { expectedFailure, TritiumError } from '../../../errors.js';
import { EvidenceScanner } from '../../../evidence/comparison.js';
import { bothDigestsOf } from '../../../evidence/files.js';
import { inputRules } from '../../../evidence/filters/input-filter.js';
import { withAnchored } from '../../../ledger/anchored.js';
import type { BlobSource } from '../../../ledger/blobs.js';
import { pathIdentity } from '../../../platform/files/paths.js';
import type { WalkOptions } from '../../../platform/files/walk.js';
import { DigestCache } from '../../../platform/hashing/digest-cache.js';
import { measure } from '../../../platform/hashing/measure.js';
import { Home } from '../../../platform/home.js';
import { isFolder, workingTree } from '../../../platform/run-folder.js';
import { doubtCause } from '../../../projections/run/doubt.js';
import { planOf } from '../../../projections/run/rules.js';
import type { LedgerState } from '../../../projections/run/state.js';
import { changeText, environmentText } from '../../../views/environment.js';
import { joinLines } from '../../../views/format.js';
import { commandText, indentedKeptWork, whereaboutsText } from '../../../views/phrases.js';
import { table } from '../../../views/screen.js';
import { printResult, type JsonFlag } from '../../shared/io.js';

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
  // The cache lets each file be read only once.
  const cache = new DigestCache(':memory:');
  const digests = new Set<string>();
  try {
    for (const options of variants) {
      const measured = await measure(path, { ...options, cache }).catch((error: unknown) => {
        // If following links fails, as on a loop, no stored digest can have followed them.
        if (!options.followLinks || expectedFailure(error) === undefined) throw error;
      });
      if (measured) digests.add(measured.digest);
    }
    return [...digests];
  } finally {
    cache.close();
  }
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

const ROLES: Readonly<Record<Occurrence['as'], string>> = {
  output: 'the sealed output',
  'doubtful output': 'the unsealed output',
  checkpoint: 'the checkpoint file',
  input: 'the frozen input',
  report: 'the report',
};

function stageLines(step: Step, all: ReadonlyMap<number, Step>): string[] {
  const nameOf = (seq: number): string => all.get(seq)?.stage ?? `event ${seq}`;
  const { command, needs, outputs, kept, doubt, environment } = step;
  const original = all.get(step.reused ?? 0);
  const action = step.chose === null ? ['ran', commandText(command)] : ['chose', step.chose];
  return [
    `stage ${step.stage} of run ${step.run_name} (${step.run}), event ${step.seq}, ${new Date(step.at).toISOString()}`,
    ...table(
      [
        original
          ? ['reused', `stage ${original.stage} of run ${original.run_name}, event ${original.seq}`]
          : action,
        ...(needs.length > 0 ? [['after', needs.map(nameOf).join(', ')]] : []),
        ...(environment ? [['in', environmentText(environment)]] : []),
        ...outputs.map(({ path, digest }) => [original ? 'copied' : 'made', `${path}  ${digest}`]),
      ],
      '  ',
    ),
    ...(environment?.changes ?? []).map((change) => `  ${changeText(change)}`),
    ...kept.flatMap(indentedKeptWork),
    ...(doubt
      ? [
          `  ${doubt.accepted ? 'accepted by an amendment' : 'in doubt'}: ${doubtCause(doubt.paths, doubt.reason, 'it')}, so ${doubt.paths.length > 0 ? 'it may not come from the frozen inputs' : 'its outputs may be incomplete'}`,
        ]
      : []),
  ];
}

function lineageView(path: string, { sightings, steps }: Lineage): string {
  const all = new Map(steps.map((step) => [step.seq, step]));
  const inputs = steps.flatMap((step) =>
    step.inputs.map(({ path: input, digest, made_by }) => {
      const maker = all.get(made_by ?? 0);
      return `  ${step.run_name}: ${input}  ${digest}${maker ? `  (made by stage ${maker.stage} of run ${maker.run_name})` : ''}`;
    }),
  );
  return joinLines([
    ...sightings.flatMap(({ displaced, ...seen }) => [
      `${path} is ${ROLES[seen.as]} ${seen.path} of run ${seen.run_name} (${seen.run}), event ${seen.seq}.`,
      !!displaced &&
        `  A later run took that run's place. Its ${displaced.path} ${whereaboutsText(displaced)}.`,
    ]),
    ...steps.flatMap((step) => ['', ...stageLines(step, all)]),
    ...(inputs.length > 0 ? ['', 'from the frozen inputs', ...new Set(inputs)] : []),
  ]);
}

async function why(path: string, flags: JsonFlag): Promise<void> {
  const home = new Home();
  const digests = await possibleDigests(path);
  const lineage = await withAnchored(home, async ({ store, replayed }) => {
    const filtered = isFolder(path) ? await filteredDigests(path, replayed.state, store.blobs) : [];
    digests.push(...new Set(filtered.filter((digest) => !digests.includes(digest))));
    return lineageOf(store, digests, replayed.head.seq);
  });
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
