/** Whether a campaign's events agree with one another and with its plan, at any point of its life. */
import type { CampaignParams } from '../../events/campaign/params.js';
import type { CampaignRecord, Evaluation } from '../../events/campaign/records.js';
import type { RunHistory } from '../recipes.js';
import {
  campaignFacts,
  committedSegments,
  committedSteps,
  completedStep,
  SCORING_STAGES,
  stageFacts,
  tallyOf,
  type CampaignFacts,
} from './facts.js';
import { isGrown, naiveModelIdentity, scoreOf, studentOf, windowOfStep } from './figures.js';
import { memoryGeometry } from './geometry.js';
import { matrixLengths, sum } from './tensors.js';

interface Campaign {
  readonly history: RunHistory;
  readonly params: CampaignParams;
  readonly facts: CampaignFacts;
  readonly prepared: CampaignRecord<'prepared'>;
}

type Problems = Generator<string, void>;
type Figures = Readonly<Record<string, number | string | undefined>>;

/** Floats must agree to the bit. */
function* differences(section: string, found: Figures, expected: Figures): Problems {
  for (const [key, value] of Object.entries(expected)) {
    if (Object.is(found[key], value)) continue;
    yield `${section}.${key} is ${found[key] ?? 'missing'}, but should be ${value ?? 'absent'}`;
  }
}

function* checkPreparation({ params, facts, prepared }: Campaign): Problems {
  yield* differences('input_hashes', prepared.digests, {
    model_config_file: facts.inputDigests.get(`${params.model_dir}/config.json`),
    corpus_file: facts.inputDigests.get(params.corpus),
    evaluation_corpus_file: facts.inputDigests.get(params.evaluation_corpus),
  });
  yield* differences(
    'growth',
    { intermediate_size: prepared.student_intermediate },
    { intermediate_size: params.growth?.intermediate_size ?? prepared.source.intermediate },
  );
  yield* differences('memory', prepared.memory, memoryGeometry(studentOf(prepared), params));
}

function* checkSegments({ params, facts }: Campaign): Problems {
  let reached = 0;
  for (const [index, segment] of committedSegments(facts).entries()) {
    if (segment.resumed_from_step !== reached) {
      yield `segments[${index}] resumes from step ${segment.resumed_from_step}, but the one before ends at ${reached}`;
    }
    reached = segment.completed_step;
  }
  const completed = completedStep(facts);
  if (reached !== completed)
    yield `segments end at step ${reached}, but the checkpoint is of step ${completed}`;
  if (completed > params.steps || (stageFacts(facts, 'train').sealed && completed < params.steps)) {
    yield `training ended at completed_step ${completed}, but configured_steps is ${params.steps}`;
  }
}

/** Stops at the first bad step, since all after it would be reported too. */
function* checkTimings({ history, facts, prepared }: Campaign): Problems {
  let covered = 0;
  for (const { step, values } of committedSteps(facts, history.events())) {
    const window = windowOfStep(step, prepared.windows);
    let problem: string | undefined;
    if (step !== covered + 1) problem = `is of step ${step}, not ${covered + 1}`;
    else if (values.window !== window) problem = `has window_index ${values.window}, not ${window}`;
    else if (!Number.isFinite(values.elapsed_us) || values.elapsed_us < 0)
      problem = 'has no valid elapsed time';
    else if (!Number.isFinite(values.loss)) problem = 'has no finite loss';
    if (problem !== undefined) {
      yield `step_timings[${covered}] ${problem}`;
      return;
    }
    covered = step;
  }
  const completed = completedStep(facts);
  if (covered !== completed) yield `step_timings cover ${covered} steps, but completed_step is ${completed}`;
}

function* checkArtifact({ params, facts, prepared }: Campaign): Problems {
  const { artifact, outputs, sealed } = stageFacts(facts, 'export');
  if (!artifact) {
    if (sealed) yield 'export is sealed, but recorded no artifact';
    return;
  }
  if (completedStep(facts) !== params.steps) {
    yield `an artifact is recorded at step ${completedStep(facts)}, before the final step ${params.steps}`;
  }
  yield* differences('artifact.provenance', artifact.provenance, {
    fingerprint: prepared.fingerprint,
    source_model: prepared.digests.source_model,
    initial_student_model: prepared.digests.initial_student_model,
    growth_receipt: prepared.digests.growth_receipt,
    completed_step: params.steps,
    salt_planes: params.salt_planes,
  });
  const file = outputs.get(params.artifact);
  const { digest, physical_bytes, reconstruction_element_count } = artifact;
  yield* differences(
    'artifact',
    { digest, physical_bytes, reconstruction_element_count },
    {
      reconstruction_element_count: sum(matrixLengths(studentOf(prepared))),
      ...(sealed && { digest: file?.digest, physical_bytes: file?.bytes }),
    },
  );
}

function* checkScores({ params, facts, prepared }: Campaign): Problems {
  const student = prepared.digests.initial_student_model;
  const models: Record<Evaluation, string | undefined> = {
    'source-fp': prepared.digests.source_model,
    'grown-fp': isGrown(prepared) ? student : undefined,
    'naive-salt-ptq': naiveModelIdentity(student, params.salt_planes),
    'training-salt-artifact': stageFacts(facts, 'export').artifact?.package_id,
  };
  const windows = prepared.evaluation_windows;
  for (const [evaluation, model] of Object.entries(models) as [Evaluation, string | undefined][]) {
    const section = `evaluation[${evaluation}]`;
    const stage = SCORING_STAGES[evaluation];
    const tally = tallyOf(facts, evaluation);
    if (stageFacts(facts, stage).sealed && model !== undefined && !tally?.score) {
      yield `${stage} is sealed, but recorded no score`;
    }
    if (!tally) continue;
    if (tally.misplaced) {
      yield `${section} scored window ${tally.misplaced.found} when window ${tally.misplaced.expected} was next`;
    }
    if (tally.windows > windows || (tally.score && tally.windows < windows)) {
      yield `${section} covers ${tally.windows} windows, but the held-out corpus has ${windows}`;
    }
    if (tally.score) {
      yield* differences(section, tally.score, { model, ...scoreOf(tally.total, windows, params.seq_len) });
    }
  }
}

const CHECKS = [checkPreparation, checkSegments, checkTimings, checkArtifact, checkScores];

export function validateCampaign(history: RunHistory): string[] {
  const facts = campaignFacts(history.events());
  const { prepared } = stageFacts(facts, 'prepare');
  if (!prepared) {
    return [...facts.stages]
      .filter(([, stage]) => stage.sealed || stage.checkpoints.size > 0 || stage.tallies.size > 0)
      .map(([name]) => `${name} has results, but the campaign was never prepared`);
  }
  const campaign = { history, params: history.plan.params as CampaignParams, facts, prepared };
  return CHECKS.flatMap((check) => [...check(campaign)]);
}
