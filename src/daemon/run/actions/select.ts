/** Makes the choice of a `select` stage from sealed files, and says what follows from it for later launches. */
import { readFileSync, statSync } from 'node:fs';
import { basename, dirname } from 'node:path';
import { TritiumError } from '../../../errors.js';
import type { FrozenStage } from '../../../events/frozen-plan.js';
import type { Candidate, FrozenSelect, MetricSource, Selection } from '../../../events/selection.js';
import type { Draft } from '../../../events/vocabulary.js';
import { cannotSelect, MAX_METRIC_FILE_BYTES, parseMetric } from '../../../evidence/selection-metrics.js';
import { removeTemporariesIn, writeDurably } from '../../../platform/files/durable.js';
import { joinUnnormalised } from '../../../platform/files/paths.js';
import { withFolderUmask } from '../../../platform/files/umask.js';
import {
  countLooks,
  frozenHoldouts,
  nonEmptyFiles,
  standingSelection,
} from '../../../projections/run/looks.js';
import { stageState } from '../../../projections/run/rules.js';
import { choose } from '../../../projections/run/selection.js';
import { digestOf } from '../../../proofs/chain.js';
import type { RunContext } from '../../context.js';

function readSealed(
  { run, ledger }: RunContext,
  { stage, path }: MetricSource,
): { digest: string; bytes: Buffer } {
  const files = stageState(run, stage).outputs.flatMap((output) =>
    nonEmptyFiles(output, ledger.store.blobs.json),
  );
  const digest = files.find((file) => file.path === path)?.digest;
  if (digest === undefined) throw cannotSelect(`${path} is empty, or is no file that ${stage} sealed`);
  const absolute = joinUnnormalised(run.folder, path);
  if (statSync(absolute).size > MAX_METRIC_FILE_BYTES) throw cannotSelect(`${path} is over 16 MiB`);
  const bytes = readFileSync(absolute);
  if (digestOf(bytes) !== digest)
    throw new TritiumError('altered', `the sealed output ${path} changed as it was read; put it back`);
  return { digest, bytes };
}

function computeSelection(context: RunContext, rule: FrozenSelect): Selection {
  const { run, plan, ledger } = context;
  const isPassedOver = (stage: string): boolean => stageState(run, stage).passedOver;
  const isAbsent = ({ name, score }: Candidate): boolean =>
    run.stages.get(name)?.passedOver === true || isPassedOver(score.stage);
  const lacking = (what: string): TritiumError =>
    new TritiumError(
      'stage',
      `cannot select: ${what} failed or was skipped; \`tritium status ${run.id}\` says why, and repeating the command retries what failed`,
    );
  if (rule.candidates.every(isAbsent)) throw lacking('every candidate');
  if (rule.provided && isPassedOver(rule.provided.baseline.stage))
    throw lacking(`the baseline ${rule.provided.baseline.stage}`);
  const digests = new Map<string, string>();
  const read = (figure: MetricSource | null | undefined): number | null => {
    if (!figure || isPassedOver(figure.stage)) return null;
    const { digest, bytes } = readSealed(context, figure);
    digests.set(figure.path, digest);
    return parseMetric(bytes, figure);
  };
  const measured = rule.candidates.map((each) => ({
    ...each,
    score: isAbsent(each) ? null : read(each.score),
    second: isAbsent(each) ? null : read(each.second),
  }));
  const baseline = read(rule.provided?.baseline);
  if (rule.provided && baseline === null)
    throw cannotSelect(`the baseline in ${rule.provided.baseline.path} is not a finite number`);
  const scores = measured.map(({ score }) => score);
  const choice = choose(rule, { scores, seconds: measured.map(({ second }) => second), baseline });
  const chosen = choice && measured[choice.index];
  if (!choice || typeof chosen?.score !== 'number') throw cannotSelect('no candidate has a finite score');
  return {
    version: 1,
    chosen: chosen.name,
    values: chosen.values,
    score: chosen.score,
    accepted: choice.accepted,
    baseline,
    prior_looks: countLooks(ledger.state, frozenHoldouts(run, plan), ledger.store.blobs.json).looks,
    candidates: measured.map((each, index) => ({ ...each, qualifies: choice.qualifies[index] ?? false })),
    evidence: [...digests].map(([path, digest]) => ({ path, digest })),
  };
}

/** Writes a `select` stage's choice, and returns the event that goes before its evidence. Other stages get none. */
export function makeSelection(context: RunContext, stage: FrozenStage, launch: number): Draft[] {
  const { select, outputs, name } = stage;
  if (!select) return [];
  const selection = computeSelection(context, select);
  for (const file of outputs.map(({ path }) => joinUnnormalised(context.run.folder, path))) {
    removeTemporariesIn(dirname(file), basename(file));
    withFolderUmask(context.run.folder, () => writeDurably(file, `${JSON.stringify(selection, null, 2)}\n`));
  }
  const { chosen, accepted, baseline, prior_looks, candidates } = selection;
  const scores = candidates.map(({ score }) => score);
  const seconds = select.provided && candidates.map(({ second }) => second);
  const data = { stage: name, launch, chosen, accepted, scores, seconds, baseline, prior_looks };
  return [{ type: 'selection.made', data }];
}

/** Returns the events that record a stage's look at the holdouts. They must come before its launch. */
export function holdoutEvents({ run, plan }: RunContext, stage: FrozenStage, launch: number): Draft[] {
  return frozenHoldouts(run, plan)
    .filter(({ path }) => stage.inputs.includes(path))
    .map((holdout) => ({
      type: 'holdout.used',
      data: { ...holdout, stage: stage.name, launch, selection: standingSelection(run, plan) ?? 0 },
    }));
}
