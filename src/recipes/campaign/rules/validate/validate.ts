/** Checks that a campaign's events agree with each other and with its plan. The run may be unfinished. */
import type { RunHistory } from '../../../recipe.js';
import { computeScore, isGrown, naiveModelIdentity, studentShape } from '../derived.js';
import {
  campaignFacts,
  completedStep,
  scoringStage,
  stageFacts,
  tallyOf,
  type PreparedCampaign,
} from '../facts.js';
import { TEXT_FILE } from '../files.js';
import { maxPlanes } from '../ladder.js';
import { memorySummary } from '../memory.js';
import type { CampaignParams } from '../params.js';
import type { Evaluation } from '../records.js';
import { matrixLengths, sum } from '../tensors.js';
import { checkComparison } from './comparison.js';
import { checkCalibration } from './calibration.js';
import {
  checkRanks,
  checkSegments,
  checkTimings,
  checkValidations,
  differences,
  type Problems,
} from './training.js';

function* checkGeneration({ params, facts }: PreparedCampaign): Problems {
  if (!params.generated) return;
  const { generated, outputs, sealed } = stageFacts(facts, 'generate-text');
  if (!generated) {
    const isUsed = stageFacts(facts, 'calibrate').calibrated ?? stageFacts(facts, 'train').segments[0];
    if (sealed || isUsed) yield 'the teacher never wrote its text';
    return;
  }
  const { digest, windows, openings } = generated;
  yield* differences(
    'generated',
    { digest, windows, openings: sum(Object.values(openings)) },
    {
      ...(sealed && { digest: outputs.get(TEXT_FILE)?.digest }),
      windows: params.generated.windows,
      openings: params.generated.windows,
    },
  );
}

function* checkPreparation({ params, facts, prepared }: PreparedCampaign): Problems {
  yield* differences('input_hashes', prepared.digests, {
    model_config_file: facts.inputDigests.get(`${params.model_dir}/config.json`),
    corpus_file: params.corpus && facts.inputDigests.get(params.corpus),
    evaluation_corpus_file: params.evaluation_corpus && facts.inputDigests.get(params.evaluation_corpus),
    validation_corpus_file: params.validation_corpus && facts.inputDigests.get(params.validation_corpus),
  });
  for (const [name, digest] of Object.entries(prepared.tokenizer_files ?? {})) {
    const frozen = facts.inputDigests.get(`${params.model_dir}/${name}`);
    yield* differences('input_hashes.tokenizer_files', { [name]: digest }, { [name]: frozen });
  }
  yield* differences(
    'growth',
    { intermediate_size: prepared.student_intermediate },
    { intermediate_size: params.growth?.intermediate_size ?? prepared.source.intermediate },
  );
  yield* differences('memory', prepared.memory, memorySummary(prepared, params));
}

function expectedPlanes({ params, facts }: PreparedCampaign): number | undefined {
  const { calibrated } = stageFacts(facts, 'calibrate');
  if (!calibrated) return params.salt_planes;
  return 'types' in calibrated ? undefined : maxPlanes(calibrated);
}

function* checkArtifact(campaign: PreparedCampaign): Problems {
  const { params, facts, prepared } = campaign;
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
    salt_planes: expectedPlanes(campaign),
  });
  const file = outputs.get(params.artifact);
  const { digest, physical_bytes, reconstruction_element_count } = artifact;
  yield* differences(
    'artifact',
    { digest, physical_bytes, reconstruction_element_count },
    {
      reconstruction_element_count: sum(matrixLengths(studentShape(prepared))),
      ...(sealed && { digest: file?.digest, physical_bytes: file?.bytes }),
    },
  );
}

function* checkScores(campaign: PreparedCampaign): Problems {
  const { history, params, facts, prepared } = campaign;
  const student = prepared.digests.initial_student_model;
  const models: Record<Evaluation, string | undefined> = {
    'source-fp': prepared.digests.source_model,
    'grown-fp': isGrown(prepared) ? student : undefined,
    'naive-salt-ptq': naiveModelIdentity(student, params.salt_planes),
    calibrated: stageFacts(facts, 'calibrate').calibrated?.digest,
    'training-salt-artifact': stageFacts(facts, 'export').artifact?.package_id,
  };
  const windows = prepared.evaluation_windows;
  for (const [evaluation, model] of Object.entries(models) as [Evaluation, string | undefined][]) {
    const section = `evaluation[${evaluation}]`;
    const stage = scoringStage(history.plan, evaluation);
    const tally = tallyOf(campaign, evaluation);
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
      yield* differences(section, tally.score, {
        model,
        ...computeScore(tally.total, windows, params.seq_len),
      });
    }
  }
}

const CHECKS = [
  checkRanks,
  checkPreparation,
  checkGeneration,
  checkCalibration,
  checkSegments,
  checkTimings,
  checkValidations,
  checkArtifact,
  checkScores,
  checkComparison,
];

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
