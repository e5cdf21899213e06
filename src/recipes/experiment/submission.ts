/** Builds the frozen plan of a prepared experiment. Unfinished runs resume only if it comes out the same. */
import { basename } from 'node:path';
import {
  SELECT_COMMAND,
  stageWithDefaults,
  type FrozenService,
  type FrozenStage,
  type Submission,
} from '../../events/frozen-plan.js';
import { modelFolders, sharedFiles, testFiles, type Experiment } from './frozen.js';
import { ROLES } from './python/environments.js';
import type { ExperimentParams } from './rules/documents.js';
import * as layout from './rules/layout.js';

export const RUN_KEY = 'experiment';
/** Choices that may differ between attempts are passed in the environment, and the preflight records them. */
export const GYM_FRONT_VARIABLE = 'TRITIUM_GYM_FRONT';
export const QUALIFICATION_ONLY_VARIABLE = 'TRITIUM_QUALIFICATION_ONLY';

const GYM: FrozenService = {
  name: 'gym',
  run: `exec "$${ROLES.gym.variable}" -B -P -m "tritium_experiment.gym.$${GYM_FRONT_VARIABLE}" {{port}}`,
  env: { PYTHONPATH: `${layout.SOURCES_FOLDER}/python`, PYTHONPYCACHEPREFIX: '' },
  inherit: [ROLES.gym.variable, GYM_FRONT_VARIABLE, 'LD_LIBRARY_PATH'],
  ready: '/identity',
  timeout_ms: 180_000,
};
const KEPT_INTERIM_CHECKPOINTS = 2;

type StageDraft = Partial<FrozenStage> & { readonly name: string };

function files(...paths: string[]): FrozenStage['outputs'] {
  return paths.map((path) => ({ path, atomic: false }));
}

function withModel({ training }: ExperimentParams): Partial<FrozenStage> {
  return { uses: [GYM.name], env: { TRITIUM_GYM_URL: '{{gym}}' }, gpus: training.device === 'cuda' ? 1 : 0 };
}

function qualificationStages(params: ExperimentParams): StageDraft[] {
  const { steps, stop_step } = params.plan.resume_qualification;
  const training = (name: string, mode: 'continuous' | 'resumed', ...saved: number[]): StageDraft => ({
    ...withModel(params),
    name: `qualify[${name}]`,
    outputs: files(...saved.map((step) => layout.qualificationCheckpoint(mode, step))),
  });
  return [
    training('continuous', 'continuous', stop_step, steps),
    training('stopped', 'resumed', stop_step),
    { name: 'qualify[prefix]', needs: ['qualify[continuous]'], outputs: files(layout.PREFIX_FILE) },
    { ...training('resumed', 'resumed', steps), needs: ['qualify[stopped]'] },
    {
      name: layout.PROOF_STAGE,
      needs: ['qualify[continuous]', 'qualify[stopped]', 'qualify[prefix]'],
      outputs: files(layout.PROOF_FILE),
    },
  ];
}

function suiteStages(params: ExperimentParams, suite: layout.Suite): StageDraft[] {
  const isTest = suite.split === 'test';
  const steps = isTest ? params.plan.checkpoint_steps : [suite.model].filter((model) => model !== 'baseline');
  const needs = [
    ...steps.flatMap((step) => [`merge[${step}]`, `audit[${step}]`]),
    ...(isTest ? [layout.SELECTION_STAGE, layout.DECISION_STAGE] : []),
  ];
  return [
    { name: `specify[${suite.name}]`, needs, outputs: files(suite.specifications) },
    {
      ...withModel(params),
      name: suite.stage,
      needs: [layout.PROOF_STAGE, ...needs],
      inputs: isTest ? testFiles(params).map(({ path }) => path) : [],
      // Left in place after a crash, so that the reports which the ledger holds are not made again.
      outputs: [{ path: suite.evaluations, atomic: true }],
    },
  ];
}

function checkpointStages(
  params: ExperimentParams,
  step: number,
  previous: number | undefined,
): StageDraft[] {
  const { checkpoint, adapter, merged, mergeManifest, audit, ancestry } = layout.stepFiles(step);
  return [
    {
      ...withModel(params),
      name: `train[${step}]`,
      needs: [layout.PROOF_STAGE, ...(previous === undefined ? [] : [`train[${previous}]`])],
      keep: [layout.INTERIM_FOLDER],
      keep_checkpoints: KEPT_INTERIM_CHECKPOINTS,
      outputs: files(checkpoint),
    },
    { name: `merge[${step}]`, gpus: 0, outputs: files(adapter, merged, mergeManifest) },
    {
      name: `audit[${step}]`,
      needs: [layout.PROOF_STAGE, `train[${step}]`],
      outputs: files(audit, ancestry),
    },
    ...suiteStages(params, layout.suiteOf(step, 'dev')),
  ];
}

function selectionStage({ plan }: ExperimentParams): StageDraft {
  const figure = (model: layout.Suite['model'], kind: layout.Kind) => {
    const { stage, scores } = layout.suiteOf(model, 'dev');
    return { stage, path: scores, keys: [kind] };
  };
  return {
    name: layout.SELECTION_STAGE,
    run: SELECT_COMMAND,
    needs: (['baseline', ...plan.checkpoint_steps] as const).map((model) => figure(model, 'math').stage),
    outputs: files(layout.CHOICE_FILE),
    select: {
      goal: 'highest',
      candidates: plan.checkpoint_steps.map((step) => ({
        name: layout.stepLabel(step),
        values: { step: String(step), model: layout.stepFiles(step).merged },
        score: figure(step, 'agent'),
        second: figure(step, 'math'),
      })),
      provided: { baseline: figure('baseline', 'math'), side: 'below', margin: plan.selection.math_margin },
    },
  };
}

function allStages(params: ExperimentParams, shared: string[]): FrozenStage[] {
  const steps = params.plan.checkpoint_steps;
  const drafts: StageDraft[] = [
    { ...withModel(params), name: 'preflight', every_attempt: true },
    ...qualificationStages(params),
    { name: layout.GATE_STAGE, every_attempt: true },
    ...suiteStages(params, layout.suiteOf('baseline', 'dev')),
    ...steps.flatMap((step, index) => checkpointStages(params, step, steps[index - 1])),
    selectionStage(params),
    {
      name: layout.DECISION_STAGE,
      needs: steps.map((step) => `audit[${step}]`),
      outputs: files(layout.SELECTION_FILE),
    },
    ...suiteStages(params, layout.suiteOf('baseline', 'test')),
    ...suiteStages(params, layout.suiteOf('candidate', 'test')),
  ];
  const names = drafts.map(({ name }) => name);
  drafts.push({
    name: 'summary',
    needs: names,
    outputs: files(layout.SUMMARY_FILE, layout.SUMMARY_TEXT_FILE),
  });
  return drafts.map((draft, index) =>
    stageWithDefaults({
      run: ['{{tritium}}', 'experiment', 'stage', draft.name],
      ...draft,
      // Each stage also needs the one before it.
      needs: [...new Set([...(draft.needs ?? []), ...names.slice(0, index).slice(-1)])],
      inputs: [...shared, ...(draft.inputs ?? [])],
    }),
  );
}

export function experimentSubmission({ folder, planText, params }: Experiment): Submission {
  const pinned = [...sharedFiles(params), ...modelFolders(params)];
  const shared = [...pinned.map(({ path }) => path), layout.SOURCES_FOLDER];
  const holdouts = testFiles(params).map(({ path }) => path);
  return {
    folder,
    key: RUN_KEY,
    source: layout.PLAN_FILE,
    source_text: planText,
    plan: {
      version: 1,
      name: basename(folder) || RUN_KEY,
      recipe: 'experiment',
      params,
      budget: {
        wall_ms: Math.round(params.plan.max_gpu_wall_seconds * 1000),
        grace_ms: null,
        deadline: null,
      },
      amendable: false,
      parallel: 1,
      inputs: [...shared, ...holdouts],
      holdouts,
      // Downloaders keep their own records in hidden files. A model's SHA-256 leaves those out too.
      ignore: ['.*'],
      claims: [layout.STATUS_FILE],
      locks: ['.experiment.lock'],
      isolation: 'auto',
      services: [GYM],
      stages: allStages(params, shared),
    },
  };
}
