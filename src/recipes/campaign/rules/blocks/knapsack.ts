/** The multiple-choice knapsack: one option from each list, with the least damage that a budget of bytes allows. */
import { sum } from '../tensors.js';

export interface Option {
  readonly bytes: number;
  readonly damage: number;
}

/** Choices whose sizes differ by less than this fraction of the spare bytes compete as if they were equal. */
const RESOLUTION = 1 / 16_384;

/** The options chosen so far, as a linked list. `extra` counts the bytes beyond the smallest options'. */
interface Choice<Item> {
  readonly extra: number;
  readonly damage: number;
  readonly option?: Item;
  readonly previous?: Choice<Item>;
}

export function fewestBytes(options: readonly Pick<Option, 'bytes'>[]): number {
  return Math.min(...options.map(({ bytes }) => bytes));
}

/** Extends each choice by each option, and keeps those that no smaller choice matches, smallest first. */
function extend<Item extends Option>(
  choices: readonly Choice<Item>[],
  options: readonly Item[],
  spare: number,
): Choice<Item>[] {
  const step = Math.max(1, spare * RESOLUTION);
  const best = new Array<Choice<Item> | undefined>(Math.ceil(spare / step) + 1).fill(undefined);
  const fewest = fewestBytes(options);
  for (const option of options) {
    for (const previous of choices) {
      const extra = previous.extra + option.bytes - fewest;
      if (extra > spare) break;
      const damage = previous.damage + option.damage;
      // Rounding up leaves the smallest choice a place of its own, so that one always fits.
      const place = Math.ceil(extra / step);
      const rival = best[place];
      if (!rival || damage < rival.damage) best[place] = { extra, damage, option, previous };
    }
  }
  const kept: Choice<Item>[] = [];
  for (const choice of best)
    if (choice && choice.damage < (kept.at(-1)?.damage ?? Infinity)) kept.push(choice);
  return kept;
}

/** Returns the chosen options, or undefined if even the smallest exceed the budget. Damages must be finite. */
export function chooseOptions<Item extends Option>(
  lists: readonly (readonly Item[])[],
  budget: number,
): Item[] | undefined {
  const spare = budget - sum(lists.map(fewestBytes));
  if (spare < 0) return undefined;
  let choices: Choice<Item>[] = [{ extra: 0, damage: 0 }];
  for (const options of lists) choices = extend(choices, options, spare);
  const chosen: Item[] = [];
  for (let choice = choices.at(-1); choice?.option; choice = choice.previous) chosen.push(choice.option);
  return chosen.reverse();
}
