import { existsSync } from 'node:fs';
import type Database from 'better-sqlite3';
import { errorCode } from '../errors.js';
import { upcast } from '../events/upcast.js';
import type { EventData, EventType, LedgerEvent } from '../events/vocabulary.js';
import type { Home } from '../platform/home.js';
import { planOf } from '../projections/run/rules.js';
import type { RunState } from '../projections/run/state.js';
import { alteredEvent, blake3Hex, type StoredEvent } from '../proofs/chain.js';
import type { RunHistory } from '../recipes/recipe.js';
import { Blobs } from './blobs.js';
import {
  connect,
  openForReading,
  refuseNewerSchema,
  schemaDifferences,
  translateCorruption,
  type Connection,
} from './database.js';
import type { Tip } from './last-commit.js';
import { SNAPSHOT_VERSION, type StoredSnapshot } from './snapshots.js';
import type { StoreLocation } from './threads.js';

const PAGE_ROWS = 1000;
// Bodies are read as bytes: decoding would hide an edit that leaves invalid UTF-8.
const COLUMNS = 'seq, CAST(body AS BLOB) AS body, lower(hex(hash)) AS hash';
/** A canonical body ends in its type and version. Searching there is several times faster than the `type` column. */
const BODY_END = 'substr(CAST(body AS BLOB), -48)';

export interface Range {
  readonly after?: number;
  readonly through?: number;
}

/** Every event in the range, or one run's, or with null the ledger's own. */
export interface EventQuery extends Range {
  readonly run?: string | null;
}

interface JoinedRows {
  readonly count: number | null;
  readonly bodies: Buffer | null;
  readonly hashes: string | null;
}

/** The queries over a ledger. They read in pages, so none holds a statement open while its caller works. */
export class EventStore {
  /** Preparing a statement takes longer than finding one row, so those that `verify` runs for each run are kept. */
  private hashQuery: Database.Statement<[number], string> | undefined;
  private pageQuery: Database.Statement<[number], Buffer> | undefined;

  constructor(
    private readonly db: Connection,
    readonly blobs: Blobs,
  ) {}

  /** A file that was created but never migrated has no tables. */
  private hasTable(name: string): boolean {
    return (
      this.db.prepare("SELECT 1 FROM sqlite_schema WHERE type = 'table' AND name = ?").get(name) !== undefined
    );
  }

  private *page(condition: string, values: (string | null)[], range: Range): Generator<StoredEvent> {
    if (!this.hasTable('events')) return;
    const query = this.db.prepare<unknown[], StoredEvent>(
      `SELECT ${COLUMNS} FROM events WHERE ${condition} AND seq > ? AND seq <= ? ORDER BY seq LIMIT ${PAGE_ROWS}`,
    );
    for (let after = range.after ?? Number.MIN_SAFE_INTEGER; ;) {
      const rows = query.all(...values, after, range.through ?? Number.MAX_SAFE_INTEGER);
      yield* rows;
      const last = rows[PAGE_ROWS - 1];
      if (!last) return;
      after = last.seq;
    }
  }

  private *decode(rows: Iterable<StoredEvent>): Generator<LedgerEvent> {
    for (const { seq, body, hash } of rows) {
      if (blake3Hex(body) !== hash) throw alteredEvent(seq, 'its body does not match its hash');
      yield upcast(JSON.parse(body.toString()) as LedgerEvent);
    }
  }

  rows({ run, ...range }: EventQuery = {}): Iterable<StoredEvent> {
    return run === undefined ? this.page('TRUE', [], range) : this.page('run IS ?', [run], range);
  }

  events(selection: EventQuery = {}): Iterable<LedgerEvent> {
    return this.decode(this.rows(selection));
  }

  records(run: string, after: number): Iterable<LedgerEvent<'stage.record'>> {
    const rows = this.page("run = ? AND type = 'stage.record'", [run], { after });
    return this.decode(rows) as Iterable<LedgerEvent<'stage.record'>>;
  }

  ofTypes(run: string, types: readonly EventType[]): Iterable<LedgerEvent> {
    return this.decode(
      this.page(`run = ? AND type IN (${types.map(() => '?').join()})`, [run, ...types], {}),
    );
  }

  /** Newest first: up to `count` of a run's events that have this value, among its newest `within` of any type. */
  newest<Type extends EventType>(
    run: string,
    type: Type,
    [key, value]: readonly [keyof EventData<Type> & string, string | number],
    { count, within = -1 }: { readonly count: number; readonly within?: number },
  ): LedgerEvent<Type>[] {
    const query = `SELECT ${COLUMNS} FROM events WHERE run = @run AND type = @type AND json_extract(body, @path) = @value
      AND seq > coalesce((SELECT seq FROM events WHERE run = @run AND @within >= 0 ORDER BY seq DESC LIMIT 1 OFFSET @within), 0)
      ORDER BY seq DESC LIMIT @count`;
    const rows = this.db
      .prepare<object, StoredEvent>(query)
      .all({ run, type, path: `$.data.${key}`, value, count, within });
    return [...this.decode(rows)] as LedgerEvent<Type>[];
  }

  /** Newest first: up to `count` of a run's events before a seq whose type starts with `prefix`. */
  before(run: string, seq: number, prefix: string, count: number): LedgerEvent[] {
    const query = `SELECT ${COLUMNS} FROM events WHERE run = ? AND seq < ? AND instr(${BODY_END}, CAST(? AS BLOB))
      ORDER BY seq DESC LIMIT ?`;
    return [
      ...this.decode(
        this.db.prepare<unknown[], StoredEvent>(query).all(run, seq, `"type":"${prefix}`, count),
      ),
    ];
  }

  /** A run's events, but of its metrics and progress reports only about one in `stride`, evenly scattered. */
  sample(run: string, range: Range, stride: number): Iterable<LedgerEvent> {
    const isNot = (type: EventType): string => `NOT instr(${BODY_END}, CAST('"type":"${type}"' AS BLOB))`;
    // Every nth event could always be of the same metric. Multiples of the golden ratio fall into no such rhythm.
    const isPicked = `seq * 2654435769 % 4294967296 < ${Math.ceil(2 ** 32 / stride)}`;
    const condition = `run = ? AND (${isPicked} OR ${isNot('stage.metric')} AND ${isNot('stage.progress')})`;
    return this.decode(this.page(condition, [run], range));
  }

  /** The seqs of a run's first event and of its last one up to `through`. */
  extent(run: string, through: number): { first: number; last: number } {
    const query = `SELECT (SELECT min(seq) FROM events WHERE run = @run) AS first,
      (SELECT max(seq) FROM events WHERE run = @run AND seq <= @through) AS last`;
    return this.db.prepare(query).get({ run, through }) as { first: number; last: number };
  }

  /** Returns a range of events as one row, which is several times cheaper to fetch. `count` leaves out empty bodies. */
  joinedRows({ after, through }: Required<Range>): JoinedRows {
    const query = `SELECT sum(octet_length(body) > 0) AS count, CAST(group_concat(body, char(10)) AS BLOB) AS bodies,
      lower(group_concat(hex(hash))) AS hashes FROM events WHERE seq > ? AND seq <= ?`;
    return this.db.prepare(query).get(after, through) as JoinedRows;
  }

  /** Where another thread can open the same file, which may be a private copy. */
  get location(): StoreLocation {
    return { ledger: this.db.name, blobs: this.blobs.folder };
  }

  /** Reads the last seq and its signature in one statement, so that no commit can come between them. */
  tip(): Tip {
    if (!this.hasTable('events')) return { seq: 0, note: null };
    const note = this.hasTable('last_commit') ? '(SELECT CAST(note AS TEXT) FROM last_commit)' : 'NULL';
    const query = `SELECT coalesce((SELECT max(seq) FROM events), 0) AS seq, ${note} AS note`;
    return this.db.prepare(query).get() as Tip;
  }

  hashAt(seq: number): string | undefined {
    if (!this.hashQuery && !this.hasTable('events')) return undefined;
    this.hashQuery ??= this.db
      .prepare<[number], string>('SELECT lower(hex(hash)) FROM events WHERE seq = ?')
      .pluck();
    return this.hashQuery.get(seq);
  }

  /** A run's history up to an event, with the plan and folder that it had then. */
  history(run: RunState, through: number): RunHistory {
    let { plan, folder } = run;
    const changes = "run = ? AND type IN ('run.created', 'run.amended', 'run.moved')";
    // The current plan and folder apply unless they changed after that event.
    const [later] = this.page(changes, [run.id], { after: through });
    for (const event of later ? this.decode(this.page(changes, [run.id], { through })) : []) {
      if (event.type === 'run.created' || event.type === 'run.amended') plan = event.data.plan;
      if (event.type === 'run.created' || event.type === 'run.moved') folder = event.data.folder;
    }
    return {
      plan: planOf({ plan }, this.blobs.json),
      folder,
      events: () => this.events({ run: run.id, through }),
      blob: this.blobs.json,
    };
  }

  snapshot(): StoredSnapshot | undefined {
    if (!this.hasTable('snapshots')) return undefined;
    return this.db
      .prepare<[number], StoredSnapshot>(
        'SELECT seq, state, note FROM snapshots WHERE version = ? ORDER BY seq DESC',
      )
      .get(SNAPSHOT_VERSION);
  }

  /** Undefined if there is no such page, or SQLite finds it damaged. */
  archivePage(row: number): Buffer | undefined {
    try {
      this.pageQuery ??= this.db
        .prepare<[number], Buffer>('SELECT CAST(page AS BLOB) FROM archive WHERE id = ?')
        .pluck();
      return this.pageQuery.get(row);
    } catch (error) {
      if (/^SQLITE_(CORRUPT|ERROR)/.test(errorCode(error) ?? '')) return undefined;
      throw error;
    }
  }

  /** It changes whenever the archive does. */
  newestArchivePage(): number {
    if (!this.hasTable('archive')) return 0;
    return this.db.prepare<[], number | null>('SELECT max(id) FROM archive').pluck().get() ?? 0;
  }

  /** The ids of the runs that have an event in this range. */
  runsWithin({ after, through }: Required<Range>): string[] {
    const query = 'SELECT DISTINCT +run FROM events WHERE seq > ? AND seq <= ? AND +run IS NOT NULL';
    return this.db.prepare<[number, number], string>(query).pluck().all(after, through);
  }

  /** All that `read` reads is of one instant, whatever is committed meanwhile. */
  atOneInstant<Result>(read: () => Result): Result {
    return this.db.transaction(read)();
  }

  schemaDifferences(): ReturnType<typeof schemaDifferences> {
    return schemaDifferences(this.db);
  }

  /** Copies the ledger into a new file without blocking its writer. */
  copyTo(path: string): void {
    this.db.prepare('VACUUM INTO ?').run(path);
  }

  /** The first thing that SQLite finds wrong with the file, its indexes included. */
  structuralProblem(): string | undefined {
    const verdict = this.db.pragma('integrity_check(1)', { simple: true }) as string;
    return verdict === 'ok' ? undefined : verdict;
  }
}

export interface OpenStore {
  readonly store: EventStore;
  close(): void;
}

/** Opens a home's ledger read-only. A home with no ledger reads as an empty one. */
export function openStore(home: Home): OpenStore {
  const blobs = new Blobs(home.blobs);
  if (!existsSync(home.ledger)) {
    const empty = connect(':memory:');
    return { store: new EventStore(empty, blobs), close: () => void empty.close() };
  }
  const { db, close } = openForReading(home.ledger);
  try {
    refuseNewerSchema(db);
  } catch (error) {
    close();
    throw translateCorruption(error, home.ledger);
  }
  return { store: new EventStore(db, blobs), close };
}

export async function withStore<Result>(
  home: Home,
  use: (store: EventStore) => Result | Promise<Result>,
): Promise<Result> {
  const open = openStore(home);
  try {
    return await use(open.store);
  } catch (error) {
    throw translateCorruption(error, home.ledger);
  } finally {
    open.close();
  }
}
