/** Shows each signed head to the witnesses. Only the question at start-up is waited for, and not for long. */
import { interval, merge, Subject, throttleTime, type Subscription } from 'rxjs';
import type { TritiumError } from '../../errors.js';
import type { Ledger } from '../../ledger/ledger.js';
import { spanHasher } from '../../ledger/replay.js';
import { consult, type WitnessedLog } from '../../ledger/witness-client.js';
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
import { failureOf, type Log } from '../log.js';

const START_PATIENCE_MS = 2000;
const ANSWER_PATIENCE_MS = 10_000;
const LEAST_BETWEEN_ROUNDS_MS = 1000;
const RETRY_MS = 5000;
/** An idle ledger is cosigned again this often, so that silence is attested too. */
const REFRESH_MS = 600_000;

type Asked = Witness & { readonly url: string };

export class Witnesses {
  /** A witness has shown, after start-up, that this ledger is not the one that it saw. */
  readonly conflicts = new Subject<TritiumError>();
  private policy: Policy | undefined;
  private readonly records: WitnessRecords;
  /** The last question in line for each witness, by its key. One that hangs holds up no other witness. */
  private readonly turns = new Map<string, Promise<void>>();
  private readonly askedAt = new Map<string, number>();
  private readonly source: WitnessedLog;
  private watching: Subscription | undefined;
  private lastComplaint = '';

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

  /** Throws if a witness is ahead or disagrees. Otherwise it keeps them up to date from now on. */
  async start(): Promise<void> {
    await this.cosign(this.ledger.signedHead, START_PATIENCE_MS);
    const conflict = recordedConflict(this.ledger.home, this.ledger.signer.name);
    if (conflict) throw conflict;
    this.watching = merge(this.ledger.anchored, interval(RETRY_MS))
      .pipe(throttleTime(LEAST_BETWEEN_ROUNDS_MS, undefined, { leading: true, trailing: true }))
      .subscribe(() => this.catchUp());
  }

  /** Gives the head's note with the cosignatures that came in time. Later ones are still recorded. */
  async cosign(head: TreeHead, patienceMs = ANSWER_PATIENCE_MS): Promise<string> {
    const answers = Promise.all(this.witnesses().map((witness) => this.ask(witness, head)));
    let timer: NodeJS.Timeout | undefined;
    await Promise.race([answers, new Promise((late) => (timer = setTimeout(late, patienceMs)))]);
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

  /** With `farewell`, the last head gets a short chance to be cosigned. */
  async stop(farewell: boolean): Promise<void> {
    this.watching?.unsubscribe();
    if (farewell && this.witnesses().some((witness) => this.isDue(witness))) {
      await this.cosign(this.ledger.signedHead, START_PATIENCE_MS);
    }
  }

  /** The policy is read anew each time, so a change needs no restart. A bad edit leaves the old one in force. */
  private witnesses(): Asked[] {
    try {
      this.policy = homePolicy(this.ledger.home);
    } catch (error) {
      this.complain(error);
    }
    return (this.policy?.witnesses ?? []).filter((witness): witness is Asked => witness.url !== null);
  }

  private isDue({ key }: Asked): boolean {
    const record = this.records.get(key);
    const current = record?.is === 'cosigned' && record.cosigned?.size === this.ledger.signedHead.size;
    return !current || performance.now() - (this.askedAt.get(key) ?? -Infinity) > REFRESH_MS;
  }

  private catchUp(): void {
    for (const witness of this.witnesses()) {
      if (!this.turns.has(witness.key) && this.isDue(witness)) void this.ask(witness, this.ledger.signedHead);
    }
  }

  private ask(witness: Asked, head: TreeHead): Promise<void> {
    const turn = (this.turns.get(witness.key) ?? Promise.resolve())
      .then(() => this.hear(witness, head))
      .catch((error: unknown) => this.complain(error))
      .finally(() => this.turns.get(witness.key) === turn && this.turns.delete(witness.key));
    this.turns.set(witness.key, turn);
    return turn;
  }

  private async hear(witness: Asked, head: TreeHead): Promise<void> {
    const { home, signer } = this.ledger;
    const before = this.records.get(witness.key);
    const signal = AbortSignal.timeout(ANSWER_PATIENCE_MS);
    const answer = await consult(witness, this.source, { head, known: before?.cosigned?.size ?? 0, signal });
    if (this.ledger.broken) return;
    this.askedAt.set(witness.key, performance.now());
    const record = withAnswer(before, answer);
    if (answer.is !== 'cosigned' && record.is === before?.is && record.why === before.why) return;
    if (record.why !== null) this.log('warning', `witness ${witness.name} is ${record.is}: ${record.why}`);
    writeRecords(home, signer.name, this.records.set(witness.key, record));
    const conflict = isConflict(answer) && recordedConflict(home, signer.name);
    if (conflict) this.conflicts.next(conflict);
  }

  private complain(error: unknown): void {
    if (this.ledger.broken) return;
    const { message } = failureOf(error, this.log);
    if (message !== this.lastComplaint) this.log('warning', `witnesses: ${(this.lastComplaint = message)}`);
  }
}
