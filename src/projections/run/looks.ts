/** Records and counts looks at holdouts. A look is keyed by content, and can never be undone. */
import type { FrozenPlan, FrozenStage } from '../../events/frozen-plan.js';
import type { LookCount } from '../../events/selection.js';
import type { Evidence, FileDigest } from '../../events/values.js';
import type { LedgerEvent } from '../../events/vocabulary.js';
import { EMPTY_FILE, filesOf } from './listings.js';
import { assertLegal, stageState, type BlobLookup } from './rules.js';
import type { LedgerState, RunState } from './state.js';

export function stageHoldouts(plan: FrozenPlan, stage: FrozenStage): string[] {
  return (plan.holdouts ?? []).filter((path) => stage.inputs.includes(path));
}

/** The seq of the run's newest selection, provided that the plan has some and that all are sealed. */
export function standingSelection(run: RunState, plan: FrozenPlan): number | undefined {
  const stages = plan.stages.filter(({ select }) => select).map(({ name }) => stageState(run, name));
  if (stages.length === 0 || stages.some(({ state }) => state !== 'sealed')) return undefined;
  return Math.max(...stages.map(({ selection }) => selection?.seq ?? 0));
}

export function recordLook(run: RunState, plan: FrozenPlan, { data }: LedgerEvent<'holdout.used'>): void {
  const { path, digest, kind, launch, selection } = data;
  const frozen = plan.holdouts?.includes(path) ? run.inputs.get(path) : undefined;
  assertLegal(frozen?.digest === digest && frozen.kind === kind, `${path} is not that holdout`);
  assertLegal(launch === run.launchCount + 1, 'a look must come just before its launch');
  assertLegal(selection === standingSelection(run, plan), `${path} was used before the selection was sealed`);
  run.looks.push({ path, digest, kind, launch, selection });
}

export function requireLooksRecorded(
  run: RunState,
  plan: FrozenPlan,
  stage: FrozenStage,
  launch: number,
): void {
  for (const path of stageHoldouts(plan, stage)) {
    assertLegal(standingSelection(run, plan), `${stage.name} used ${path} before the selection was sealed`);
    assertLegal(
      run.looks.some((look) => look.launch === launch && look.path === path),
      `${stage.name} used ${path} with no record of the look`,
    );
  }
}

type Content = Pick<Evidence, 'path' | 'digest' | 'kind'>;

export function nonEmptyFiles(content: Content, blob: BlobLookup): FileDigest[] {
  return filesOf(content, blob).filter(({ digest }) => digest !== EMPTY_FILE);
}

/** Counts the whole ledger's looks at anything that shares a file with one of these holdouts. */
export function countLooks(state: LedgerState, holdouts: readonly Content[], blob: BlobLookup): LookCount {
  const wanted = new Set(
    holdouts.flatMap((holdout) => nonEmptyFiles(holdout, blob)).map(({ digest }) => digest),
  );
  const shares = new Map(holdouts.map(({ digest }) => [digest, true]));
  const matches = (look: Content): boolean => {
    if (!shares.has(look.digest))
      shares.set(
        look.digest,
        nonEmptyFiles(look, blob).some(({ digest }) => wanted.has(digest)),
      );
    return shares.get(look.digest) === true;
  };
  const looks = state.runs
    .find(['flag', 'has looked'])
    .flatMap(({ id, looks: all }) => all.filter(matches).map((look) => ({ ...look, id })));
  const distinct = (key: (look: (typeof looks)[number]) => unknown): number => new Set(looks.map(key)).size;
  return {
    looks: distinct(({ id, launch }) => `${id} ${launch}`),
    runs: distinct(({ id }) => id),
    selections: distinct(({ selection }) => selection),
  };
}

export function frozenHoldouts(run: RunState, plan: FrozenPlan): Evidence[] {
  return (plan.holdouts ?? []).flatMap((path) => run.inputs.get(path) ?? []);
}
