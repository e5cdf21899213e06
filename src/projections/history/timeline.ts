/** When each attempt and launch ran, and what happened to the run. Times are wall times. */
import type { EventData, LedgerEvent, Outcome } from '../../events/vocabulary.js';

const INTERRUPTIONS = {
  request: 'stopped',
  crash: 'crashed',
  budget: 'exhausted',
  scheduler: 'preempted',
  shutdown: 'stopped',
} as const;

export interface AttemptSpan {
  readonly attempt: number;
  readonly host: string;
  readonly from: number;
  /** For an attempt that crashed, its last sign of life. */
  to: number;
  outcome: Outcome | 'running' | 'crashed';
}

export interface LaunchSpan extends Pick<EventData<'launch.started'>, 'launch' | 'role' | 'name'> {
  /** Before `from` only for a job that waited in a queue. */
  readonly submitted: number;
  from: number;
  to: number;
  /** After `to` only where a crash left no record of its end. */
  chargedTo: number;
  outcome:
    (typeof INTERRUPTIONS)[keyof typeof INTERRUPTIONS] | 'queued' | 'running' | 'ended' | 'sealed' | 'failed';
  /** An amendment has voided its work. */
  voided: boolean;
  failure: string | null;
}

export interface Incident {
  readonly at: number;
  readonly kind: 'crash' | 'failure' | 'amendment' | 'pause' | 'stop' | 'alteration';
  readonly text: string;
}

export interface Amendment extends Pick<EventData<'run.amended'>, 'reason' | 'changes'> {
  readonly at: number;
  readonly voided: readonly string[];
  readonly kept: readonly string[];
  readonly restored: string[];
}

/** A recovering daemon writes these after a tick, so such a tick does not show that the previous daemon was alive. */
const CLOSING = /^(launch|attempt|job)\.ended$/;
const SIGN_OF_LIFE = /^(attempt\.started|launch\.started|stage\.sealed|budget\.tick)$/;

export class Timeline {
  readonly attempts: AttemptSpan[] = [];
  readonly launches = new Map<number, LaunchSpan>();
  readonly incidents: Incident[] = [];
  readonly amendments: Amendment[] = [];
  private previous: LedgerEvent | undefined;
  /** The longest gap between events since the daemon's last sign of life. It dates a crash, which has no event. */
  private longestGap = { from: 0, ms: 0 };
  /** Whether the open attempt was told to end, by a user, a scheduler or a shutdown. */
  private isHalting = false;
  /** Launches that have ended and have no verdict yet, and those of them that a recorded crash accounts for. */
  private readonly unsettled = new Map<LaunchSpan, { lost: boolean; explained: boolean }>();
  private voided: string[] = [];
  private kept: string[] = [];
  /** The launches that each reset voided, by its seq. */
  private readonly resets = new Map<number, LaunchSpan[]>();
  /** By stage: the launch that finished in doubt. */
  private readonly held = new Map<string, number>();
  /** The stages that are in doubt because an input changed. */
  private readonly changed = new Set<string>();

  constructor(private readonly isJob: (stage: string) => boolean) {}

  see(event: LedgerEvent): void {
    this.trackGap(event);
    const { type, data, at } = event;
    switch (type) {
      case 'attempt.started':
        this.attempts.push({ attempt: data.attempt, host: data.host, from: at, to: at, outcome: 'running' });
        this.isHalting = false;
        return;
      case 'attempt.halting':
        this.isHalting = true;
        return;
      case 'attempt.ended':
        return this.endAttempt(event);
      case 'launch.started':
        this.isHalting = false;
        return this.startLaunch(event);
      case 'job.started':
        Object.assign(this.launches.get(data.launch) ?? {}, { from: data.started_at, outcome: 'running' });
        return;
      case 'launch.ended':
        return this.endLaunch(event);
      case 'stage.sealed':
      case 'stage.failed':
      case 'stage.interrupted':
        return this.settle(event);
      case 'stage.reset':
        return data.outdated ? this.outdate(data.stage, event) : this.reset(data.stage, event.seq);
      case 'stage.held':
        return void this.held.set(data.stage, data.launch);
      case 'stage.kept':
        return this.keep(data.stage);
      case 'stage.restored':
        for (const launch of this.resets.get(data.reset) ?? []) launch.voided = false;
        return void this.amendments.at(-1)?.restored.push(data.stage);
      case 'input.changed':
        this.changed.add(data.stage);
        return this.note(at, 'alteration', `${data.path} changed while stage ${data.stage} ran.`);
      case 'doubt.discarded':
        return this.changed.delete(data.stage)
          ? this.note(at, 'alteration', `Nothing that ${data.stage} wrote after that change was used.`)
          : this.note(at, 'amendment', `The outputs of ${data.stage} that were in doubt were discarded.`);
      case 'run.amended': {
        const { reason, changes } = data;
        this.amendments.push({ at, reason, changes, voided: this.voided, kept: this.kept, restored: [] });
        [this.voided, this.kept] = [[], []];
        return this.note(at, 'amendment', `Amended: ${reason}`);
      }
      case 'run.closed':
        return this.note(at, 'stop', `Closed as ${data.as}: ${data.reason}`);
      case 'evidence.altered':
        return this.note(at, 'alteration', `The sealed output ${data.path} was seen altered.`);
      case 'evidence.restored':
        return this.note(at, 'alteration', `The sealed output ${data.path} was put back.`);
      default:
    }
  }

  /** Ends the open spans: now if the run is alive, and otherwise at its last event. */
  close({ lives, now }: { lives: boolean; now: number }): void {
    const attempt = this.attempts.at(-1);
    if (attempt?.outcome === 'running') {
      const heard = this.previous?.at ?? now;
      attempt.to = lives ? Math.max(now, heard) : heard;
      if (!lives) attempt.outcome = 'crashed';
      if (!lives) this.note(heard, 'crash', `Attempt ${attempt.attempt} crashed, and has not been resumed.`);
    }
    for (const launch of this.launches.values()) {
      if (!attempt || (launch.outcome !== 'running' && launch.outcome !== 'queued')) continue;
      launch.to = launch.chargedTo = attempt.to;
      if (launch.outcome === 'queued') launch.from = launch.to;
      else if (!lives) launch.outcome = 'crashed';
    }
    this.incidents.sort((left, right) => left.at - right.at);
  }

  /** Returns a copy that can be closed, while this one goes on seeing events. */
  copy(): Timeline {
    const { attempts, launches, incidents, amendments, previous } = this;
    const shown = structuredClone({ attempts, launches, incidents, amendments });
    return Object.assign(new Timeline(this.isJob), shown, { previous });
  }

  /** Returns each stage's last failed launch. */
  lastFailures(): LaunchSpan[] {
    const failed = [...this.launches.values()].filter(({ outcome }) => outcome === 'failed');
    return [...new Map(failed.map((launch) => [launch.name, launch])).values()];
  }

  private trackGap(event: LedgerEvent): void {
    const { previous = event } = this;
    const ms = event.at - previous.at;
    const lived =
      SIGN_OF_LIFE.test(previous.type) && !(previous.type === 'budget.tick' && CLOSING.test(event.type));
    if (lived || ms > this.longestGap.ms) this.longestGap = { from: previous.at, ms };
    this.previous = event;
  }

  private note(at: number, kind: Incident['kind'], text: string): void {
    this.incidents.push({ at, kind, text });
  }

  private startLaunch({ data: { launch, role, name }, at }: LedgerEvent<'launch.started'>): void {
    const outcome = role === 'stage' && this.isJob(name) ? 'queued' : 'running';
    const times = { submitted: at, from: at, to: at, chargedTo: at };
    this.launches.set(launch, { launch, role, name, ...times, outcome, voided: false, failure: null });
  }

  private endLaunch({ data, at }: LedgerEvent<'launch.ended'>): void {
    const launch = this.launches.get(data.launch);
    if (!launch) return;
    if (launch.outcome === 'queued' && data.duration_ms === 0) launch.from = at;
    launch.to = launch.chargedTo = launch.from + data.duration_ms;
    launch.outcome = 'ended';
    if (launch.role !== 'stage') return;
    if (data.cause === 'stopped') this.isHalting = true;
    this.unsettled.set(launch, { lost: data.cause === 'lost', explained: false });
  }

  private settle({ type, data }: LedgerEvent<'stage.sealed' | 'stage.failed' | 'stage.interrupted'>): void {
    const launch = this.launches.get(data.launch);
    if (!launch) return;
    const explained = this.unsettled.get(launch)?.explained;
    this.unsettled.delete(launch);
    if (type === 'stage.sealed') {
      launch.outcome = 'sealed';
    } else if (type === 'stage.failed') {
      Object.assign(launch, { outcome: 'failed', failure: data.failure.message });
      this.note(launch.to, 'failure', data.failure.message);
    } else {
      launch.outcome = INTERRUPTIONS[data.by];
      this.isHalting ||= data.by === 'scheduler';
      if (data.by === 'scheduler')
        this.note(launch.to, 'stop', `The scheduler ended the job of ${launch.name}.`);
      if (data.by === 'shutdown')
        this.note(launch.to, 'stop', `A shutdown or a logout stopped ${launch.name}.`);
      if (data.by === 'crash' && !explained)
        this.note(launch.to, 'crash', `Stage ${launch.name} was cut off.`);
    }
  }

  private endAttempt({ data: { outcome, failure }, at }: LedgerEvent<'attempt.ended'>): void {
    const attempt = this.attempts.at(-1);
    if (!attempt) return;
    if (outcome === 'interrupted' && !this.isHalting) return this.crash(attempt);
    Object.assign(attempt, { to: at, outcome });
    if (outcome === 'paused') this.note(at, 'pause', 'Paused');
    if (!failure || failure.kind === 'stopped') return;
    if (!this.incidents.some(({ at: then, text }) => then >= attempt.from && text === failure.message))
      this.note(at, 'failure', failure.message);
  }

  private crash(attempt: AttemptSpan): void {
    const at = Math.max(attempt.from, this.longestGap.from);
    Object.assign(attempt, { to: at, outcome: 'crashed' });
    const lost: string[] = [];
    for (const [launch, ending] of this.unsettled) {
      ending.explained = true;
      if (!ending.lost) continue;
      launch.to = Math.max(launch.from, Math.min(launch.to, at));
      lost.push(launch.name);
    }
    const text =
      lost.length > 0
        ? `Attempt ${attempt.attempt} crashed during ${lost.join(', ')}.`
        : `The daemon died or was stopped during attempt ${attempt.attempt}.`;
    this.note(at, 'crash', text);
  }

  private keep(stage: string): void {
    const last = [...this.launches.values()].findLast(({ name, voided }) => name === stage && !voided);
    if (last && last.launch === this.held.get(stage))
      Object.assign(last, { outcome: 'sealed', failure: null });
    this.changed.delete(stage);
    this.kept.push(stage);
  }

  private outdate(stage: string, { seq, at }: LedgerEvent): void {
    this.voidLaunches(stage, seq);
    this.note(at, 'amendment', `Stage ${stage} starts again, since a stage that it did without has sealed.`);
  }

  private reset(stage: string, seq: number): void {
    if (this.voidLaunches(stage, seq) > 0) this.voided.push(stage);
  }

  /** Returns how many there were. */
  private voidLaunches(stage: string, seq: number): number {
    const launches = [...this.launches.values()].filter(
      ({ role, name, voided }) => role === 'stage' && name === stage && !voided,
    );
    for (const launch of launches) launch.voided = true;
    this.resets.set(seq, launches);
    return launches.length;
  }
}
