/** A run's metrics as the rows of a table, one for each step. It takes two passes over the events. */
import type { Measurement } from '../../../events/values.js';
import type { LedgerEvent } from '../../../events/vocabulary.js';
import { seriesKey, seriesNames } from '../../reported/series.js';
import { Restarts } from './restarts.js';

/**
 * A few new values for steps that a launch has passed are corrections, such as a second evaluation at the end. More
 * show that the step does not identify a value, as when it starts again in each epoch, and then none is left out.
 */
const MAX_CORRECTIONS = 3;

export interface MetricRow {
  readonly stage: string;
  readonly attempt: number;
  readonly launch: number;
  readonly step: number | null;
  /** When the ledger recorded the row's first value. */
  readonly at: number;
  readonly superseded: boolean;
  readonly values: Map<string, Measurement>;
}

interface SeriesSurvey {
  launch: number;
  highestStep: number;
  lastValue: Measurement;
  corrections: number;
}

interface StageSurvey {
  readonly series: Map<string, SeriesSurvey>;
  /** The last event of each step that the stage came back to. Its row is held back until then. */
  readonly returns: Map<number, number>;
  highestStep: number;
  lastStep: number | null;
}

/** A stage's rows that may still gain values, and those that wait behind them. */
class PendingRows {
  /** The newest row of each step: the one that stands, and the superseded one. */
  readonly standing = new Map<number | null, MetricRow>();
  readonly superseded = new Map<number | null, MetricRow>();
  private queue: MetricRow[] = [];
  private released = 0;

  constructor(private readonly returns: StageSurvey['returns']) {}

  add(row: MetricRow): MetricRow {
    this.queue.push(row);
    (row.superseded ? this.superseded : this.standing).set(row.step, row);
    return row;
  }

  /** Yields the rows that are complete after the event `seq`. The step that the stage is at may yet get more. */
  *release(seq: number, currentStep: number | null): Generator<MetricRow> {
    for (let row; (row = this.queue[this.released]); this.released++) {
      const { step, superseded } = row;
      const byStep = superseded ? this.superseded : this.standing;
      if (byStep.get(step) === row) {
        if (step !== null && (step === currentStep || (!superseded && seq < (this.returns.get(step) ?? 0))))
          break;
        byStep.delete(step);
      }
      yield row;
    }
    if (2 * this.released > this.queue.length)
      [this.queue, this.released] = [this.queue.slice(this.released), 0];
  }
}

export class MetricTable {
  private readonly restarts = new Restarts();
  private readonly surveys = new Map<string, StageSurvey>();
  private readonly stageOfLaunch = new Map<number, string>();

  /** The first pass. Names, and which values are superseded, are known only after the last event. */
  constructor(events: Iterable<LedgerEvent>) {
    for (const event of events) {
      this.restarts.see(event);
      if (event.type === 'stage.metric') this.survey(event);
      if (event.type === 'metrics.purged') {
        for (const series of this.surveys.get(event.data.stage)?.series.values() ?? [])
          series.highestStep = -1;
      }
      const ended =
        event.type === 'launch.ended' && this.surveys.get(this.stageOfLaunch.get(event.data.launch) ?? '');
      if (ended) ended.lastStep = null;
    }
  }

  /** The stages that have reported a metric. */
  get stages(): string[] {
    return [...this.surveys.keys()];
  }

  /** Returns a stage's metric names, by series key. */
  namesOf(stage: string): Map<string, string> {
    return seriesNames(this.surveys.get(stage)?.series.keys() ?? []);
  }

  /** The second pass, over the same events. */
  *rows(events: Iterable<LedgerEvent>): Generator<MetricRow> {
    const stages = new Map(
      [...this.surveys].map(([stage, { series, returns }]) => [
        stage,
        { series, names: this.namesOf(stage), pending: new PendingRows(returns) },
      ]),
    );
    let attempt = 0;
    for (const { type, data, seq, at } of events) {
      if (type === 'attempt.started') attempt = data.attempt;
      if (type === 'launch.ended')
        yield* stages.get(this.stageOfLaunch.get(data.launch) ?? '')?.pending.release(seq, null) ?? [];
      const known = type === 'stage.metric' && stages.get(data.stage);
      if (!known) continue;
      const { series, names, pending } = known;
      const { stage, launch, step, writer } = data;
      const newRow = (superseded: boolean): MetricRow =>
        pending.add({ stage, attempt, launch, step, at, superseded, values: new Map() });
      for (const [own, value] of Object.entries(data.values)) {
        const key = seriesKey(own, writer);
        const name = names.get(key) ?? own;
        const superseded = (step ?? 0) >= this.restarts.supersededFrom({ stage, launch, seq }, key);
        let row = (superseded ? pending.superseded : pending.standing).get(step) ?? newRow(superseded);
        const earlier = row.values.get(name);
        if (earlier !== undefined) {
          const keepsAll = superseded || (series.get(key)?.corrections ?? 0) > MAX_CORRECTIONS;
          if (keepsAll) row = newRow(superseded);
          else if (earlier !== value) {
            const replaced = pending.superseded.get(step);
            (replaced && !replaced.values.has(name) ? replaced : newRow(true)).values.set(name, earlier);
          }
        }
        row.values.set(name, value);
      }
      // Each report without a step is a row.
      for (const byStep of [pending.standing, pending.superseded]) byStep.delete(null);
      yield* pending.release(seq, step);
    }
    for (const { pending } of stages.values()) yield* pending.release(Infinity, null);
  }

  private survey({ data, seq }: LedgerEvent<'stage.metric'>): void {
    const { stage, launch, step, writer } = data;
    let survey = this.surveys.get(stage);
    if (!survey)
      this.surveys.set(
        stage,
        (survey = { series: new Map(), returns: new Map(), highestStep: -1, lastStep: null }),
      );
    this.stageOfLaunch.set(launch, stage);
    if (step !== null && step <= survey.highestStep && step !== survey.lastStep)
      survey.returns.set(step, seq);
    survey.highestStep = Math.max(survey.highestStep, step ?? -1);
    survey.lastStep = step;
    for (const [name, value] of Object.entries(data.values)) {
      const key = seriesKey(name, writer);
      let series = survey.series.get(key);
      if (!series)
        survey.series.set(key, (series = { launch, highestStep: -1, lastValue: value, corrections: 0 }));
      if (step === null) continue;
      if (series.launch !== launch) Object.assign(series, { launch, highestStep: -1 });
      if (step <= series.highestStep && value !== series.lastValue) series.corrections++;
      series.highestStep = Math.max(series.highestStep, step);
      series.lastValue = value;
    }
  }
}
