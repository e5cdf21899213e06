/** Shows a run's events live, with a progress bar on a terminal and plain lines anywhere else. */
import type { Measurement } from '../events/values.js';
import type { EventData, LedgerEvent } from '../events/vocabulary.js';
import { headlineMetrics, isResult } from '../projections/reported/headline.js';
import type { RunStatus } from '../projections/status.js';
import { changeText } from './environment.js';
import { counted, formatMeasurement, formatSeconds, oneLine, printable } from './format.js';
import { choiceText, reuseText } from './phrases.js';
import { canRedraw, clip, paint, screenOf, wantsColour, type Terminal, type Tone } from './screen.js';
import { bar, failureText, jobText, progressText } from './stages.js';

const BAR_CELLS = 20;
const PLAIN_LINE_EVERY_MS = 5000;
const MAX_REJECTIONS_SHOWN = 5;
const SHOWN_RESULTS = 2;
const TONES: Partial<Record<LedgerEvent['type'], Tone>> = {
  'stage.sealed': 'good',
  'stage.reused': 'good',
  'stage.failed': 'bad',
  'evidence.altered': 'bad',
  'input.changed': 'bad',
  'input.edited': 'warning',
  'checkpoint.saved': 'warning',
  'stage.interrupted': 'warning',
  'spool.rejected': 'warning',
  'event_file.damaged': 'warning',
};

interface Sample {
  readonly done: number;
  readonly at: number;
}

interface Meter {
  first?: Sample;
  latest?: Sample & { readonly total: number | null; readonly unit: string };
  /** The latest values of its most telling results. */
  results?: Record<string, Measurement>;
  printedAt?: number;
}

function meterText(stage: string, { first, latest, results = {} }: Meter, withBar: boolean): string {
  if (!first || !latest) return stage;
  const { done, total } = latest;
  const perSecond = latest.at > first.at ? ((done - first.done) * 1000) / (latest.at - first.at) : 0;
  return [
    stage,
    withBar && total !== null && bar(done / total, BAR_CELLS),
    oneLine(progressText(latest)),
    ...Object.entries(results).map(([name, value]) => `${oneLine(name)} ${formatMeasurement(value)}`),
    perSecond > 0 && (perSecond >= 1 ? `${perSecond.toFixed(1)}/s` : `${formatSeconds(1 / perSecond)} each`),
    perSecond > 0 && total !== null && total > done && `${formatSeconds((total - done) / perSecond)} left`,
  ]
    .filter(Boolean)
    .join('  ');
}

function allowanceText({ allowance_ms }: { allowance_ms: number | null }): string {
  return allowance_ms === null ? '' : `, with ${formatSeconds(allowance_ms / 1000)} to run`;
}

/** Returns the progress line for a report that says why a job is waiting. Other reports get none. */
function jobReportLine(data: EventData<'job.reported'>): string | undefined {
  const isWaiting = data.meaning === 'queued' || (data.state === null && data.reason !== null);
  return isWaiting ? jobText({ ...data, id: data.job, node: null }) : undefined;
}

export function damageText({ stage, path, message }: EventData<'event_file.damaged'>): string {
  return `${stage}: the event file ${path} ${message}`;
}

/** The log's end explains a plain exit. Any other cause is given here, since a retry or `optional` lets the run go on. */
function failureLine({ stage, failure }: EventData<'stage.failed'>): string {
  const cause = failureText(stage, failure);
  const isLeftOut = failure.kind !== 'stage' || /^it exited with status \d+$/.test(cause);
  return isLeftOut ? `${stage} failed` : `${stage} failed: ${cause}`;
}

export class ProgressView {
  private readonly meters = new Map<string, Meter>();
  private readonly durations = new Map<number, number>();
  private readonly savedSteps = new Map<string, number | null>();
  /** The launches that finished in doubt. */
  private readonly held = new Set<number>();
  private rejections = 0;
  private bar = '';

  constructor(private readonly terminal: Terminal) {}

  say(line: string, tone?: Tone): void {
    const text = paint(printable(line), tone, wantsColour(this.terminal));
    this.terminal.write(`${this.bar === '' ? '' : '\r\x1b[K'}${text}\n${this.bar}`);
  }

  show(event: LedgerEvent): void {
    if (event.type === 'stage.progress') return this.advance(event.data, event.at);
    if (event.type === 'stage.metric') {
      const meter = this.meterOf(event.data.stage);
      const all = { ...meter.results, ...event.data.values };
      const shown = headlineMetrics(Object.keys(all).filter(isResult), SHOWN_RESULTS);
      meter.results = Object.fromEntries(shown.map((name) => [name, all[name] ?? 'NaN']));
    }
    if (event.type === 'launch.ended') this.durations.set(event.data.launch, event.data.duration_ms);
    if (
      event.type === 'stage.sealed' ||
      event.type === 'stage.failed' ||
      event.type === 'stage.interrupted'
    ) {
      this.meters.delete(event.data.stage);
      this.finish();
    }
    const line = this.eventLine(event);
    if (line !== undefined) this.say(line, TONES[event.type]);
  }

  finish(): void {
    if (this.bar !== '') this.terminal.write('\r\x1b[K');
    this.bar = '';
  }

  private meterOf(stage: string): Meter {
    const meter = this.meters.get(stage) ?? {};
    this.meters.set(stage, meter);
    return meter;
  }

  advance(
    { stage, done, total, unit }: Pick<EventData<'stage.progress'>, 'stage' | 'done' | 'total' | 'unit'>,
    at: number,
  ): void {
    const meter = this.meterOf(stage);
    if (!meter.first || meter.latest?.unit !== unit || done < meter.latest.done) meter.first = { done, at };
    meter.latest = { done, total, unit, at };
    if (canRedraw(this.terminal)) {
      this.bar = clip(meterText(stage, meter, true), screenOf(this.terminal).columns - 1);
      this.terminal.write(`\r\x1b[K${this.bar}`);
    } else if (done === total || at - (meter.printedAt ?? 0) >= PLAIN_LINE_EVERY_MS) {
      meter.printedAt = at;
      this.say(meterText(stage, meter, false));
    }
  }

  /** Remembers the checkpoints that the run already has, in order to notice a stage that goes back. */
  startFrom({ stages }: RunStatus): void {
    for (const { name, checkpoints } of stages) this.savedSteps.set(name, checkpoints.at(-1) ?? null);
  }

  private rollbackWarning({ stage, step }: EventData<'checkpoint.saved'>): string | undefined {
    const before = this.savedSteps.get(stage) ?? null;
    this.savedSteps.set(stage, step);
    if (step === null || before === null || step >= before) return undefined;
    return `${stage} went back from step ${before} to step ${step}; its later checkpoints stay, so check that it resumes from them`;
  }

  private eventLine({ type, data }: LedgerEvent): string | undefined {
    switch (type) {
      case 'launch.started':
        return `${data.role === 'service' ? 'service ' : ''}${data.name} started${allowanceText(data)}`;
      case 'job.reported':
        return jobReportLine(data);
      case 'job.started':
        return `job ${data.job} is running on ${data.node}${allowanceText(data)}`;
      case 'stage.sealed':
        return `${data.stage} sealed after ${formatSeconds((this.durations.get(data.launch) ?? 0) / 1000)}`;
      case 'stage.metric':
        return data.values.validation_perplexity === undefined
          ? undefined
          : `${data.stage}  step ${data.step ?? 0}  validation perplexity ${formatMeasurement(data.values.validation_perplexity)}`;
      case 'stage.reused':
        return `${data.stage} ${reuseText(data.made_by)}`;
      case 'launch.killed':
        return `ended what was left running in the background: ${data.processes.join(', ')}`;
      case 'stage.reset':
        return (
          data.outdated && `${data.stage} will run again, since it did without a stage that has now sealed`
        );
      case 'stage.held':
        this.held.add(data.launch);
        return undefined;
      case 'stage.failed':
        return this.held.has(data.launch) ? `${data.stage} finished, but is not sealed` : failureLine(data);
      case 'stage.interrupted':
        return `${data.stage} was ${{ request: 'stopped', crash: 'cut off', budget: 'stopped at the end of its time', scheduler: 'ended by the scheduler', shutdown: 'stopped by a shutdown or a logout' }[data.by]}`;
      case 'attempt.waiting':
        return `${data.stage} is waiting for ${counted(data.gpus, 'GPU')}, at no cost to the budget`;
      case 'attempt.ended':
        return data.outcome === 'interrupted'
          ? `attempt ${data.attempt} was interrupted; resuming`
          : undefined;
      case 'environment.recorded':
        return data.changes.length > 0 ? changeText(data) : undefined;
      case 'selection.made':
        return `${data.stage} ${choiceText(data)}`;
      case 'holdout.used':
        return `${data.stage} is given the holdout ${data.path}`;
      case 'recovery.moved':
        return `moved ${data.path} to ${data.to}`;
      case 'input.changed':
        return `${data.path} changed under ${data.stage}, which keeps running; what it writes from here is in doubt, and stays until you decide`;
      case 'input.edited':
        return data.file === null
          ? `the input ${data.path} matches its frozen digest again`
          : `the input ${data.file} has been edited; put it back, or the run will stop where it is needed`;
      case 'checkpoint.saved':
        return this.rollbackWarning(data);
      case 'evidence.altered':
        return `the sealed output ${data.path} has been altered`;
      case 'event_file.damaged':
        return ++this.rejections > MAX_REJECTIONS_SHOWN ? undefined : damageText(data);
      case 'spool.rejected':
        return ++this.rejections > MAX_REJECTIONS_SHOWN
          ? undefined
          : `${data.stage}: a spool line was rejected: ${data.reason}`;
      default:
        return undefined;
    }
  }
}
