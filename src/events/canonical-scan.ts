/** Recognises most canonical JSON from its bytes alone, several times faster than writing it again. */

const [QUOTE, BACKSLASH, COLON, COMMA, MINUS, ZERO, NINE] = [0x22, 0x5c, 0x3a, 0x2c, 0x2d, 0x30, 0x39];
const [OPEN_ARRAY, CLOSE_ARRAY, OPEN_OBJECT, CLOSE_OBJECT] = [0x5b, 0x5d, 0x7b, 0x7d];
/** The first letters of `true`, `null` and `false`. */
const [T, N, F] = [0x74, 0x6e, 0x66];
const MAX_ASCII = 0x7f;
/** Every whole number of up to this many digits is written as it is read. */
const EXACT_DIGITS = 15;
const MAX_DEPTH = 32;

/** For each open object, where its latest key starts, or -1. */
const latestKeys = new Int32Array(MAX_DEPTH + 1);

/** Compares two keys without escapes, each of which a quote ends. Beyond ASCII, bytes sort otherwise than UTF-16 does. */
function isSurelyBefore(bytes: Uint8Array, first: number, second: number): boolean {
  for (let offset = 0; ; offset++) {
    const left = bytes[first + offset] ?? QUOTE;
    const right = bytes[second + offset] ?? QUOTE;
    if (right === QUOTE) return false;
    if (left === QUOTE) return true;
    if (left !== right) return left < right && left <= MAX_ASCII;
  }
}

function endsValue(byte: number | undefined): boolean {
  return byte === COMMA || byte === CLOSE_OBJECT || byte === CLOSE_ARRAY;
}

/**
 * True means that the bytes from `start` up to `end` are canonical, provided that they are JSON in valid UTF-8.
 * False means only that `isCanonical` must decide, as for any text with an escape.
 */
export function isPlainlyCanonical(bytes: Buffer, start: number, end: number): boolean {
  for (let at = start, depth = 0; at < end;) {
    const from = at;
    const byte = bytes[at++] ?? 0;
    if (byte === QUOTE) {
      for (let inner; (inner = bytes[at++]) !== QUOTE;) if (inner === BACKSLASH || at >= end) return false;
      if (bytes[at] !== COLON) continue;
      const before = latestKeys[depth] ?? -1;
      if (before >= 0 && !isSurelyBefore(bytes, before, from + 1)) return false;
      latestKeys[depth] = from + 1;
    } else if (byte === MINUS || (byte >= ZERO && byte <= NINE)) {
      while (at < end && (bytes[at] ?? 0) >= ZERO && (bytes[at] ?? 0) <= NINE) at++;
      if (byte !== MINUS && at - from <= EXACT_DIGITS && endsValue(bytes[at])) continue;
      while (at < end && !endsValue(bytes[at])) at++;
      const text = bytes.toString('latin1', from, at);
      if (JSON.stringify(Number(text)) !== text) return false;
    } else if (byte === OPEN_OBJECT) {
      if (++depth > MAX_DEPTH) return false;
      latestKeys[depth] = -1;
    } else if (byte === CLOSE_OBJECT) {
      depth--;
    } else if (byte === T || byte === N || byte === F) {
      at += byte === F ? 4 : 3;
    } else if (byte !== COMMA && byte !== COLON && byte !== OPEN_ARRAY && byte !== CLOSE_ARRAY) {
      return false;
    }
  }
  return true;
}
