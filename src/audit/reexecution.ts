/** Redoes recorded work as an ordinary plan and compares the results. Only this check catches a signed false result. */
import { constants, copyFileSync, cpSync, lstatSync, mkdirSync, statSync } from 'node:fs';
import { dirname, isAbsolute, join, resolve } from 'node:path';
import type { LedgerReader } from '../client/ledger-reader.js';
import { TritiumError } from '../errors.js';
import type { EnvironmentRecord } from '../events/environment.js';
import type { FrozenPlan, FrozenStage, Submission } from '../events/frozen-plan.js';
import type { Evidence } from '../events/values.js';
import { describeDifference, differenceOf, EvidenceScanner, type Role } from '../evidence/comparison.js';
import { inputRules } from '../evidence/filters/input-filter.js';
import type { FileLocator } from '../evidence/locator.js';
import { suggest } from '../formats/suggest.js';
import { replay } from '../ledger/replay.js';
import type { EventStore } from '../ledger/store.js';
import { NO_BUDGET } from '../plan/budget-schema.js';
import { chosenValues } from '../plan/freeze-select.js';
import { filterOf } from '../plan/inputs.js';
import { fill, fillCommand, type Lookup } from '../plan/templates.js';
import { onDisk } from '../platform/files/names.js';
import { contains, entryExists, pathIdentity, statIfPresent } from '../platform/files/paths.js';
import { thisMachine } from '../platform/hardware.js';
import { PRIVATE_FOLDER, workingTree } from '../platform/run-folder.js';
import { sealedOutputs } from '../projections/run/evidence.js';
import { filesOf } from '../projections/run/listings.js';
import { ancestorsOf, stageState } from '../projections/run/rules.js';
import { atMostLines, softwareDifferences } from '../scheduler/environment.js';
import { storedSources } from '../store/manifest.js';
import { cannotReplay, restoreInput } from './replay-inputs.js';
import { readFile } from './run/readings.js';
import type { LocatedRun } from './run/verify.js';

export interface OriginalRun {
  readonly store: EventStore;
  readonly run: LocatedRun;
  readonly plan: FrozenPlan;
  readonly locator: FileLocator;
}

export interface Comparison {
  /** How many digests and values were compared. */
  readonly compared: number;
  readonly differences: readonly string[];
  /** How the conditions differed from the run's, in which case a different result proves nothing. */
  readonly other_conditions: string | null;
}

export interface Reexecution {
  readonly what: string;
  /** Fills an empty folder, and returns the plan that redoes the work there. */
  prepare(scratch: string): Promise<Submission>;
  /** `again` reads the ledger in which that plan has completed, as the run `id`. */
  compare(again: LedgerReader, id: string, folder: string): Promise<Comparison>;
}

export function replaySubmission(
  folder: string,
  stage: FrozenStage,
  rest: Partial<FrozenPlan> = {},
): Submission {
  const plan: FrozenPlan = {
    version: 1,
    name: 'replay',
    recipe: null,
    params: null,
    budget: NO_BUDGET,
    amendable: false,
    parallel: 1,
    inputs: [],
    ignore: [],
    claims: [],
    locks: [],
    services: [],
    stages: [stage],
    ...rest,
  };
  const source = join(PRIVATE_FOLDER, 'replay');
  return { folder, key: 'replay', source, source_text: JSON.stringify(plan), plan };
}

/** A superseded run's output is compared file by file, since it may have been moved in parts. */
async function requireDisplacedOutput({ store, run, locator }: OriginalRun, output: Evidence): Promise<void> {
  for (const { path, digest } of filesOf(output, store.blobs.json)) {
    if ((await readFile(locator.inFolder(path), digest))?.digest === digest) continue;
    throw new TritiumError(
      'unestablished',
      `a replay needs the output ${path} of run ${run.id}, which was deleted or replaced after a later run took its place`,
    );
  }
}

/** Throws unless these inputs and outputs still match the ledger. */
export async function requireIntact(
  original: OriginalRun,
  named: { readonly input?: readonly Evidence[]; readonly output?: readonly Evidence[] },
): Promise<void> {
  const { store, run, plan, locator } = original;
  const rules = plan.filters ? inputRules(replay(store).state, run, plan) : plan.ignore;
  const scanner = new EvidenceScanner(run.folder, rules, undefined, { run, blobs: store.blobs });
  for (const subject of ['input', 'output'] as const) {
    for (const recorded of named[subject] ?? []) {
      if (subject === 'output' && locator.displacement) {
        await requireDisplacedOutput(original, recorded);
        continue;
      }
      const difference = differenceOf(recorded, await scanner[subject](recorded.path), store.blobs);
      if (difference && subject === 'input' && run.pruned.inputs.has(recorded.path)) {
        throw new TritiumError(
          'unestablished',
          `\`tritium gc\` pruned ${resolve(run.folder, recorded.path)}, which a replay needs; make it again, with the digest ${recorded.digest}`,
        );
      }
      if (difference) throw cannotReplay(`the ${subject} ${describeDifference(difference)}`);
    }
  }
}

/** Substitutes the choices of the `select` stages, which are not run again. */
function withChoices({ run, plan }: OriginalRun, stage: FrozenStage): FrozenStage {
  const chosen = new Map(chosenValues(run, plan));
  const lookup: Lookup = (name) => chosen.get(name);
  const env = Object.entries(stage.env).map(
    ([name, value]) => [name, fill(value, lookup, { last: false })] as const,
  );
  return {
    ...stage,
    run: fillCommand(stage.run, lookup, false),
    check: stage.check === null ? null : fillCommand(stage.check, lookup, false),
    env: Object.fromEntries(env),
  };
}

function copyEvidence(
  { store, plan, locator }: OriginalRun,
  role: Role,
  evidence: Evidence,
  { folder, scratch }: { folder: string; scratch: string },
): void {
  const { path } = evidence;
  const copy = resolve(folder, path);
  if (!contains(scratch, copy))
    throw new TritiumError('unestablished', `${path} cannot be copied into ${scratch}`);
  mkdirSync(dirname(copy), { recursive: true });
  const isCopyable = (source: string): boolean => {
    const stats = statIfPresent(source, role === 'input' ? statSync : lstatSync);
    return stats !== undefined && (stats.isFile() || stats.isDirectory() || stats.isSymbolicLink());
  };
  // Of a filtered folder, only the listed files are copied.
  if (role === 'output' || !filterOf(plan, path))
    cpSync(locator.inFolder(path), copy, {
      recursive: true,
      mode: constants.COPYFILE_FICLONE,
      filter: isCopyable,
      ...(role === 'input' ? { dereference: true } : { verbatimSymlinks: true }),
    });
  // `cpSync` misses the targets of an output's links, and names that are not UTF-8.
  for (const file of filesOf(evidence, store.blobs.json)) {
    const target = pathIdentity(file.path, folder);
    if (entryExists(target) || !contains(pathIdentity(scratch), target)) continue;
    mkdirSync(onDisk(dirname(target)), { recursive: true });
    copyFileSync(onDisk(locator.inFolder(file.path)), onDisk(target), constants.COPYFILE_FICLONE);
  }
}

async function prepare(original: OriginalRun, stage: FrozenStage, scratch: string): Promise<Submission> {
  const { run, plan, store } = original;
  const written = JSON.stringify([stage.run, stage.check, stage.env]);
  if (
    [run, run.recorded]
      .flatMap((each) => [each.folder, workingTree(each, plan)])
      .some((folder) => written.includes(folder))
  ) {
    throw new TritiumError(
      'unestablished',
      `stage ${stage.name} names the run's folder by its absolute path, so running it again could overwrite the evidence`,
    );
  }
  const ancestors = ancestorsOf(plan, stage).map(({ name }) => name);
  const sources = storedSources(run, store.blobs.json);
  const inputs = stage.inputs.flatMap((path) => run.inputs.get(path) ?? []);
  // The stage reads an input with an absolute path where it lies.
  const restorable = sources ? inputs.filter(({ path }) => !isAbsolute(path)) : [];
  const named = {
    input: inputs.filter((input) => !restorable.includes(input)),
    output: sealedOutputs(run, ancestors),
  };
  await requireIntact(original, named);
  // The copy is as deep as the run's folder, so that an input such as ../data is inside the scratch folder too.
  const folder = join(scratch, run.folder);
  mkdirSync(folder, { recursive: true });
  if (sources)
    for (const input of restorable) await restoreInput(original, sources, input, { folder, scratch });
  for (const subject of ['input', 'output'] as const) {
    for (const evidence of named[subject].filter((each) => !isAbsolute(each.path)))
      copyEvidence(original, subject, evidence, { folder, scratch });
  }
  const outside = stage.outputs
    .map(({ path }) => resolve(folder, path))
    .filter((path) => !contains(folder, path));
  const escaping = outside.find((path) => !contains(scratch, path));
  if (escaping !== undefined)
    throw new TritiumError('unestablished', `${escaping} would be written outside ${scratch}`);
  const alone: FrozenStage = {
    ...withChoices(original, stage),
    needs: [],
    inputs: [],
    reserve_ms: 0,
    retries: 0,
    every_attempt: false,
    lane: null,
  };
  delete alone.optional;
  return replaySubmission(folder, alone, {
    ...(plan.shell && { shell: plan.shell }),
    // An editable install still points at the working tree, which may have moved on.
    ...(sources &&
      plan.recipe === null && { origins: [...new Set([workingTree(run, plan), ...(plan.origins ?? [])])] }),
    // An auditor need not have every secret, since this stage may use none.
    ...(plan.secrets && { secrets: plan.secrets.filter((name) => process.env[name]) }),
    services: plan.services.filter(({ name }) => stage.uses.includes(name)),
    // Only a recipe may write outside its folder, as an export does.
    recipe: outside.length > 0 ? plan.recipe : null,
  });
}

/** The same conditions are the same machine and, if the run recorded them, the same Python, packages and driver. */
function otherConditions(
  { run, store }: OriginalRun,
  stage: FrozenStage,
  here?: EnvironmentRecord,
): string | null {
  const { lastAttempt } = stageState(run, stage.name);
  const then = run.attempts[(lastAttempt ?? 0) - 1];
  const now = thisMachine();
  if (then?.host !== now.host || then.processor !== now.processor)
    return `it ran on ${String(then?.host)} (${String(then?.processor)}), and this is ${now.host} (${now.processor})`;
  const recorded = run.environments.findLast(({ attempt }) => attempt === lastAttempt);
  if (!recorded || !here) return null;
  const differences = softwareDifferences(store.blobs.json(recorded.environment) as EnvironmentRecord, here);
  return differences.length > 0
    ? `its environment has changed: ${atMostLines(differences).join(', ')}`
    : null;
}

function replayEnvironment(again: LedgerReader, id: string): EnvironmentRecord | undefined {
  const digest = again.statusOf(id).environment?.digest;
  return digest === undefined ? undefined : (JSON.parse(again.blob(digest)) as EnvironmentRecord);
}

async function compare(
  original: OriginalRun,
  stage: FrozenStage,
  folder: string,
  here?: EnvironmentRecord,
): Promise<Comparison> {
  const { run, store } = original;
  const outputs = sealedOutputs(run, [stage.name]);
  const scanner = new EvidenceScanner(folder, [], undefined, { run, blobs: store.blobs });
  const differences = [];
  for (const output of outputs) {
    const difference = differenceOf(output, await scanner.output(output.path), store.blobs);
    if (!difference) continue;
    const { path, found, expected } = difference;
    differences.push(
      `${path} came out as ${found ?? 'nothing'}, but the ledger has ${expected ?? 'nothing'}`,
    );
  }
  return { compared: outputs.length, differences, other_conditions: otherConditions(original, stage, here) };
}

/**
 * Lists the stages marked `deterministic` to run again, on copies of their inputs and of what earlier stages sealed.
 * `wanted` picks them by name (`train` includes `train[64]`). Without it, all are listed.
 */
export function stageReexecutions(original: OriginalRun, wanted: string | undefined): Reexecution[] {
  const { run, plan } = original;
  const named = plan.stages.filter(
    ({ name }) => wanted === undefined || name === wanted || name.startsWith(`${wanted}[`),
  );
  if (wanted !== undefined && named.length === 0) {
    const names = plan.stages.map(({ name }) => name);
    throw new TritiumError('input', `run ${run.id} has no stage ${wanted}; ${suggest(wanted, names)}`);
  }
  const sealed = named.filter(
    ({ name, deterministic }) => deterministic && sealedOutputs(run, [name]).length > 0,
  );
  const stages = sealed.filter(({ name }) => stageState(run, name).parts.length === 0);
  if (stages.length === 0) {
    const message = sealed[0]
      ? `an amendment kept work of stage ${sealed[0].name} that other code or inputs made, so running it again would show nothing`
      : `${wanted === undefined ? `no stage of run ${run.id} is` : `${wanted} is not`} marked \`deterministic: true\` and sealed with outputs, so there is nothing to compare`;
    throw new TritiumError('unestablished', message);
  }
  return stages.map((stage) => ({
    what: `stage ${stage.name}`,
    prepare: (scratch) => prepare(original, stage, scratch),
    compare: (again, id, folder) => compare(original, stage, folder, replayEnvironment(again, id)),
  }));
}
