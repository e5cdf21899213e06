/**
 * A ledger's tree as it is held in memory: the root of each full tile of leaves, and the edge of the last.
 * Appending therefore writes nothing to disk, and any proof needs the bodies of at most two tiles.
 */
import { HASH_BYTES, leftWidth, nodeHash, TreeEdge, type Span, type SpanHasher } from './merkle.js';

export const TILE_LEAVES = 1024;
const MAX_CACHED_TILES = 4;
const MAX_CACHED_SUBTREES = 8192;

export interface EncodedTree {
  readonly size: number;
  /** In base64: each tile's root, then the last tile's edge. */
  readonly hashes: string;
}

function hashAt(hashes: Buffer, index: number): Buffer {
  return hashes.subarray(index * HASH_BYTES, (index + 1) * HASH_BYTES);
}

export class TiledTree {
  /** Each full tile's root, end to end. */
  private tiles: Buffer = Buffer.alloc(0);
  /** The tree over the tiles' roots. It is updated only in `root`, which most readers never call. */
  private readonly ofTiles = new TreeEdge();
  private lastTile = new TreeEdge();

  static decode({ size, hashes }: EncodedTree): TiledTree {
    const bytes = Buffer.from(hashes, 'base64');
    const tree = new TiledTree();
    tree.tiles = bytes.subarray(0, Math.floor(size / TILE_LEAVES) * HASH_BYTES);
    const rest = bytes.subarray(tree.tiles.length);
    const edge = Array.from({ length: rest.length / HASH_BYTES }, (_, index) => hashAt(rest, index));
    tree.lastTile = new TreeEdge(size % TILE_LEAVES, edge);
    return tree;
  }

  encode(): EncodedTree {
    return {
      size: this.size,
      hashes: Buffer.concat([this.tiles, ...this.lastTile.hashes]).toString('base64'),
    };
  }

  get size(): number {
    return this.tileCount * TILE_LEAVES + this.lastTile.size;
  }

  private get tileCount(): number {
    return this.tiles.length / HASH_BYTES;
  }

  append(leaf: Buffer): void {
    this.lastTile.append(leaf);
    if (this.lastTile.size < TILE_LEAVES) return;
    const root = this.lastTile.root();
    this.lastTile = new TreeEdge();
    this.appendTile(root);
  }

  appendTile(root: Uint8Array): void {
    if (this.lastTile.size > 0) throw new RangeError('a tile cannot follow part of one');
    this.tiles = Buffer.concat([this.tiles, root]);
  }

  root(): Buffer {
    while (this.ofTiles.size < this.tileCount) this.ofTiles.append(hashAt(this.tiles, this.ofTiles.size));
    return new TreeEdge(this.size, [...this.ofTiles.hashes, ...this.lastTile.hashes]).root();
  }

  /** Hashes any subtree of this tree or of an earlier one. `readLeaves` gives a span's leaf hashes. */
  hasher(readLeaves: (span: Span) => Buffer[]): SpanHasher {
    const cache = new Map<number, Buffer[]>();
    const leafAt = (index: number): Buffer => {
      const start = index - (index % TILE_LEAVES);
      if (cache.size > MAX_CACHED_TILES) cache.clear();
      const leaves = cache.get(start) ?? readLeaves({ start, end: Math.min(start + TILE_LEAVES, this.size) });
      cache.set(start, leaves);
      const leaf = leaves[index - start];
      if (!leaf) throw new RangeError(`the tree has no leaf ${index}`);
      return leaf;
    };
    // The trees of nearby sizes share nearly all their subtrees.
    const subtrees = new Map<string, Buffer>();
    const hashOf: SpanHasher = ({ start, end }) => {
      if (end - start <= 1) return leafAt(start);
      const isTile = end - start === TILE_LEAVES && start % TILE_LEAVES === 0 && end <= this.size;
      if (isTile) return hashAt(this.tiles, start / TILE_LEAVES);
      const middle = start + leftWidth(end - start);
      const key = `${start} ${end}`;
      const hash =
        subtrees.get(key) ?? nodeHash(hashOf({ start, end: middle }), hashOf({ start: middle, end }));
      if (subtrees.size >= MAX_CACHED_SUBTREES) subtrees.clear();
      subtrees.set(key, hash);
      return hash;
    };
    return hashOf;
  }
}
