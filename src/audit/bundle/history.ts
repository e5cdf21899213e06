/** Checks that a bundle's events are those of its signed head, and folds them under the same rules as a ledger's. */
import type { WithheldFile } from '../../events/statements.js';
import { upcast } from '../../events/upcast.js';
import type { LedgerEvent } from '../../events/vocabulary.js';
import type { BlobSource } from '../../ledger/blobs.js';
import { foldStored, foldWithGaps } from '../../ledger/replay.js';
import { isKeyEvent } from '../../projections/run/keys.js';
import { planOf } from '../../projections/run/rules.js';
import { type LedgerState, type RunState } from '../../projections/run/state.js';
import { emptyState } from '../../projections/table/run-table.js';
import {
  alteredEvent,
  blake3Hex,
  MAX_BODY_BYTES,
  NO_PREVIOUS_HASH,
  type AlteredEvent,
} from '../../proofs/chain.js';
import { leafHash, TreeEdge } from '../../proofs/merkle.js';
import { NoteError } from '../../proofs/signed-note.js';
import { parseTreeHead, type TreeHead } from '../../proofs/tree-head.js';
import type { RulesByRecipe, RunHistory } from '../../recipes/recipe.js';
import { Ancestry, type History } from '../ancestry/ancestry.js';
import { eventChecker } from '../ledger/events.js';
import { blobsNamedBy } from '../ledger/named-blobs.js';
import { headProblem, type LogView } from '../trust.js';
import type { BundleFile } from './file.js';

function* storedEvents(file: BundleFile): Generator<{ event: LedgerEvent; body: Buffer }> {
  for (const leaves of file.leaves()) {
    if ('body' in leaves)
      yield { event: JSON.parse(leaves.body.toString()) as LedgerEvent, body: leaves.body };
  }
}

/** Call only after `checkIntegrity` has passed. */
export function foldBundle(file: BundleFile, recipes: RulesByRecipe): LedgerState {
  const state = emptyState();
  const checkEvent = eventChecker(file, recipes);
  const fold = file.header.run === null ? foldStored : foldWithGaps;
  const unnamed = new Set(file.blobs.keys());
  for (const stored of storedEvents(file)) {
    fold(state, stored, file.json, (event, before, body) => {
      checkEvent(event, before, body);
      for (const { digest } of blobsNamedBy(event)) unnamed.delete(digest);
    });
  }
  const [stray] = unnamed;
  if (stray !== undefined) throw file.altered(`it holds the blob ${stray}, which no event names`);
  return state;
}

/** Call only on a bundle that has passed. */
export function bundleHistory(file: BundleFile): History {
  return {
    blobs: file,
    fold(inspect) {
      const state = emptyState();
      for (const stored of storedEvents(file)) foldWithGaps(state, stored, file.json, inspect);
      return state;
    },
  };
}

export function ancestryOf(file: BundleFile): Ancestry {
  return new Ancestry(bundleHistory(file));
}

/** Returns the files that a bundle leaves out of a run, given the event just before its `run.exported`. */
export function withheldBy(event: LedgerEvent | undefined, blobs: BlobSource): WithheldFile[] {
  return event?.type === 'evidence.withheld' ? (blobs.json(event.data.files) as WithheldFile[]) : [];
}

export function* eventsIn(file: BundleFile): Generator<LedgerEvent> {
  for (const { event } of storedEvents(file)) yield upcast(event);
}

export function readHistory(file: BundleFile, run: RunState, through = Infinity): RunHistory {
  function* events(): Generator<LedgerEvent> {
    for (const event of eventsIn(file)) {
      if (event.seq > through) return;
      if (event.run === run.id) yield event;
    }
  }
  let { plan, folder } = run;
  for (const event of through === Infinity ? [] : events()) {
    if (event.type === 'run.created' || event.type === 'run.amended') plan = event.data.plan;
    if (event.type === 'run.created' || event.type === 'run.moved') folder = event.data.folder;
  }
  return { plan: planOf({ plan }, file.json), folder, events, blob: file.json };
}

export interface SignedBundle extends LogView {
  readonly head: TreeHead;
  readonly events: number;
  readonly last: LedgerEvent;
  /** How each run's events end. It is empty for a whole ledger. */
  readonly endings: ReadonlyMap<string, Ending>;
}

interface Ending {
  /** The seq of the run's first event. */
  readonly first: number;
  readonly last: LedgerEvent;
  /** The run's event just before its last, unless another stands between them. */
  readonly previous: LedgerEvent | undefined;
}

function parseEvent(body: Buffer, seq: number): LedgerEvent {
  if (body.length > MAX_BODY_BYTES) throw alteredEvent(seq, `it is longer than ${MAX_BODY_BYTES} bytes`);
  try {
    return JSON.parse(body.toString()) as LedgerEvent;
  } catch {
    throw alteredEvent(seq, 'its body is not JSON');
  }
}

class TreeBuilder {
  readonly edge = new TreeEdge();
  /** Folded from key events only. */
  readonly state = emptyState();
  events = 0;
  last: LedgerEvent | undefined;
  readonly endings = new Map<string, Ending>();
  /** The seq of the last event that is left out. */
  lastSkipped = 0;
  /** Unknown after a stretch of other runs' events. */
  private previousHash: string | undefined = NO_PREVIOUS_HASH;

  constructor(private readonly file: BundleFile) {}

  skip(width: number, root: string): void {
    const seq = this.edge.size + 1;
    if (this.file.header.run === null || seq === 1) throw alteredEvent(seq, 'it is missing');
    if (!this.edge.accepts(width)) throw alteredEvent(seq, 'it is missing, or its proof is out of place');
    this.edge.append(Buffer.from(root, 'hex'), width);
    this.previousHash = undefined;
    this.lastSkipped = this.edge.size;
  }

  add(body: Buffer): void {
    const { bundle: version, run } = this.file.header;
    const seq = this.edge.size + 1;
    const event = parseEvent(body, seq);
    if (event.seq !== seq)
      throw alteredEvent(seq, `it is missing, and event ${event.seq} stands in its place`);
    if (event.prev !== (this.previousHash ?? event.prev))
      throw alteredEvent(Math.max(1, seq - 1), `its hash is not the one that event ${seq} names`);
    if (event.run === null) {
      if (isKeyEvent(event)) foldWithGaps(this.state, { event, body }, this.file.json);
    } else if (run !== null) {
      if (version === 1 && event.run !== run) throw foreignEvent(seq, event.run, run);
      this.addToRun(event.run, event);
    }
    this.edge.append(leafHash(body));
    this.previousHash = blake3Hex(body);
    this.events++;
    this.last = event;
  }

  private addToRun(run: string, event: LedgerEvent): void {
    const { first = event.seq, last } = this.endings.get(run) ?? {};
    const expected = (last?.n ?? 0) + 1;
    if (event.n !== expected) {
      const whose = run === this.file.header.run ? "the run's" : `run ${run}'s`;
      throw this.file.altered(
        `${whose} event number ${expected} is missing, before event ${event.seq} of the ledger`,
      );
    }
    this.endings.set(run, { first, last: event, previous: last?.seq === event.seq - 1 ? last : undefined });
  }
}

function foreignEvent(seq: number, owner: string, run: string): AlteredEvent {
  return alteredEvent(seq, `it belongs to run ${owner}, but the bundle is of run ${run}`);
}

/** Checks that the bundle has the runs that its export names, and that no skip can hide their later events. */
function checkEndings(
  file: BundleFile,
  run: string,
  { last, endings, lastSkipped }: TreeBuilder,
  size: number,
): void {
  if (last?.type !== 'run.exported' || last.run !== run || last.seq !== size) {
    throw file.altered(
      "its signed head does not end in the run's export, so later events of the run may be cut off",
    );
  }
  const ancestors = new Set(Array.isArray(last.data.ancestors) ? last.data.ancestors : []);
  if ((file.header.bundle === 1) !== (ancestors.size === 0))
    throw file.altered("its version does not fit the run's export");
  for (const [id, { first }] of endings)
    if (id !== run && !ancestors.has(id)) throw foreignEvent(first, id, run);
  for (const id of ancestors) {
    const end = endings.get(id)?.last;
    if (end?.type !== 'run.exported' || end.seq < lastSkipped)
      throw file.altered(`the events of the ancestor ${id} are missing or cut off`);
  }
}

function parseHead(file: BundleFile): TreeHead {
  try {
    return parseTreeHead(file.header.head);
  } catch (error) {
    throw error instanceof NoteError ? file.altered(`its head is malformed: ${error.message}`) : error;
  }
}

/** Checks the events against the head, and that none of the run's is left out. `sizes` are those of kept heads. */
export function checkIntegrity(file: BundleFile, sizes: readonly number[]): SignedBundle {
  const head = parseHead(file);
  const builder = new TreeBuilder(file);
  const { edge, state } = builder;
  const roots = new Map<number, Buffer>();
  const wanted = new Set([...sizes, head.size]);
  for (const leaves of file.leaves()) {
    if ('body' in leaves) builder.add(leaves.body);
    else builder.skip(leaves.skip, leaves.root);
    if (edge.size > head.size)
      throw file.altered(`it goes on past the ${head.size} events of its signed head`);
    if (wanted.has(edge.size)) roots.set(edge.size, edge.root());
  }

  const { last, endings, events } = builder;
  const view: LogView = { state, size: edge.size, rootAt: (size) => roots.get(size) };
  const cause = last ? headProblem(head, view) : 'it holds no event';
  if (cause !== undefined || !last) throw file.altered(String(cause));
  if (file.header.run !== null) checkEndings(file, file.header.run, builder, head.size);
  return { ...view, head, events, last, endings };
}
