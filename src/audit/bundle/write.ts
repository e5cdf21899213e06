/** Writes a bundle of the events up to a signed head. It needs only read access to the ledger. */
import { closeSync, openSync, writeFileSync } from 'node:fs';
import { TritiumError } from '../../errors.js';
import type { WithheldFile } from '../../events/statements.js';
import { upcast } from '../../events/upcast.js';
import type { LedgerEvent } from '../../events/vocabulary.js';
import { describeDifference } from '../../evidence/comparison.js';
import { DoubleHasher, evidenceFiles, matchingDigest, type EvidenceFile } from '../../evidence/files.js';
import { FileLocator } from '../../evidence/locator.js';
import { replay, spanHasher } from '../../ledger/replay.js';
import type { EventStore } from '../../ledger/store.js';
import { displayPath } from '../../platform/files/names.js';
import { statIfPresent } from '../../platform/files/paths.js';
import { readChunks } from '../../platform/hashing/digest.js';
import { openAttempt, type RunState } from '../../projections/run/state.js';
import type { StoredEvent } from '../../proofs/chain.js';
import { completeSubtrees, type SpanHasher } from '../../proofs/merkle.js';
import type { TreeHead } from '../../proofs/tree-head.js';
import type { ContentStore } from '../../store/content-store.js';
import { blobsNamedBy } from '../ledger/named-blobs.js';
import type { Header, Part } from './file.js';
import { withheldBy } from './history.js';

const FLUSH_BYTES = 1 << 20;

export interface BundleContents {
  readonly run: string | null;
  /** The runs that the export names as its ancestors. */
  readonly ancestors: readonly string[];
  readonly head: TreeHead;
  readonly evidence: boolean;
  /** The sizes of earlier heads that the bundle must hold proofs for. */
  readonly earlier: readonly number[];
}

export type BundledFile = EvidenceFile & { readonly bytes: number; readonly run: string };
export type LeftOutFile = WithheldFile & { readonly run: string };

/** The evidence that went into a bundle, and what stayed out. */
export interface WrittenEvidence {
  readonly files: BundledFile[];
  readonly withheld: LeftOutFile[];
}

type Line = Header | Part | Buffer;

class BufferedWriter {
  private pending: Buffer[] = [];
  private pendingBytes = 0;

  constructor(private readonly fd: number) {}

  line(value: Line): void {
    const bytes = Buffer.isBuffer(value) ? value : Buffer.from(JSON.stringify(value));
    this.pending.push(bytes, Buffer.from('\n'));
    if ((this.pendingBytes += bytes.length) >= FLUSH_BYTES) this.flush();
  }

  raw(bytes: Buffer): void {
    this.flush();
    writeFileSync(this.fd, bytes);
  }

  flush(): void {
    if (this.pending.length > 0) writeFileSync(this.fd, Buffer.concat(this.pending));
    [this.pending, this.pendingBytes] = [[], 0];
  }
}

function parseRow({ body }: StoredEvent): LedgerEvent {
  return upcast(JSON.parse(body.toString()) as LedgerEvent);
}

/** Merges lists of rows that are each in order. */
function* merged(lists: readonly Iterable<StoredEvent>[]): Generator<StoredEvent, void> {
  const cursors = lists.map((rows) => {
    const iterator = rows[Symbol.iterator]() as Iterator<StoredEvent, undefined>;
    return { iterator, row: iterator.next().value };
  });
  for (;;) {
    const first = cursors.reduce((best, each) =>
      (each.row?.seq ?? Infinity) < (best.row?.seq ?? Infinity) ? each : best,
    );
    if (!first.row) return;
    yield first.row;
    first.row = first.iterator.next().value;
  }
}

/** Yields the runs' rows in order, with the key events and any recovery that one of the runs began from. */
function bundledRows(store: EventStore, { run, ancestors, head }: BundleContents): Iterable<StoredEvent> {
  const through = head.size;
  if (run === null) return store.rows({ through });
  const runs = [run, ...ancestors];
  const predecessors = runs.map((id) => {
    const [created] = store.events({ run: id, through });
    return created?.type === 'run.created' ? created.data.carry?.run : undefined;
  });
  const ledgerRows = [...store.rows({ run: null, through })].filter((row) => {
    const { type, data } = parseRow(row);
    return type !== 'anchor.superseded' || predecessors.includes(data.marks.run);
  });
  return merged([ledgerRows, ...runs.map((id) => store.rows({ run: id, through }))]);
}

function* eventLines(store: EventStore, hashOf: SpanHasher, contents: BundleContents): Generator<Line> {
  const blobsWritten = new Set<string>();
  const cuts = contents.earlier.toSorted((left, right) => left - right);
  let size = 0;
  for (const row of bundledRows(store, contents)) {
    for (const end of [...cuts.filter((cut) => cut > size && cut < row.seq - 1), row.seq - 1]) {
      for (const span of completeSubtrees({ start: size, end }))
        yield { skip: span.end - span.start, root: hashOf(span).toString('hex') };
      size = end;
    }
    for (const { digest: blob } of blobsNamedBy(parseRow(row))) {
      if (!blobsWritten.has(blob)) yield { blob, text: store.blobs.text(blob) };
      blobsWritten.add(blob);
    }
    yield row.body;
    size = row.seq;
  }
}

/** Copies a file into the bundle while checking its digest, and returns its size. */
async function writeFile(
  output: BufferedWriter,
  run: RunState,
  locator: FileLocator,
  file: EvidenceFile,
): Promise<number> {
  const { subject, digest } = file;
  const path = locator.pathOf(file);
  const hasher = new DoubleHasher();
  const stats = statIfPresent(path);
  const [isPresent, bytes] = [stats?.isFile() === true, Number(stats?.size)];
  if (isPresent) {
    output.line({ file: digest, bytes });
    await readChunks(path, (chunk) => {
      hasher.update(chunk);
      output.raw(chunk);
    });
    output.line(Buffer.alloc(0));
  }
  const found = isPresent ? matchingDigest(digest, hasher.digests()) : null;
  if (found === digest) return bytes;
  if (subject === 'input' && locator.copies.kept.has(digest))
    throw locator.contents.damaged(digest, displayPath(file.path));
  const remedy = openAttempt(run) ? 'pause the run first' : 'put it back';
  throw new TritiumError(
    'altered',
    `the ${subject} ${describeDifference({ path, expected: digest, found })}; ${remedy}, or leave out --evidence`,
  );
}

async function writeEvidence(
  output: BufferedWriter,
  home: Parameters<typeof FileLocator.of>[0],
  runs: readonly RunState[],
  { size }: TreeHead,
): Promise<WrittenEvidence> {
  const { store } = home;
  // Each run has at most two closing events, and one commit holds them all.
  const closing = [...store.events({ after: Math.max(0, size - 2 * runs.length), through: size })];
  const written: WrittenEvidence = { files: [], withheld: [] };
  const sizes = new Map<string, number>();
  for (const run of runs) {
    const locator = FileLocator.of(home, run);
    const previous = closing[closing.findLastIndex((event) => event.run === run.id) - 1];
    const withheld = withheldBy(previous?.run === run.id ? previous : undefined, store.blobs);
    const leftOut = new Set(withheld.map(({ digest, path }) => `${digest} ${path}`));
    // A file may be in two inputs, or in an output and a checkpoint.
    const listed = new Set<string>();
    for (const file of evidenceFiles(run, store.blobs)) {
      if (leftOut.has(`${file.digest} ${file.path}`)) continue;
      const bytes = sizes.get(file.digest) ?? (await writeFile(output, run, locator, file));
      sizes.set(file.digest, bytes);
      if (listed.size < listed.add(file.path).size) written.files.push({ ...file, bytes, run: run.id });
    }
    for (const file of withheld) if (!listed.has(file.path)) written.withheld.push({ ...file, run: run.id });
  }
  return written;
}

export async function writeBundle(
  path: string,
  store: EventStore,
  copies: ContentStore,
  contents: BundleContents,
): Promise<WrittenEvidence> {
  const { run, ancestors, head, evidence } = contents;
  const { state, tree } = replay(store, { through: head.size });
  const fd = openSync(path, 'w');
  try {
    const output = new BufferedWriter(fd);
    output.line(
      run !== null && ancestors.length > 0
        ? { bundle: 2, run, head: head.note }
        : { bundle: 1, run, head: head.note },
    );
    for (const line of eventLines(store, spanHasher(store, tree), contents)) output.line(line);
    const runs = evidence ? [run ?? '', ...ancestors].flatMap((id) => state.runs.get(id) ?? []) : [];
    const written = await writeEvidence(output, { state, store, contents: copies }, runs, head);
    output.line({ end: true });
    output.flush();
    return written;
  } finally {
    closeSync(fd);
  }
}
