/** One chart a metric, and a table of those that were reported only once. */
import { CURVE_LIMITS, type Curve } from '../../projections/history/metrics/curves.js';
import { familyOf } from '../../projections/history/stage-names.js';
import { counted } from '../format.js';
import { chartFigure, type Chart } from './chart.js';
import { html, type Markup } from './html.js';
import { cards, COLOURS, figureText, folded, table } from './parts.js';
import type { ReportedRun } from './reported-run.js';

const SHOWN_CHARTS = 5;
const MOST_LINES = 32;

interface Drawn {
  readonly of: ReportedRun;
  readonly curve: Curve;
  readonly label: string;
  readonly colour: number;
}

function isFigure({ stepped, standing }: Curve): boolean {
  return !stepped && standing.x.length <= 1;
}

function drawnFor(runs: readonly ReportedRun[], name: string, stepped: boolean): Drawn[] {
  let spareColour = runs.length;
  return runs.flatMap((of, index) => {
    const curves = (of.curves.get(name) ?? []).filter(
      (curve) => curve.stepped === stepped && !isFigure(curve),
    );
    return curves
      .sort((left, right) => right.reported - left.reported)
      .map((curve, place) => ({
        of,
        curve,
        label: [runs.length > 1 && of.label, (runs.length === 1 || curves.length > 1) && curve.stage]
          .filter(Boolean)
          .join(' · '),
        colour: (place === 0 ? index : spareColour++) % COLOURS,
      }));
  });
}

function chartOf(title: string, stepped: boolean, drawn: readonly Drawn[]): Chart {
  const standing = drawn.map(({ curve, label, colour }) => ({ label, colour, points: curve.standing }));
  const superseded = drawn.flatMap(({ curve }) =>
    curve.superseded.map((points) => ({ label: 'redone or voided', colour: null, points })),
  );
  const lines = [...standing, ...superseded.reverse()].filter(({ points }) => points.x.length > 0);
  const sum = (count: (curve: Curve) => number): number =>
    drawn.reduce((total, { curve }) => total + count(curve), 0);
  const [reported, kept] = [sum((curve) => curve.reported), sum((curve) => curve.kept)];
  const notFinite = lines.some(({ points }) => !points.y.every(Number.isFinite));
  return {
    title,
    kind: stepped ? 'step' : 'report',
    lines: lines.slice(0, MOST_LINES),
    marks: drawn.flatMap(({ of, curve }) =>
      [...curve.reached].flatMap(([launch, x]) =>
        of.chronicle.timeline.launches.get(launch)?.outcome === 'crashed'
          ? [{ x, kind: 'crash' as const }]
          : [],
      ),
    ),
    notes: [
      notFinite && 'A triangle marks a value that is NaN or infinite.',
      kept < reported &&
        `Thinned from ${reported.toLocaleString('en')} points to ${kept.toLocaleString('en')}, keeping each stretch's least and greatest.`,
      lines.length > MOST_LINES && `It leaves out ${counted(lines.length - MOST_LINES, 'more line')}.`,
    ],
  };
}

function figuresOf({ curves }: ReportedRun): Markup | undefined {
  const byStage = new Map<string, Markup[]>();
  for (const { name, stage, standing } of [...curves.values()].flat().filter(isFigure)) {
    const [value] = standing.y;
    if (value === undefined) continue;
    const figure = html`<span class="figure"><span class="note">${name}</span> ${figureText(value)}</span>`;
    byStage.set(stage, [...(byStage.get(stage) ?? []), figure]);
  }
  return byStage.size > 0 ? table(['Stage', 'Reported once'], [...byStage]) : undefined;
}

export function metricsView(runs: readonly ReportedRun[]): Markup | undefined {
  const names = [...new Set(runs.flatMap(({ curves }) => [...curves.keys()]))].sort(byInterest);
  if (names.length === 0) return undefined;
  const charts = names.flatMap((name) =>
    [true, false].flatMap((stepped) => {
      const drawn = drawnFor(runs, name, stepped);
      return drawn.length > 0 ? [chartFigure(chartOf(name, stepped, drawn))] : [];
    }),
  );
  const rest = charts.slice(SHOWN_CHARTS);
  const overflowed = runs.some(({ chronicle }) => chronicle.curves.overflowed);
  return html`${charts.length > 0 && html`<div class="charts led">${charts.slice(0, SHOWN_CHARTS)}</div>`}
  ${rest.length > 0 && folded(counted(rest.length, 'more metric'), html`<div class="charts">${rest}</div>`)}
  ${cards(runs, figuresOf)}
  ${overflowed && html`<p class="note">Only the first ${CURVE_LIMITS.names} names are shown. <code>tritium metrics</code> has them all.</p>`}`;
}

/** Sorts a run's curves by metric, and joins those of stages that continue one another. */

const LEADING = [/^(train[/_.])?loss$/i, /loss$/i, /(reward|perplexity|accuracy)$/i, /(^lr|_rate|_norm)$/i];

export function byInterest(left: string, right: string): number {
  const rank = (name: string): number => [...LEADING, /^/].findIndex((pattern) => pattern.test(name));
  return rank(left) - rank(right);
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
    },
    superseded: [...earlier.superseded, ...curve.superseded],
    reached: new Map([...earlier.reached, ...curve.reached]),
    reported: earlier.reported + curve.reported,
    kept: earlier.kept + curve.kept,
  };
}

/** `train[64]` and `train[128]` become one curve if the second goes on from the first, and stay two in a sweep. */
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
