/** The names of an experiment's stages, and the paths of their files in its folder. */
import type { ExperimentParams } from './documents.js';

export const PLAN_FILE = 'experiment-plan.json';
export const PLAN_DIGEST_FILE = 'experiment-plan.sha256';
export const STATUS_FILE = 'experiment-status.json';
export const SOURCES_FOLDER = 'sources';
export const PREFIX_FILE = 'resume-qualification/prefix-equivalence.json';
export const PROOF_FILE = 'resume-qualification/proof.json';
export const INTERIM_FOLDER = 'training/interim';
export const CHOICE_FILE = 'selection/choice.json';
export const SELECTION_FILE = 'selection/selection.json';
export const SUMMARY_FILE = 'summary/summary.json';
export const SUMMARY_TEXT_FILE = 'summary/summary.md';

export const PROOF_STAGE = 'qualify[proof]';
export const GATE_STAGE = 'go-ahead';
export const SELECTION_STAGE = 'selection';
export const DECISION_STAGE = 'decision';

export const KINDS = ['agent', 'math'] as const;
export type Kind = (typeof KINDS)[number];

export function qualificationCheckpoint(mode: 'continuous' | 'resumed', step: number): string {
  return `resume-qualification/${mode}/checkpoint-${step}`;
}

export function stepLabel(step: number): string {
  return `step${step}`;
}

type StepFile = 'checkpoint' | 'adapter' | 'ancestry' | 'merged' | 'mergeManifest' | 'audit';

export function stepFiles(step: number): Record<StepFile, string> {
  const label = stepLabel(step);
  return {
    checkpoint: `training/checkpoint-${step}`,
    adapter: `adapters/${label}`,
    ancestry: `adapters/${label}.json`,
    merged: `merged/${label}`,
    mergeManifest: `merged/${label}.merge-manifest.json`,
    audit: `merged/${label}.bf16-audit.json`,
  };
}

/** The evaluations of one model on one split: one for each kind and each of the split's seeds. */
export interface Suite {
  readonly name: string;
  readonly split: 'dev' | 'test';
  /** The baseline, the checkpoint of a step, or whichever was selected. */
  readonly model: 'baseline' | number | 'candidate';
  readonly stage: string;
  readonly specifications: string;
  readonly evaluations: string;
  readonly scores: string;
}

export function suiteOf(model: Suite['model'], split: Suite['split']): Suite {
  const label = typeof model === 'number' ? stepLabel(model) : model;
  const evaluations = `evaluation-plan/evaluations/${label}/${split}`;
  return {
    name: `${label}-${split}`,
    split,
    model,
    stage: `evaluate[${label}-${split}]`,
    specifications: `evaluation-plan/specifications/${label}/${split}`,
    evaluations,
    scores: `${evaluations}/scores.json`,
  };
}

export function allSuites({ plan }: ExperimentParams): Suite[] {
  return [
    suiteOf('baseline', 'dev'),
    ...plan.checkpoint_steps.map((step) => suiteOf(step, 'dev')),
    suiteOf('baseline', 'test'),
    suiteOf('candidate', 'test'),
  ];
}

export function reportPath(suite: Suite, { kind, seed }: { kind: Kind; seed: number }): string {
  return `${suite.evaluations}/${kind}-${seed}/report.json`;
}
