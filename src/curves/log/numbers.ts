/** Finds named numbers in text that was written for people. */

export type Values = [name: string, value: number][];

export const NUMBER = String.raw`[-+]?(?:\d+(?:\.\d*)?(?:e[-+]?\d+)?|\.\d+|nan|inf(?:inity)?)`;

const QUALIFIER = '(?:train|training|val|valid|validation|eval|test|dev|avg|average|mean) ';
const NAMED_NUMBER = new RegExp(
  String.raw`(?<![\w/.@-])((?:${QUALIFIER})?[a-z][\w/@-]{0,60})['"]?(?: ?[:=] *| +)(?:tensor\(|np\.float\d\d\(|['"])?(${NUMBER})(?![\w/]|\.\d)`,
  'gi',
);

export function toNumber(text: string): number {
  return Number(text.replace(/inf(?:inity)?/i, 'Infinity'));
}

/** Reads `loss=0.3`, `Loss: 0.3`, `'loss': '0.3'` and `val loss 0.3`, which is named `val_loss`. */
export function namedNumbers(text: string): Values {
  return [...text.matchAll(NAMED_NUMBER)].map(([, name = '', value = '']) => [
    name.toLowerCase().replace(' ', '_'),
    toNumber(value),
  ]);
}
