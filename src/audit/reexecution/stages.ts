import { constants, copyFileSync, cpSync, lstatSync, mkdirSync, statSync } from 'node:fs';
import { dirname, isAbsolute, join, resolve } from 'node:path';
import { TritiumError } from '../../errors.js';
import type { FrozenStage, Submission } from '../../events/frozen-plan.js';
import type { Evidence } from '../../events/values.js';
import { differenceOf, Surveyor, type Role } from '../../evidence/comparison.js';
import { suggest } from '../../formats/suggest.js';
import { chosenValues } from '../../plan/freeze-select.js';
import { fill, fillCommand, type Lookup } from '../../plan/templates.js';
import { onDisk } from '../../platform/files/names.js';
import {
  contains,
  entryExists,
  joinUntidied,
  pathIdentity,
  statIfPresent,
} from '../../platform/files/paths.js';
import { thisMachine } from '../../platform/machine.js';
import { ancestorsOf } from '../../projections/run/ancestry.js';
import { sealedOutputs } from '../../projections/run/evidence.js';
import { filesOf } from '../../projections/run/listings.js';
import { stageState } from '../../projections/run/rules.js';
import { demandIntact, planFor, type Comparison, type Original, type Reexecution } from './reexecution.js';

/** Substitutes the choices of the `select` stages, which are not run again. */
function withChoices({ run, plan }: Original, stage: FrozenStage): FrozenStage {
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
  { run, store }: Original,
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
  cpSync(joinUntidied(run.folder, path), copy, {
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
    copyFileSync(onDisk(joinUntidied(run.folder, file.path)), onDisk(target), constants.COPYFILE_FICLONE);
  }
}

async function prepare(original: Original, stage: FrozenStage, scratch: string): Promise<Submission> {
  const { run, plan } = original;
  const written = JSON.stringify([stage.run, stage.check, stage.env]);
  if ([run.folder, run.recorded.folder].some((folder) => written.includes(folder))) {
    throw new TritiumError(
      'unestablished',
      `stage ${stage.name} names the run's folder by its absolute path, so running it again could overwrite the evidence`,
    );
  }
  const ancestors = ancestorsOf(plan, stage).map(({ name }) => name);
  const named = {
    input: stage.inputs.flatMap((path) => run.inputs.get(path) ?? []),
    output: sealedOutputs(run, ancestors),
  };
  await demandIntact(original, named);
  // The copy is as deep as the run's folder, so that an input such as ../data is inside the scratch folder too.
  const folder = join(scratch, run.folder);
  mkdirSync(folder, { recursive: true });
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
  const alone = {
    ...withChoices(original, stage),
    needs: [],
    inputs: [],
    reserve_ms: 0,
    retries: 0,
    every_attempt: false,
    lane: null,
  };
  return planFor(folder, alone, {
    ...(plan.shell && { shell: plan.shell }),
    // An auditor need not have every secret, since this stage may use none.
    ...(plan.secrets && { secrets: plan.secrets.filter((name) => process.env[name]) }),
    services: plan.services.filter(({ name }) => stage.uses.includes(name)),
    // Only a recipe may write outside its folder, as an export does.
    recipe: outside.length > 0 ? plan.recipe : null,
  });
}

/** Libraries and drivers are not recorded, so only the same machine counts as the same conditions. */
function otherConditions({ run }: Original, stage: FrozenStage): string | null {
  const then = run.attempts[(stageState(run, stage.name).lastAttempt ?? 0) - 1];
  const now = thisMachine();
  if (then?.host === now.host && then.processor === now.processor) return null;
  return `it ran on ${String(then?.host)} (${String(then?.processor)}), and this is ${now.host} (${now.processor})`;
}

async function compare(original: Original, stage: FrozenStage, folder: string): Promise<Comparison> {
  const { run, store } = original;
  const outputs = sealedOutputs(run, [stage.name]);
  const scanner = new Surveyor(folder, [], undefined, { run, blobs: store.blobs });
  const differences = [];
  for (const output of outputs) {
    const difference = differenceOf(output, await scanner.output(output.path), store.blobs);
    if (!difference) continue;
    const { path, found, expected } = difference;
    differences.push(
      `${path} came out as ${found ?? 'nothing'}, but the ledger has ${expected ?? 'nothing'}`,
    );
  }
  return { compared: outputs.length, differences, other_conditions: otherConditions(original, stage) };
}

/**
 * Lists the stages marked `deterministic` to run again, on copies of their inputs and of what earlier stages sealed.
 * `wanted` picks them by name (`train` includes `train[64]`). Without it, all are listed.
 */
export function stageReexecutions(original: Original, wanted: string | undefined): Reexecution[] {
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
    compare: (_again, _id, folder) => compare(original, stage, folder),
  }));
}
