/** The model's config as an artifact embeds it: keys sorted, no whitespace, and floats still floats. */
import { isInteger } from 'lossless-json';
import { parseJson } from '../../../formats/strict-json.js';
import { floatText } from '../rules/json-text.js';

/** Integers become bigints, which leaves `number` to mean a float. */
function typedNumber(literal: string): bigint | number {
  if (!isInteger(literal) || literal === '-0') return Number(literal);
  const value = BigInt(literal);
  return value >= -(2n ** 63n) && value < 2n ** 64n ? value : Number(literal);
}

function compact(value: unknown): string {
  if (typeof value === 'bigint') return String(value);
  if (typeof value === 'number') return floatText(value);
  if (Array.isArray(value)) return `[${value.map(compact).join(',')}]`;
  if (typeof value !== 'object' || value === null) return JSON.stringify(value);
  const members = Object.entries(value)
    .sort(([left], [right]) => Buffer.compare(Buffer.from(left), Buffer.from(right)))
    .map(([key, member]) => `${JSON.stringify(key)}:${compact(member)}`);
  return `{${members.join(',')}}`;
}

/** Three defaults are written out, because upstream's reader has none for them. */
export function canonicalConfig(
  text: string,
  sizes: { readonly vocab: number; readonly intermediate: number },
): string {
  return compact({
    hidden_act: 'silu',
    tie_word_embeddings: false,
    ...(parseJson(text, 'the model config', typedNumber) as object),
    vocab_size: BigInt(sizes.vocab),
    intermediate_size: BigInt(sizes.intermediate),
  });
}
