/** What may be chosen before an experiment is frozen. */
import { TritiumError } from '../../../errors.js';
import type { TrainingConfig } from '../rules/documents.js';

export interface Settings {
  readonly baseline: string;
  readonly tokenizer?: string;
  readonly mathDev: string;
  readonly mgsm: string;
  readonly output: string;
  readonly python?: string;
  readonly budget: string;
  readonly budgetCarry?: string;
  readonly carryKey?: string;
  readonly steps?: number;
  readonly checkpoints?: readonly number[];
  readonly checkpointInterval: number;
  readonly learningRate: number;
  readonly beta: number;
  readonly loraRank: number;
  readonly generations: number;
  readonly tasksPerStep: number;
  readonly seed: number;
  readonly trainTasks: number;
  readonly devTasks: number;
  readonly testTasks: number;
  readonly mathDevProblems?: number;
  readonly mathTestProblems?: number;
  readonly devSeeds: readonly number[];
  readonly testSeeds: readonly number[];
  readonly temperature: number;
  readonly maxTokens: number;
  readonly mathMaxTokens: number;
  readonly evalBatchSize: number;
  readonly thinking: boolean;
  readonly device: TrainingConfig['device'];
  readonly dtype: TrainingConfig['dtype'];
  readonly mathMargin: number;
}

const DEFAULT_STEPS = 256;

/** The steps whose checkpoints are candidates: by default after a quarter, a half and all of training. */
export function checkpointSteps({ steps, checkpoints }: Pick<Settings, 'steps' | 'checkpoints'>): number[] {
  if (!checkpoints) return [...new Set([4, 2, 1].map((part) => Math.ceil((steps ?? DEFAULT_STEPS) / part)))];
  const sorted = checkpoints.toSorted((left, right) => left - right);
  if (steps === undefined || sorted.at(-1) === steps) return sorted;
  throw new TritiumError(
    'input',
    `the last of --checkpoints is ${String(sorted.at(-1))}, but --steps is ${steps}; make them equal, or leave one out`,
  );
}
