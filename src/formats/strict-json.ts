/** A JSON parser that rejects duplicate keys and keeps 64-bit integers. Its errors give the line. */
import { isInteger, parse } from 'lossless-json';
import { TritiumError } from '../errors.js';
import { nestsTooDeeply, TOO_DEEP } from './nesting.js';

function exactNumber(literal: string): number | bigint {
  const value = Number(literal);
  return isInteger(literal) && !Number.isSafeInteger(value) ? BigInt(literal) : value;
}

export class InvalidJson extends TritiumError {
  constructor(
    location: string,
    /** The cause and the remedy, without the location. */
    readonly problem: string,
  ) {
    super('input', `${location}: ${problem}`);
  }
}

export class RepeatedKey extends InvalidJson {
  constructor(
    readonly key: string,
    location: string,
  ) {
    super(location, `the key ${JSON.stringify(key)} has two values; keep one`);
  }
}

/** `readNumber` gets each number as it is written. By default only an unsafe integer becomes a bigint. */
export function parseJson(
  text: string,
  file: string,
  readNumber: (literal: string) => unknown = exactNumber,
): unknown {
  const locate = (position: number) => `${file}:${text.slice(0, position).split('\n').length}`;
  if (nestsTooDeeply(text)) throw new InvalidJson(file, `${TOO_DEEP}; check that it is the right file`);
  try {
    return parse(text, null, {
      parseNumber: readNumber,
      onDuplicateKey({ key, position }) {
        throw new RepeatedKey(key, locate(position));
      },
    });
  } catch (error) {
    if (!(error instanceof SyntaxError || error instanceof RangeError)) throw error;
    // The library gives the position only in its message.
    const [, cause = error.message, position] = /^(.*) at position (\d+)$/s.exec(error.message) ?? [];
    const location = position === undefined ? file : locate(Number(position));
    const [word] = /^(NaN|Infinity)\b/.exec(text.slice(Number(position), Number(position) + 9)) ?? [];
    if (word) throw new InvalidJson(location, `${word} is not a number that JSON has; write a finite one`);
    throw new InvalidJson(
      location,
      `${cause.replace(/\p{Cc}/gu, ' ')}; write plain JSON, with no comments or trailing commas`,
    );
  }
}
