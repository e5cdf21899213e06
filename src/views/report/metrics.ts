/** One chart per metric, and a table of those that were reported only once. */
import { CURVE_LIMITS, type Curve } from '../../projections/history/metrics/curves.js';
import { headlineMetrics } from '../../projections/reported/headline.js';
import { familyOf } from '../../projections/run/rules.js';
import { counted } from '../format.js';
import { chartFigure, type Chart } from './chart.js';
import { html, type Markup } from './html.js';
import { cards, collapsible, COLOURS, metricText, table, type ReportedRun } from './parts.js';

const SHOWN_CHARTS = 5;
const MAX_LINES = 32;
/** Behind more smoothed lines than this, the raw values would only blur the chart. */
const MAX_UNSMOOTHED = 8;

interface PlottedCurve {
  readonly run: ReportedRun;
  readonly curve: Curve;
  readonly label: string;
  readonly colour: number;
}

function isSingleValue({ stepped, standing }: Curve): boolean {
  return !stepped && standing.x.length <= 1;
}

function curvesToPlot(runs: readonly ReportedRun[], name: string, kind: Chart['kind']): PlottedCurve[] {
  let spareColour = runs.length;
  return runs.flatMap((run, index) => {
    const curves = ((run.drawn ?? run.curves).get(name) ?? []).filter(
      (curve) => (kind === 'time' || curve.stepped === (kind === 'step')) && !isSingleValue(curve),
    );
    return curves
      .sort((left, right) => right.reported - left.reported)
      .map((curve, rank) => ({
        run,
        curve,
        label: [runs.length > 1 && run.label, (runs.length === 1 || curves.length > 1) && curve.stage]
          .filter(Boolean)
          .join(' · '),
        colour: (rank === 0 ? index : spareColour++) % COLOURS,
      }));
  });
}

function metricChart(title: string, kind: Chart['kind'], plotted: readonly PlottedCurve[]): Chart {
  const standing = plotted.map(({ curve, label, colour }) => ({ label, colour, points: curve.standing }));
  const superseded = plotted.flatMap(({ curve }) =>
    curve.superseded.map((points) => ({ label: 'redone or voided', colour: null, points })),
  );
  const lines = [...standing, ...superseded.reverse()].filter(({ points }) => points.x.length > 0);
  const unsmoothed = plotted.flatMap(({ curve, label, colour }) =>
    curve.unsmoothed && plotted.length <= MAX_UNSMOOTHED
      ? [{ label, colour, faint: true, points: curve.unsmoothed }]
      : [],
  );
  const sum = (count: (curve: Curve) => number): number =>
    plotted.reduce((total, { curve }) => total + count(curve), 0);
  const [reported, kept] = [sum((curve) => curve.reported), sum((curve) => curve.kept)];
  const notFinite = lines.some(({ points }) => !points.y.every(Number.isFinite));
  return {
    title,
    kind,
    lines: [...lines.slice(0, MAX_LINES), ...unsmoothed],
    marks: plotted.flatMap(({ run, curve }) =>
      [...curve.reached].flatMap(([launch, x]) =>
        run.history.timeline.launches.get(launch)?.outcome === 'crashed'
          ? [{ x, kind: 'crash' as const }]
          : [],
      ),
    ),
    notes: [
      notFinite && 'A triangle marks a value that is NaN or infinite.',
      kept < reported &&
        `Thinned from ${reported.toLocaleString('en')} points to ${kept.toLocaleString('en')}, keeping each interval's minimum and maximum.`,
      lines.length > MAX_LINES && `It leaves out ${counted(lines.length - MAX_LINES, 'more line')}.`,
    ],
  };
}

function singleValues({ curves }: ReportedRun): Markup | undefined {
  const byStage = new Map<string, Markup[]>();
  for (const { name, stage, standing } of [...curves.values()].flat().filter(isSingleValue)) {
    const [value] = standing.y;
    if (value === undefined) continue;
    const figure = html`<span class="figure"><span class="note">${name}</span> ${metricText(value)}</span>`;
    byStage.set(stage, [...(byStage.get(stage) ?? []), figure]);
  }
  return byStage.size > 0 ? table(['Stage', 'Reported once'], [...byStage]) : undefined;
}

/** `isByTime` says that the curves' x is time. */
export function metricsView(runs: readonly ReportedRun[], isByTime = false): Markup | undefined {
  const names = headlineMetrics(new Set(runs.flatMap(({ curves }) => [...curves.keys()])));
  if (names.length === 0) return undefined;
  const charts = names.flatMap((name) =>
    (isByTime ? (['time'] as const) : (['step', 'report'] as const)).flatMap((kind) => {
      const plotted = curvesToPlot(runs, name, kind);
      return plotted.length > 0 ? [chartFigure(metricChart(name, kind, plotted))] : [];
    }),
  );
  const rest = charts.slice(SHOWN_CHARTS);
  const overflowed = runs.some(({ history }) => history.curves.overflowed);
  return html`${charts.length > 0 && html`<div class="charts led">${charts.slice(0, SHOWN_CHARTS)}</div>`}
  ${rest.length > 0 && collapsible(counted(rest.length, 'more metric'), html`<div class="charts">${rest}</div>`, false, 'more-metrics')}
  ${cards(runs, singleValues)}
  ${overflowed && html`<p class="note">Only ${CURVE_LIMITS.names} names are shown, losses and scores first. <code>tritium metrics</code> has them all.</p>`}`;
}

function continues(earlier: Curve, curve: Curve): boolean {
  return (
    curve.stepped &&
    earlier.stepped &&
    familyOf(curve.stage) === familyOf(earlier.stage) &&
    (curve.standing.x[0] ?? Infinity) > (earlier.standing.x.at(-1) ?? -Infinity)
  );
}

function joinCurves(earlier: Curve, curve: Curve): Curve {
  return {
    ...curve,
    stage: familyOf(curve.stage),
    standing: {
      x: earlier.standing.x.concat(curve.standing.x),
      y: earlier.standing.y.concat(curve.standing.y),
      ...(earlier.standing.at && { at: earlier.standing.at.concat(curve.standing.at ?? []) }),
    },
    superseded: [...earlier.superseded, ...curve.superseded],
    reached: new Map([...earlier.reached, ...curve.reached]),
    reported: earlier.reported + curve.reported,
    kept: earlier.kept + curve.kept,
  };
}

/** Groups curves by metric. `train[64]` and `train[128]` become one curve if the second continues the first. */
export function curvesByName(curves: readonly Curve[]): Map<string, Curve[]> {
  const byName = new Map<string, Curve[]>();
  for (const curve of curves) {
    const named = byName.get(curve.name) ?? [];
    const earlier = named.at(-1);
    if (earlier && continues(earlier, curve)) named.splice(-1, 1, joinCurves(earlier, curve));
    else named.push(curve);
    byName.set(curve.name, named);
  }
  return byName;
}
