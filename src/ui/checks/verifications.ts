/** Verifies runs on request, and remembers what was found. */
import { errorMessage } from '../../errors.js';
import { joinUnnormalised, statIfPresent } from '../../platform/files/paths.js';
import { liveCheckpointFiles, liveInputs, sealedOutputs } from '../../projections/run/evidence.js';
import type { RunState } from '../../projections/run/state.js';
import { formatBytes } from '../../views/format.js';
import type { Verifying } from '../api.js';
import type { Follower } from '../reading/follower.js';
import { CheckQueue } from './queue.js';
import type { Progress } from './work.js';

/** The bytes to read are an estimate, so the bar stops short of full. */
const ALMOST = 0.99;

interface Asked {
  /** The run when it was asked for: how many events it had, and its `evidenceOf`. */
  readonly events: number;
  readonly evidence: string;
  verifying: Verifying;
}

function bytesToRead(run: RunState): number {
  const checkpoints = liveCheckpointFiles(run).map(({ path }) => ({
    bytes: Number(statIfPresent(joinUnnormalised(run.folder, path))?.size ?? 0),
  }));
  return [...liveInputs(run), ...sealedOutputs(run), ...checkpoints].reduce(
    (sum, { bytes }) => sum + bytes,
    0,
  );
}

function running(progress: Progress, total: Progress): Verifying {
  const phase = progress.bytes > 0 ? 'files' : 'ledger';
  const [done, all] = phase === 'files' ? [progress.bytes, total.bytes] : [progress.events, total.events];
  const detail =
    phase === 'files'
      ? `${formatBytes(done)} read, of about ${formatBytes(Math.max(done, all))}`
      : `event ${done.toLocaleString('en')} of ${Math.max(done, all).toLocaleString('en')}`;
  return { state: 'running', phase, share: Math.min(ALMOST, done / Math.max(1, all)), detail };
}

export class Verifications {
  private readonly asked = new Map<string, Asked>();
  private readonly passedAt = new Map<string, number>();
  private readonly queue: CheckQueue;

  constructor(
    private readonly ledger: Follower,
    private readonly onChange: (run: string) => void,
  ) {
    this.queue = new CheckQueue(ledger.home);
  }

  of(run: RunState): Verifying {
    const asked = this.asked.get(run.id);
    if (asked?.verifying.state !== 'done') return asked?.verifying ?? { state: 'unasked' };
    // "Verified" must not be said of an output that was sealed or altered afterwards. A problem stays on show.
    const isOutdated = asked.evidence !== this.evidenceOf(run) || this.ledger.problem !== null;
    if (asked.verifying.verification.ok && isOutdated) return { state: 'unasked' };
    return { ...asked.verifying, events_since: run.events - asked.events };
  }

  askedIds(): string[] {
    return [...this.asked.keys()];
  }

  /** What the run's last verification found to be altered or missing. */
  problemOf({ id }: RunState): string | undefined {
    const verifying = this.asked.get(id)?.verifying;
    if (verifying?.state !== 'done') return undefined;
    return verifying.verification.problems.find(({ kind }) => kind !== 'unproven')?.message;
  }

  /** When the last verification that the run passed was asked for, or 0. */
  intactAt({ id }: RunState): number {
    return this.passedAt.get(id) ?? 0;
  }

  /** Stops calling the run verified, since one of its files has changed. */
  withdraw({ id }: RunState): void {
    const verifying = this.asked.get(id)?.verifying;
    if (verifying?.state === 'done' && verifying.verification.ok) this.asked.delete(id);
  }

  start(run: RunState): void {
    if (this.of(run).state === 'running') return;
    const total = { events: this.ledger.head(), bytes: bytesToRead(run) };
    const waiting: Verifying = { state: 'running', phase: 'waiting', share: 0, detail: 'starting' };
    const asked: Asked = { events: run.events, evidence: this.evidenceOf(run), verifying: waiting };
    const askedAt = Date.now();
    const show = (verifying: Verifying): void => {
      if (verifying.state === 'done' && verifying.verification.ok) this.passedAt.set(run.id, askedAt);
      asked.verifying = verifying;
      this.onChange(run.id);
    };
    this.asked.set(run.id, asked);
    show(waiting);
    this.queue
      .run({ kind: 'verify', run: run.id }, (progress) => show(running(progress, total)))
      .then(
        (verification) => show({ state: 'done', at: Date.now(), events_since: 0, verification }),
        (error: unknown) => show({ state: 'failed', at: Date.now(), message: errorMessage(error) }),
      );
  }

  close(): void {
    this.queue.close();
  }

  private evidenceOf(run: RunState): string {
    const digests = sealedOutputs(run).map(({ digest }) => digest);
    return JSON.stringify([this.ledger.epoch, run.plan, run.amendments.length, digests, [...run.altered]]);
  }
}
