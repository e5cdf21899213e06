/** A run or a member as the report's components draw it, with curves that fit a screen. */
import { Displacements } from '../../evidence/displacement.js';
import type { RunFacts } from '../../projections/comparing/rows.js';
import type { Curve } from '../../projections/history/metrics/curves.js';
import { drawnCurve } from '../../projections/history/metrics/screen.js';
import { gatherRun } from '../../views/report/gather.js';
import { curvesByName } from '../../views/report/metrics.js';
import type { ReportedRun } from '../../views/report/parts.js';
import type { CurveAnswer, CurveQuery, Queries, RunAnswer } from '../api.js';
import type { Context } from '../context.js';
import type { RunHistory } from '../reading/run-history.js';
import type { Drawn } from './shared.js';
import { subjectOf } from './subject.js';

interface Drawing extends CurveQuery, Pick<Queries['compare'], 'x'> {
  readonly label: string;
  /** Only these stages' curves, for a member. */
  readonly stages?: ReadonlySet<string>;
  /** The time of a past state. */
  readonly then?: number;
}

export function reportedRun(
  context: Context,
  facts: RunFacts,
  history: RunHistory,
  drawing: Drawing,
): ReportedRun {
  const { ledger, views, verifications } = context;
  const { label, stages, then, x, smoothing, from, to } = drawing;
  const curves = curvesByName(history.curves().filter(({ stage }) => stages?.has(stage) ?? true));
  const forScreen = (curve: Curve): Curve => {
    const [firstLaunch = 0] = curve.reached.keys();
    const began = history.report.timeline.launches.get(firstLaunch)?.from ?? facts.run.createdAt;
    return drawnCurve(curve, { smoothing, from, to, since: x === 'time' ? began : undefined });
  };
  const drawn = new Map([...curves].map(([name, named]) => [name, named.map(forScreen)]));
  const gathered = gatherRun(
    { ...facts, label, history: history.report, curves, drawn, view: views.get(facts.run.recipe) },
    {
      home: ledger.home,
      displacements: new Displacements(ledger.state, ledger.store),
      now: then ?? Date.now(),
      withLogs: true,
    },
  );
  const verifying = then === undefined ? verifications.of(facts.run) : undefined;
  return { ...gathered, verification: verifying?.state === 'done' ? verifying.verification : undefined };
}

export function curveAnswers(run: string, { drawn }: ReportedRun): CurveAnswer[] {
  return [...(drawn?.values() ?? [])].flat().map(({ name, stage, reported, standing: { x, y } }) => ({
    run,
    metric: name,
    stage,
    reported,
    x,
    y: y.map((value) => (Number.isFinite(value) ? value : null)),
  }));
}

export async function runAnswer(
  context: Context,
  query: Queries['run'],
  reference: string,
): Promise<Drawn<RunAnswer>> {
  const { facts, history, shareRead, head } = await subjectOf(context, reference, query);
  const reported = reportedRun(context, facts, history, {
    ...query,
    label: facts.run.name,
    then: head.at?.at,
  });
  return {
    answer: { ...head, curves: curveAnswers(facts.run.id, reported), share_read: shareRead },
    reported: [reported],
  };
}
