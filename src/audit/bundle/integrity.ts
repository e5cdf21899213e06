/** Shows that a bundle's events are those of its signed head, and that none of the run's is left out. */
import type { LedgerEvent } from '../../events/vocabulary.js';
import { foldAlone } from '../../ledger/replay.js';
import { isKeyEvent } from '../../projections/run/keys.js';
import { emptyState } from '../../projections/run/state.js';
import { alteredEvent, blake3Hex, MAX_BODY_BYTES, NO_PREVIOUS_HASH } from '../../proofs/chain.js';
import { leafHash, TreeEdge } from '../../proofs/merkle.js';
import { NoteError } from '../../proofs/signed-note.js';
import { parseTreeHead, type TreeHead } from '../../proofs/tree-head.js';
import { headProblem, type LogView } from '../trust.js';
import type { BundleFile } from './file.js';

export interface SignedBundle extends LogView {
  readonly head: TreeHead;
  readonly events: number;
  readonly last: LedgerEvent;
  /** The event before the last, unless that one is left out. */
  readonly previous: LedgerEvent | undefined;
}

function eventIn(body: Buffer, seq: number): LedgerEvent {
  if (body.length > MAX_BODY_BYTES) throw alteredEvent(seq, `it is longer than ${MAX_BODY_BYTES} bytes`);
  try {
    return JSON.parse(body.toString()) as LedgerEvent;
  } catch {
    throw alteredEvent(seq, 'its body is not JSON');
  }
}

class Walk {
  readonly edge = new TreeEdge();
  /** Folded from the keys' events alone. */
  readonly state = emptyState();
  events = 0;
  last: LedgerEvent | undefined;
  previous: LedgerEvent | undefined;
  private ofRun = 0;
  /** Unknown after a stretch of other runs' events. */
  private previousHash: string | undefined = NO_PREVIOUS_HASH;

  constructor(private readonly file: BundleFile) {}

  skip(width: number, root: string): void {
    const seq = this.edge.size + 1;
    if (this.file.header.run === null || seq === 1) throw alteredEvent(seq, 'it is missing');
    if (!this.edge.accepts(width)) throw alteredEvent(seq, 'it is missing, or its proof is out of place');
    this.edge.append(Buffer.from(root, 'hex'), width);
    this.previousHash = undefined;
  }

  add(body: Buffer): void {
    const { run } = this.file.header;
    const seq = this.edge.size + 1;
    const event = eventIn(body, seq);
    if (event.seq !== seq)
      throw alteredEvent(seq, `it is missing, and event ${event.seq} stands in its place`);
    if (event.prev !== (this.previousHash ?? event.prev))
      throw alteredEvent(Math.max(1, seq - 1), `its hash is not the one that event ${seq} names`);
    if (event.run === null) {
      if (isKeyEvent(event)) foldAlone(this.state, { event, body }, this.file.json);
    } else if (run !== null && event.run !== run) {
      throw alteredEvent(seq, `it belongs to run ${event.run}, but the bundle is of run ${run}`);
    } else if (run !== null && event.n !== ++this.ofRun) {
      throw this.file.altered(
        `the run's event number ${this.ofRun} is missing, before event ${seq} of the ledger`,
      );
    }
    this.edge.append(leafHash(body));
    this.previousHash = blake3Hex(body);
    this.events++;
    this.previous = this.last?.seq === seq - 1 ? this.last : undefined;
    this.last = event;
  }
}

function headOf(file: BundleFile): TreeHead {
  try {
    return parseTreeHead(file.header.head);
  } catch (error) {
    throw error instanceof NoteError ? file.altered(`its head is malformed: ${error.message}`) : error;
  }
}

/** `sizes` are those of the heads that the bundle will be held to. */
export function checkIntegrity(file: BundleFile, sizes: readonly number[]): SignedBundle {
  const head = headOf(file);
  const walk = new Walk(file);
  const { edge, state } = walk;
  const roots = new Map<number, Buffer>();
  const wanted = new Set([...sizes, head.size]);
  for (const leaves of file.leaves()) {
    if ('body' in leaves) walk.add(leaves.body);
    else walk.skip(leaves.skip, leaves.root);
    if (edge.size > head.size)
      throw file.altered(`it goes on past the ${head.size} events of its signed head`);
    if (wanted.has(edge.size)) roots.set(edge.size, edge.root());
  }

  const { last, previous, events } = walk;
  const view: LogView = { state, size: edge.size, rootAt: (size) => roots.get(size) };
  const cause = last ? headProblem(head, view) : 'it holds no event';
  if (cause !== undefined || !last) throw file.altered(String(cause));
  if (file.header.run !== null && (last.type !== 'run.exported' || last.seq !== head.size)) {
    throw file.altered(
      "its signed head does not end in the run's export, so later events of the run may be cut off",
    );
  }
  return { ...view, head, events, last, previous };
}
