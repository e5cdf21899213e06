/** Recognises the lines in which a script prints its metrics. */
import { isResult } from '../../projections/reported/headline.js';
import { firstOfEach, GROUPED, namedNumbers, NUMBER, toNumber, type Values } from './numbers.js';

const DICTIONARY_ENTRY = new RegExp(
  String.raw`['"]([^'"]{1,100})['"]: (?:np\.float\d\d\(|['"])?(${NUMBER})['")]?(?=[,}])`,
  'gi',
);
const COUNT = String.raw`${GROUPED}|\d{1,15}`;
const COUNTER = String.raw`['"]?[ :=[#]{1,4}(${COUNT})(?![\dkm]|\.\d)(?: ?/ ?(${COUNT})(?![\dkm]))?`;
const STEP = new RegExp(String.raw`\b(?:global_step|step|iter|iteration|batch(?![ :]?=))${COUNTER}`, 'i');
/** PyTorch's examples print `Train Epoch: 1 [640/60000 (1%)]`. */
const EPOCH = new RegExp(String.raw`\bepoch${COUNTER}\]? ?(?:\[ *(\d{1,15})/(\d{1,15}))?`, 'i');
const STEP_KEY = /^(?:global_)?step$/;
/** How Python prints a script's arguments, which may include an `epoch` and the weight of a loss. */
const ARGUMENTS = 'Namespace(';

export interface PrintedLine {
  readonly values: Values;
  readonly step: number | null;
  /** How many steps an epoch has, if the line says. */
  readonly steps: number | null;
  readonly epoch: number | null;
  readonly epochs: number | null;
}

const orNull = (digits: string | undefined): number | null =>
  digits === undefined ? null : toNumber(digits);

/** Returns the epoch that a line names, as in the heading `Epoch 3`. */
export function epochIn(text: string): number | null {
  return orNull(EPOCH.exec(text)?.[1]);
}

/** Reads a dictionary such as a transformers Trainer prints: `{'loss': '0.69', 'epoch': '0.5'}`. */
function dictionaryLine(text: string): PrintedLine | undefined {
  const entries: Values = [...text.matchAll(DICTIONARY_ENTRY)].map(([, name = '', value = '']) => [
    name,
    toNumber(value),
  ]);
  const step = entries.find(([name]) => STEP_KEY.test(name))?.[1] ?? null;
  const values = firstOfEach(entries.filter(([name]) => !STEP_KEY.test(name)));
  const isOfTraining = step !== null || values.some(([name]) => name === 'epoch');
  return isOfTraining && values.some(([name]) => isResult(name))
    ? { values, step, steps: null, epoch: null, epochs: null }
    : undefined;
}

/** A line counts only if it has a step or an epoch, and a loss or a score. Its other numbers could be anything. */
export function parsePrinted(text: string): PrintedLine | undefined {
  if (text.startsWith('{')) return dictionaryLine(text);
  if (text.includes(ARGUMENTS)) return undefined;
  const [step, epoch] = [STEP.exec(text), EPOCH.exec(text)];
  const values = (step ?? epoch) ? namedNumbers(text).filter(([name]) => isResult(name)) : [];
  if (values.length === 0) return undefined;
  return {
    values,
    step: orNull(step?.[1] ?? epoch?.[3]),
    steps: orNull(step?.[2] ?? epoch?.[4]),
    epoch: orNull(epoch?.[1]),
    epochs: orNull(epoch?.[2]),
  };
}
