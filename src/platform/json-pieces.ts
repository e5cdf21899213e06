/** Writes and reads a long JSON array a piece at a time, so that it is never whole in memory as text and as objects. */

const PIECE_ITEMS = 512;

/** Turns items into texts that together are their array as `JSON.stringify` writes it. A short array is one text. */
export class ArrayWriter {
  private opening = '[';
  private items: unknown[] = [];

  /** Returns the next text, if one is ready. */
  add(item: unknown): string | undefined {
    const piece = this.items.length < PIECE_ITEMS ? undefined : this.end().slice(0, -1);
    if (piece !== undefined) [this.opening, this.items] = [',', []];
    this.items.push(item);
    return piece;
  }

  /** Returns the last text. */
  end(): string {
    return this.opening + JSON.stringify(this.items).slice(1);
  }
}

export function* jsonPieces(items: Iterable<unknown>): Generator<string> {
  const writer = new ArrayWriter();
  for (const item of items) {
    const piece = writer.add(item);
    if (piece !== undefined) yield piece;
  }
  yield writer.end();
}

/** Yields the items of a JSON array. `lastItem` finds the comma before the last item that starts in some bytes, or gives -1. */
export function* jsonItems(chunks: Iterable<Buffer>, lastItem: (bytes: Buffer) => number): Generator {
  // It starts at the opening bracket, or at the comma before an item.
  let rest: Buffer = Buffer.alloc(0);
  for (const chunk of chunks) {
    rest = Buffer.concat([rest, chunk]);
    const end = lastItem(rest);
    if (end <= 0) continue;
    yield* JSON.parse(`[${rest.toString('utf8', 1, end)}]`) as unknown[];
    rest = rest.subarray(end);
  }
  yield* JSON.parse(`[${rest.toString('utf8', 1)}`) as unknown[];
}
