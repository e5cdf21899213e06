/** The RFC 6962 tree over event bodies. Leaves count from 0, so event `seq` is leaf `seq - 1`. */
import { hash } from 'node:crypto';

export const HASH_BYTES = 32;
const LEAF_PREFIX = Buffer.of(0);
const node = Buffer.alloc(1 + 2 * HASH_BYTES, 1);

/** The leaves from `start` up to, but not including, `end`. */
export interface Span {
  readonly start: number;
  readonly end: number;
}

/** The root of the tree over a span's leaves. */
export type SpanHasher = (span: Span) => Buffer;

/** Going through a string puts the digest in Node's Buffer pool. A separate allocation costs more than the hashing. */
function sha256(bytes: Buffer): Buffer {
  return Buffer.from(hash('sha256', bytes, 'binary'), 'binary');
}

export function leafHash(body: Uint8Array): Buffer {
  return sha256(Buffer.concat([LEAF_PREFIX, body]));
}

export function nodeHash(left: Buffer, right: Buffer): Buffer {
  node.set(left, 1);
  node.set(right, 1 + HASH_BYTES);
  return sha256(node);
}

/**
 * The root over a power of two of leaves. `prefixedBody` gives a leaf's body after a zero byte. Digests stay strings
 * until the end, since a Buffer for each costs as much as the hashing.
 */
export function completeRoot({ start, end }: Span, prefixedBody: (leaf: number) => Uint8Array): Buffer {
  const rootOf = (first: number, width: number): string => {
    if (width === 1) return hash('sha256', prefixedBody(first), 'binary');
    node.write(rootOf(first, width / 2) + rootOf(first + width / 2, width / 2), 1, 'binary');
    return hash('sha256', node, 'binary');
  };
  return Buffer.from(rootOf(start, end - start), 'binary');
}

/** The width of the left subtree: the largest power of two below `width`. */
export function leftWidth(width: number): number {
  let left = 1;
  while (2 * left < width) left *= 2;
  return left;
}

/** The fewest complete subtrees that cover a span, from left to right. */
export function* completeSubtrees({ start, end }: Span): Generator<Span> {
  for (let at = start; at < end;) {
    let width = 1;
    while (at % (2 * width) === 0 && at + 2 * width <= end) width *= 2;
    yield { start: at, end: (at += width) };
  }
}

/** The right edge of a growing tree: one hash for each bit of its size, which is all that a root needs. */
export class TreeEdge {
  constructor(
    public size = 0,
    readonly hashes: Buffer[] = [],
  ) {}

  /** Whether a complete subtree of this many leaves can come next. */
  accepts(width: number): boolean {
    return width >= 1 && leftWidth(width + 1) === width && this.size % width === 0;
  }

  /** Appends a leaf's hash, or the root of a complete subtree. */
  append(subtree: Buffer, width = 1): void {
    let merged = subtree;
    for (let position = this.size / width; position % 2 === 1; position = (position - 1) / 2) {
      merged = nodeHash(this.hashes.pop() ?? merged, merged);
    }
    this.hashes.push(merged);
    this.size += width;
  }

  root(): Buffer {
    if (this.size === 0) return hash('sha256', '', 'buffer');
    return this.hashes.reduceRight((right, left) => nodeHash(left, right));
  }
}

/** A step down from the root: the half that was not taken, and on which side it lies. */
interface Sibling extends Span {
  readonly isLeft: boolean;
}

/** Descends towards leaf `boundary - 1` until `arrived`. Returns that node and its path's siblings, lowest first. */
function descend(size: number, boundary: number, arrived: (at: Span) => boolean): [Span, Sibling[]] {
  const siblings: Sibling[] = [];
  let at: Span = { start: 0, end: size };
  while (!arrived(at)) {
    const middle = at.start + leftWidth(at.end - at.start);
    const [left, right] = [
      { start: at.start, end: middle },
      { start: middle, end: at.end },
    ];
    siblings.unshift(boundary <= middle ? { ...right, isLeft: false } : { ...left, isLeft: true });
    at = boundary <= middle ? left : right;
  }
  return [at, siblings];
}

/** RFC 6962, section 2.1.1. `index` must be below `size`. */
export function proveInclusion(at: { index: number; size: number }, hashOf: SpanHasher): Buffer[] {
  const [, siblings] = descend(at.size, at.index + 1, ({ start, end }) => end - start <= 1);
  return siblings.map(hashOf);
}

/** RFC 6962, section 2.1.2. `older` must be at most `newer`. Every tree extends the empty one, with no proof. */
export function proveConsistency(sizes: { older: number; newer: number }, hashOf: SpanHasher): Buffer[] {
  if (sizes.older === 0) return [];
  const [last, siblings] = descend(sizes.newer, sizes.older, ({ end }) => end <= sizes.older);
  return (last.start === 0 ? siblings : [last, ...siblings]).map(hashOf);
}

export interface SizedRoot {
  readonly size: number;
  readonly root: Buffer;
}

function wellFormed(size: number, hashes: readonly Buffer[]): boolean {
  return Number.isSafeInteger(size) && hashes.every(({ length }) => length === HASH_BYTES);
}

function climb(
  from: Buffer,
  siblings: readonly Sibling[],
  proof: readonly Buffer[],
  leftOnly = false,
): Buffer {
  return proof.reduce((reached, sibling, level) => {
    if (siblings[level]?.isLeft) return nodeHash(sibling, reached);
    return leftOnly ? reached : nodeHash(reached, sibling);
  }, from);
}

export function checkInclusion(
  leaf: { index: number; hash: Buffer },
  tree: SizedRoot,
  proof: readonly Buffer[],
): boolean {
  if (!wellFormed(tree.size, [leaf.hash, ...proof]) || leaf.index < 0 || leaf.index >= tree.size)
    return false;
  const [, siblings] = descend(tree.size, leaf.index + 1, ({ start, end }) => end - start <= 1);
  return siblings.length === proof.length && climb(leaf.hash, siblings, proof).equals(tree.root);
}

export function checkConsistency(
  { older, newer }: { older: SizedRoot; newer: SizedRoot },
  proof: readonly Buffer[],
): boolean {
  if (!wellFormed(newer.size, [older.root, ...proof]) || older.size < 1 || older.size > newer.size)
    return false;
  const [last, siblings] = descend(newer.size, older.size, ({ end }) => end <= older.size);
  const [first, ...path] = last.start === 0 ? [older.root, ...proof] : proof;
  return (
    first !== undefined &&
    siblings.length === path.length &&
    climb(first, siblings, path, true).equals(older.root) &&
    climb(first, siblings, path).equals(newer.root)
  );
}
