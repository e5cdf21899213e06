/** Finds named numbers in text that was written for people. */
import { RESULT_WORD } from '../../projections/reported/headline.js';

export type Values = [name: string, value: number][];

export const NUMBER = String.raw`[-+]?(?:\d+(?:\.\d*)?(?:e[-+]?\d+)?|\.\d+|nan|inf(?:inity)?)`;

/** Digits in groups of three, as in `12,500`. */
export const GROUPED = String.raw`[1-9]\d{0,2}(?:,\d{3}){1,4}`;

const SPLIT = 'train|training|val|valid|validation|eval|evaluation|test|dev';
const QUALIFIER = `(?:${SPLIT}|avg|average|mean|best|min|max|grad|gradient) `;
const NAMED_NUMBER = new RegExp(
  String.raw`(?<![\w/.@-])((?:${QUALIFIER}){0,2}[a-z][\w/@-]{0,60})['"]?(?: ?[:=] *| +)(?:tensor\(|np\.float\d\d\(|['"])?(${GROUPED}(?:\.\d+)?|${NUMBER})(?![\w/]|\.\d)`,
  'gi',
);
/** A split that the rest of the line is about, as in `[val]`, `Test Epoch 3` or `val loss 0.6 acc 0.8`. */
const SPLIT_HEADING = new RegExp(
  String.raw`(?<![\w/.-])(?:${SPLIT})(?=[\]),]|: *[^\d ]| +(?:[|[:-]|epoch|step|iter|batch|set\b|results?\b|${RESULT_WORD.source}))`,
  'gi',
);
const HAS_SPLIT = new RegExp(`(?:^|[^a-z])(?:${SPLIT})(?:[^a-z]|$)`);

export function namesHeldOutSplit(name: string): boolean {
  return HAS_SPLIT.test(name) && !name.includes('train');
}

export function toNumber(text: string): number {
  return Number(text.replace(/inf(?:inity)?/i, 'Infinity').replaceAll(',', ''));
}

/** A line gives each name once, since a second value would take the place of the first. */
export function firstOfEach(values: Values): Values {
  return values.filter(([name], index) => values.findIndex(([other]) => other === name) === index);
}

/** Reads `loss=0.3`, `Loss: 0.3`, `'loss': '0.3'` and `val loss 0.3`, which is named `val_loss`. */
export function namedNumbers(text: string): Values {
  const headings = [...text.matchAll(SPLIT_HEADING)];
  const found = [...text.matchAll(NAMED_NUMBER)].map(({ 1: written = '', 2: value = '', index }) => {
    const own = written.toLowerCase().replaceAll(' ', '_');
    const split = headings.findLast((heading) => heading.index < index)?.[0].toLowerCase();
    const name = !split || split.startsWith('train') || HAS_SPLIT.test(own) ? own : `${split}_${own}`;
    return { name, value: toNumber(value), index };
  });
  // Only the word before it tells `policy loss` from `value loss`.
  return firstOfEach(
    found.map(({ name, value, index }) => {
      const isRepeated = found.some((other) => other.name === name && other.index !== index);
      const word = isRepeated && /\b([a-z]{1,20}) $/i.exec(text.slice(0, index))?.[1];
      return [word ? `${word.toLowerCase()}_${name}` : name, value];
    }),
  );
}
