/** What the pages need from the events of one run, which can be fed more of them at any time. */
import type { FrozenPlan } from '../../events/frozen-plan.js';
import type { EventType, LedgerEvent } from '../../events/vocabulary.js';
import type { Curve } from '../../projections/history/metrics/curves.js';
import { ReportHistory } from '../../projections/history/report-history.js';
import { evolve } from '../../projections/run/fold.js';
import type { BlobLookup } from '../../projections/run/rules.js';
import { type RunState } from '../../projections/run/state.js';
import { emptyState } from '../../projections/table/run-table.js';
import type { RunHead } from '../api.js';

const MAX_MILESTONES = 200;

/** What a running launch adds all the time. The list of events leaves these out unless they are asked for. */
const ROUTINE: ReadonlySet<EventType> = new Set([
  'budget.tick',
  'stage.metric',
  'stage.progress',
  'launch.sampled',
  'launch.checked',
  'log.read',
  'event_file.read',
]);

export interface HistoryOrder {
  readonly id: string;
  readonly plan: FrozenPlan;
  readonly resultKinds: readonly string[];
  readonly maxPoints: number;
  /** Set for a run as it stood earlier, whose state is folded here too. */
  readonly foldsWith?: BlobLookup;
}

function milestoneText({ type, data }: LedgerEvent): string | undefined {
  switch (type) {
    case 'run.created':
      return 'Created';
    case 'attempt.started':
      return `Attempt ${data.attempt} started`;
    case 'attempt.ended':
      return `Attempt ${data.attempt} ended: ${data.outcome}`;
    case 'stage.sealed':
    case 'stage.reused':
    case 'stage.failed':
    case 'stage.interrupted':
      return `Stage ${data.stage} ${type.slice('stage.'.length)}`;
    case 'run.amended':
      return `Amended: ${data.reason}`;
    case 'run.closed':
      return `Closed as ${data.as}`;
    default:
      return undefined;
  }
}

export class RunHistory {
  readonly report: ReportHistory;
  readonly milestones: RunHead['milestones'] = [];
  /** The seqs of the events that are not routine. */
  readonly notable: number[] = [];
  /** When each stage was last sealed or reused. */
  readonly sealedAt = new Map<string, number>();
  /** The last event seen: its seq, and its number within the run. */
  last = { seq: 0, n: 0 };
  private readonly folded = emptyState();
  private curvesSoFar: readonly Curve[] | undefined;

  constructor(private readonly order: HistoryOrder) {
    this.report = new ReportHistory(order.plan, order.resultKinds, order.maxPoints, true);
  }

  /** The run's state after the events seen, if this history folds it. */
  get run(): RunState | undefined {
    return this.folded.runs.get(this.order.id);
  }

  see(event: LedgerEvent): void {
    const { seq, n, at, type } = event;
    const { run, order } = this;
    // A sample leaves out reports, on which no later event depends.
    if (run) run.events = n - 1;
    if (order.foldsWith) evolve(this.folded, event, order.foldsWith);
    this.report.see(event);
    this.last = { seq, n };
    if (type === 'stage.metric' || !ROUTINE.has(type)) this.curvesSoFar = undefined;
    if (ROUTINE.has(type)) return;
    this.notable.push(seq);
    if (type === 'stage.sealed' || type === 'stage.reused') this.sealedAt.set(event.data.stage, at);
    const text = milestoneText(event);
    if (text !== undefined && this.milestones.push({ seq, at, text }) > MAX_MILESTONES)
      this.milestones.shift();
  }

  curves(): readonly Curve[] {
    return (this.curvesSoFar ??= this.report.curves.curves());
  }
}
