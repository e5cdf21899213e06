/** Shows each signed head to the witnesses. The daemon waits for them only briefly, at start-up. */
import { interval, merge, Subject, throttleTime, type Subscription } from 'rxjs';
import type { TritiumError } from '../../errors.js';
import type { Ledger } from '../../ledger/ledger.js';
import { spanHasher } from '../../ledger/replay.js';
import { requestCosignature, type WitnessedLog } from '../../ledger/witness-client.js';
import {
  cosignedNote,
  homePolicy,
  isConflict,
  readRecords,
  recordedConflict,
  withAnswer,
  writeRecords,
  type WitnessRecords,
} from '../../ledger/witness-records.js';
import type { Policy, Witness } from '../../proofs/policy.js';
import { signaturesBy } from '../../proofs/signed-note.js';
import type { TreeHead } from '../../proofs/tree-head.js';
import { toFailure, type Log } from '../log.js';

const START_TIMEOUT_MS = 2000;
const ANSWER_TIMEOUT_MS = 10_000;
const MIN_ROUND_INTERVAL_MS = 1000;
const RETRY_MS = 5000;
/** An idle ledger is cosigned again this often, which also attests that nothing happened. */
const REFRESH_MS = 600_000;

type RemoteWitness = Witness & { readonly url: string };

export class Witnesses {
  /** Emits when a witness shows, after start-up, that this ledger is not the one that it saw. */
  readonly conflicts = new Subject<TritiumError>();
  private policy: Policy | undefined;
  private readonly records: WitnessRecords;
  /** The last queued request to each witness, by its key. A witness that hangs delays no other. */
  private readonly turns = new Map<string, Promise<void>>();
  private readonly askedAt = new Map<string, number>();
  private readonly source: WitnessedLog;
  private watching: Subscription | undefined;
  private lastWarning = '';

  constructor(
    private readonly ledger: Ledger,
    private readonly log: Log,
  ) {
    this.policy = homePolicy(ledger.home);
    this.records = readRecords(ledger.home, ledger.signer.name);
    this.source = {
      newest: () => ({ head: ledger.signedHead, events: ledger.head.seq }),
      hasher: () => spanHasher(ledger.store, ledger.tree),
    };
  }

  /** Throws if a witness is ahead or disagrees. Otherwise keeps the witnesses up to date from now on. */
  async start(): Promise<void> {
    await this.cosign(this.ledger.signedHead, START_TIMEOUT_MS);
    const conflict = recordedConflict(this.ledger.home, this.ledger.signer.name);
    if (conflict) throw conflict;
    this.watching = merge(this.ledger.anchored, interval(RETRY_MS))
      .pipe(throttleTime(MIN_ROUND_INTERVAL_MS, undefined, { leading: true, trailing: true }))
      .subscribe(() => this.catchUp());
  }

  /** Returns the head's note with the cosignatures that came in time. Later ones are still recorded. */
  async cosign(head: TreeHead, timeoutMs = ANSWER_TIMEOUT_MS): Promise<string> {
    const answers = Promise.all(this.witnesses().map((witness) => this.ask(witness, head)));
    let timer: NodeJS.Timeout | undefined;
    await Promise.race([answers, new Promise((late) => (timer = setTimeout(late, timeoutMs)))]);
    clearTimeout(timer);
    return cosignedNote(head, this.records);
  }

  /** One line for each witness whose cosignature this note lacks. */
  absentFrom(note: string): string[] {
    return this.witnesses()
      .filter(({ verifier }) => signaturesBy(note, verifier).length === 0)
      .map(
        ({ name, key }) =>
          `witness ${name} has not cosigned this head: ${this.records.get(key)?.why ?? 'it was too slow'}`,
      );
  }

  /** On a clean shutdown, waits briefly for the last head to be cosigned. */
  async stop(isClean: boolean): Promise<void> {
    this.watching?.unsubscribe();
    if (isClean && this.witnesses().some((witness) => this.isDue(witness))) {
      await this.cosign(this.ledger.signedHead, START_TIMEOUT_MS);
    }
  }

  /** The witnesses to ask. The policy is reread each time, and an invalid edit leaves the previous one in force. */
  private witnesses(): RemoteWitness[] {
    try {
      this.policy = homePolicy(this.ledger.home);
    } catch (error) {
      this.warn(error);
    }
    return (this.policy?.witnesses ?? []).filter((witness): witness is RemoteWitness => witness.url !== null);
  }

  private isDue({ key }: RemoteWitness): boolean {
    const record = this.records.get(key);
    const current = record?.is === 'cosigned' && record.cosigned?.size === this.ledger.signedHead.size;
    return !current || performance.now() - (this.askedAt.get(key) ?? -Infinity) > REFRESH_MS;
  }

  private catchUp(): void {
    for (const witness of this.witnesses()) {
      if (!this.turns.has(witness.key) && this.isDue(witness)) void this.ask(witness, this.ledger.signedHead);
    }
  }

  private ask(witness: RemoteWitness, head: TreeHead): Promise<void> {
    const turn = (this.turns.get(witness.key) ?? Promise.resolve())
      .then(() => this.exchange(witness, head))
      .catch((error: unknown) => this.warn(error))
      .finally(() => this.turns.get(witness.key) === turn && this.turns.delete(witness.key));
    this.turns.set(witness.key, turn);
    return turn;
  }

  private async exchange(witness: RemoteWitness, head: TreeHead): Promise<void> {
    const { home, signer } = this.ledger;
    const before = this.records.get(witness.key);
    const signal = AbortSignal.timeout(ANSWER_TIMEOUT_MS);
    const known = before?.cosigned?.size ?? 0;
    const answer = await requestCosignature(witness, this.source, { head, known, signal });
    if (this.ledger.broken) return;
    this.askedAt.set(witness.key, performance.now());
    const record = withAnswer(before, answer);
    if (answer.is !== 'cosigned' && record.is === before?.is && record.why === before.why) return;
    if (record.why !== null) this.log('warning', `witness ${witness.name} is ${record.is}: ${record.why}`);
    writeRecords(home, signer.name, this.records.set(witness.key, record));
    const conflict = isConflict(answer) && recordedConflict(home, signer.name);
    if (conflict) this.conflicts.next(conflict);
  }

  private warn(error: unknown): void {
    if (this.ledger.broken) return;
    const { message } = toFailure(error, this.log);
    if (message !== this.lastWarning) this.log('warning', `witnesses: ${(this.lastWarning = message)}`);
  }
}
