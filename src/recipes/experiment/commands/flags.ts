/** The flags that several of the experiment's commands share. */
import { wholeNumberIn } from '../../../cli/shared/arguments.js';

export const TRAINER_PYTHON =
  "the trainer's Python (default: $TRITIUM_PYTHON, or the one that `tritium setup` made)";
export const GYM_PYTHON =
  "the gym's Python (default: $TRITIUM_GYM_PYTHON, or the one that `tritium setup` made)";

export const atLeast = (least: number): ((written: string) => number) => wholeNumberIn(least, 2 ** 31 - 1);
