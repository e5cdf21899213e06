/** Finds the Pythons that a run's commands would start for a submitter, and compares them with the run's record. */
import { relative } from 'node:path';
import { findPythons, type FoundPythons, type Subject } from '../../environment/probe.js';
import { canonicalJson } from '../../events/canonical.js';
import type { EnvironmentRecord } from '../../events/environment.js';
import type { Command, FrozenService, FrozenStage } from '../../events/frozen-plan.js';
import type { EventData } from '../../events/vocabulary.js';
import { fill } from '../../plan/templates.js';
import { entryExists, joinUnnormalised, namesIn, statIfPresent } from '../../platform/files/paths.js';
import { environmentPython } from '../../platform/python-environments.js';
import { PROJECT_LINK, workingTree } from '../../platform/run-folder.js';
import { agreedEnvironment } from '../../projections/run/environment.js';
import { stageState } from '../../projections/run/rules.js';
import { serviceEnvironment, type Environment } from '../../protocol/environment.js';
import {
  atMostLines,
  commandKey,
  needingAcceptance,
  pythonDifferences,
  summarize,
  type Difference,
  type Machine,
  type Pythons,
  type SavedWork,
} from '../../scheduler/environment.js';
import { ContentStore } from '../../store/content-store.js';
import { storedSources } from '../../store/manifest.js';
import type { RunContext } from '../context.js';
import { keptPaths } from '../sources/created.js';

export type Survey = Pythons & Pick<FoundPythons, 'changedAt'>;

function subjectOf(
  { plan, recipes }: RunContext,
  submitted: Environment,
  part: FrozenStage | FrozenService,
): Subject {
  const own = Object.entries(part.env).map(
    ([name, value]) => [name, fill(value, () => undefined, { last: true })] as const,
  );
  const isService = 'inherit' in part;
  const variables = {
    ...(isService ? serviceEnvironment(submitted, part, plan) : submitted),
    ...Object.fromEntries(own),
  };
  if (isService) return { role: 'service', name: part.name, commands: [part.run], variables };
  const commands = [part.run, part.check].filter((command): command is Command => command !== null);
  const python = recipes.get(plan.recipe)?.python?.(plan);
  const named = python && variables[python.variable];
  const candidates =
    python && (named ? [named] : [environmentPython(python.environment, variables), 'python3']);
  return { role: 'stage', name: part.name, commands, variables, candidates };
}

/** Looks at the whole plan, or at only the given stages and services. */
export function survey(
  context: RunContext,
  submitted: Environment,
  parts: readonly (FrozenStage | FrozenService)[] = [...context.plan.stages, ...context.plan.services],
): Survey {
  const { run, plan, ledger } = context;
  const subjects = parts.map((part) => subjectOf(context, submitted, part));
  const folder = workingTree(run, plan);
  // An own folder gets its link to the project's `.venv` only at the first launch.
  const isFilled = entryExists(joinUnnormalised(run.folder, PROJECT_LINK));
  const start = isFilled ? run.folder : folder;
  const copyOf = (path: string): string | undefined => {
    const file = storedSources(run, ledger.store.blobs.json)?.files.get(relative(start, path));
    return file && new ContentStore(ledger.home.store).pathOf(file.digest);
  };
  return { ...findPythons(subjects, start, copyOf), folder };
}

export function storedRecord(
  { ledger }: RunContext,
  { environment }: { environment: string },
): EnvironmentRecord {
  return ledger.store.blobs.json(environment) as EnvironmentRecord;
}

/** Whether a launch of the stage would go on from something that an earlier one saved. */
export function hasSavedWork(context: RunContext, stage: FrozenStage): boolean {
  const { run } = context;
  const { checkpoints, recordsAfter, launches } = stageState(run, stage.name);
  const holdsFiles = (path: string): boolean => {
    const stats = statIfPresent(path);
    return stats !== undefined && (!stats.isDirectory() || namesIn(path).length > 0);
  };
  const kept =
    launches > 0 ? keptPaths(context, stage).map((path) => joinUnnormalised(run.folder, path)) : [];
  return checkpoints.length > 0 || recordsAfter !== null || kept.some(holdsFiles);
}

export function savedWork(context: RunContext, { commands }: Pythons): SavedWork {
  const withPython = new Set(commands.map(commandKey));
  const stages = context.plan.stages.filter(
    ({ name, uses }) =>
      withPython.has(commandKey({ role: 'stage', name })) ||
      uses.some((service) => withPython.has(commandKey({ role: 'service', name: service }))),
  );
  const stateOf = ({ name }: FrozenStage): string => stageState(context.run, name).state;
  return {
    hasSealed: stages.some((stage) => stateOf(stage) === 'sealed' && !stage.every_attempt),
    hasUnfinished: stages.some((stage) =>
      stateOf(stage) === 'failed'
        ? hasSavedWork(context, stage)
        : ['running', 'interrupted'].includes(stateOf(stage)),
    ),
  };
}

/** The differences that the user must accept, in the commands that have yet to run. `before` defaults to the record. */
export function unaccepted(context: RunContext, now: Pythons, before?: Pythons): Difference[] {
  const { run, plan, recipes } = context;
  const agreed = agreedEnvironment(run);
  const from = before ?? (agreed && storedRecord(context, agreed));
  if (!from || recipes.get(plan.recipe)?.checksRuntime) return [];
  const left = plan.stages.filter(
    (stage) => stage.every_attempt || stageState(run, stage.name).state !== 'sealed',
  );
  const keys = new Set(
    left.flatMap(({ name, uses }) => [
      commandKey({ role: 'stage', name }),
      ...uses.map((service) => commandKey({ role: 'service', name: service })),
    ]),
  );
  const commands = now.commands.filter((command) => keys.has(commandKey(command)));
  const differences = pythonDifferences(from, { ...now, commands });
  return differences.length === 0 ? [] : needingAcceptance(differences, savedWork(context, from));
}

export function differenceLines(differences: readonly Difference[]): string[] {
  return atMostLines(differences.map(({ text }) => text));
}

export function appendRecord(
  { run, ledger }: RunContext,
  machine: Machine,
  { folder, pythons, commands }: Pythons,
  fields: Omit<EventData<'environment.recorded'>, 'environment' | 'summary'>,
): void {
  const record = { ...machine, folder, pythons, commands };
  const environment = ledger.store.blobs.put(canonicalJson(record));
  ledger.append(run, [
    { type: 'environment.recorded', data: { environment, summary: summarize(record), ...fields } },
  ]);
}
