/** A streaming JSON writer that keeps floats distinct from integers, as the report's format requires. */

/** Returns the shortest digits that round-trip: `1.0`, `0.00001`, `1e-6`, `1e+16`. */
export function floatText(value: number): string {
  if (!Number.isFinite(value)) return 'null';
  if (Object.is(value, -0)) return '-0.0';
  const magnitude = Math.abs(value);
  if (magnitude !== 0 && (magnitude < 1e-5 || magnitude >= 1e16)) return value.toExponential();
  return Number.isInteger(value) ? value.toFixed(1) : String(value);
}

class Float {
  constructor(readonly value: number) {}
}

export function float(value: number): Float {
  return new Float(value);
}

/** A top-level list whose items are produced and rendered as it is written. */
export class LongList<Item> {
  constructor(
    readonly items: Iterable<Item>,
    readonly render: (item: Item) => unknown,
  ) {}
}

const INDENT = '  ';
const PIECE_LENGTH = 1 << 16;

/** Two-space indents. A bigint is written as an integer, and an undefined member is left out. */
export function prettyJson(value: unknown, indent = ''): string {
  if (value instanceof Float) return floatText(value.value);
  if (typeof value === 'bigint') return String(value);
  if (typeof value !== 'object' || value === null) return JSON.stringify(value);
  const inner = indent + INDENT;
  const lines = Array.isArray(value)
    ? value.map((item) => inner + prettyJson(item, inner))
    : Object.entries(value)
        .filter(([, member]) => member !== undefined)
        .map(([key, member]) => `${inner}${JSON.stringify(key)}: ${prettyJson(member, inner)}`);
  const [open, close] = Array.isArray(value) ? ['[', ']'] : ['{', '}'];
  return lines.length === 0 ? open + close : `${open}\n${lines.join(',\n')}\n${indent}${close}`;
}

function* listPieces<Item>({ items, render }: LongList<Item>): Generator<string> {
  const inner = INDENT + INDENT;
  let piece = '[';
  let separator = '';
  for (const item of items) {
    piece += `${separator}\n${inner}${prettyJson(render(item), inner)}`;
    separator = ',';
    if (piece.length >= PIECE_LENGTH) {
      yield piece;
      piece = '';
    }
  }
  yield separator === '' ? '[]' : `${piece}\n${INDENT}]`;
}

/** The text of `prettyJson`, in pieces of bounded length however long its lists are. */
export function* documentPieces(members: Readonly<Record<string, unknown>>): Generator<string> {
  let separator = '{';
  for (const [key, value] of Object.entries(members)) {
    if (value === undefined) continue;
    yield `${separator}\n${INDENT}${JSON.stringify(key)}: `;
    if (value instanceof LongList) yield* listPieces(value);
    else yield prettyJson(value, INDENT);
    separator = ',';
  }
  yield '\n}';
}
