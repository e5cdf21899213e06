/**
 * A ledger's tree as it is held in memory: the root of each full tile of leaves, and the edge of the last.
 * Appending then writes nothing, and any proof needs the bodies of at most two tiles.
 */
import { HASH_BYTES, leftWidth, nodeHash, TreeEdge, type Span, type SpanHasher } from './merkle.js';

const TILE_LEAVES = 1024;
const MOST_CACHED_TILES = 4;

export interface EncodedTree {
  readonly size: number;
  /** In base64: each tile's root, then the last tile's edge. */
  readonly hashes: string;
}

export class TiledTree {
  private readonly tiles: Buffer[] = [];
  private readonly ofTiles = new TreeEdge();
  private lastTile = new TreeEdge();

  static decode({ size, hashes }: EncodedTree): TiledTree {
    const bytes = Buffer.from(hashes, 'base64');
    const all = Array.from({ length: bytes.length / HASH_BYTES }, (_, index) =>
      bytes.subarray(index * HASH_BYTES, (index + 1) * HASH_BYTES),
    );
    const tree = new TiledTree();
    for (const tile of all.splice(0, Math.floor(size / TILE_LEAVES))) tree.addTile(tile);
    tree.lastTile = new TreeEdge(size % TILE_LEAVES, all);
    return tree;
  }

  encode(): EncodedTree {
    return {
      size: this.size,
      hashes: Buffer.concat([...this.tiles, ...this.lastTile.hashes]).toString('base64'),
    };
  }

  get size(): number {
    return this.tiles.length * TILE_LEAVES + this.lastTile.size;
  }

  append(leaf: Buffer): void {
    this.lastTile.append(leaf);
    if (this.lastTile.size < TILE_LEAVES) return;
    this.addTile(this.lastTile.root());
    this.lastTile = new TreeEdge();
  }

  root(): Buffer {
    return new TreeEdge(this.size, [...this.ofTiles.hashes, ...this.lastTile.hashes]).root();
  }

  /** Hashes any subtree of this tree or of an earlier one. `readLeaves` gives a span's leaf hashes. */
  hasher(readLeaves: (span: Span) => Buffer[]): SpanHasher {
    const cache = new Map<number, Buffer[]>();
    const leafAt = (index: number): Buffer => {
      const start = index - (index % TILE_LEAVES);
      if (cache.size > MOST_CACHED_TILES) cache.clear();
      const leaves = cache.get(start) ?? readLeaves({ start, end: Math.min(start + TILE_LEAVES, this.size) });
      cache.set(start, leaves);
      const leaf = leaves[index - start];
      if (!leaf) throw new RangeError(`the tree has no leaf ${index}`);
      return leaf;
    };
    const hashOf: SpanHasher = ({ start, end }) => {
      if (end - start <= 1) return leafAt(start);
      const tile = end - start === TILE_LEAVES ? this.tiles[start / TILE_LEAVES] : undefined;
      const middle = start + leftWidth(end - start);
      return tile ?? nodeHash(hashOf({ start, end: middle }), hashOf({ start: middle, end }));
    };
    return hashOf;
  }

  private addTile(root: Buffer): void {
    this.tiles.push(root);
    this.ofTiles.append(root);
  }
}
