/** Charts of what the launches used of their machines, and a table of each stage's peaks. */
import { formatMemory, type CurrentUsage } from '../../projections/usage.js';
import { counted, formatSeconds } from '../format.js';
import { chartFigure } from './chart.js';
import { html, type Markup } from './html.js';
import { cards, COLOURS, table, type ReportedRun } from './parts.js';

const MAX_LINES = 32;
const MAX_ROWS = 20;
const GIB = 2 ** 30;

const CHARTS: readonly (readonly [figure: keyof CurrentUsage, title: string, unit: number])[] = [
  ['cpu_cores', 'CPU, in cores', 1],
  ['memory_bytes', 'Memory, in GiB', GIB],
  ['gpu_percent', 'GPU busy, in percent', 1],
  ['gpu_memory_bytes', 'GPU memory, in GiB', GIB],
];

/** Each launch is one line. It has its run's colour if runs are compared, and otherwise its stage's. */
function usageChart(runs: readonly ReportedRun[], [figure, title, unit]: (typeof CHARTS)[number]): Markup[] {
  const names = [...new Set(runs[0]?.history.usage.launches.map(({ name }) => name))];
  const lines = runs.flatMap(({ label, history }, index) =>
    history.usage.launches.flatMap(({ name, traces }) => {
      const trace = traces.get(figure);
      if (!trace) return [];
      return {
        label: runs.length > 1 ? label : name,
        colour: (runs.length > 1 ? index : names.indexOf(name)) % COLOURS,
        points: { x: trace.x, y: trace.y.map((value) => Number((value / unit).toPrecision(4))) },
      };
    }),
  );
  if (lines.length === 0) return [];
  const longest = new Set(
    lines.toSorted((a, b) => b.points.x.length - a.points.x.length).slice(0, MAX_LINES),
  );
  const notes = [
    lines.length > MAX_LINES && `It leaves out ${counted(lines.length - MAX_LINES, 'shorter line')}.`,
  ];
  return [
    chartFigure({ title, kind: 'usage', lines: lines.filter((line) => longest.has(line)), marks: [], notes }),
  ];
}

function peaksTable({ status }: ReportedRun): Markup | undefined {
  const measured = status.stages.flatMap(({ name, usage }) => (usage ? [{ name, ...usage }] : []));
  if (measured.length === 0) return undefined;
  const hasGpus = measured.some((each) => each.gpu_percent !== null || each.peak_gpu_memory_bytes !== null);
  const largest = new Set(
    measured.toSorted((a, b) => b.peak_memory_bytes - a.peak_memory_bytes).slice(0, MAX_ROWS),
  );
  const rows = measured
    .filter((each) => largest.has(each))
    .map(({ name, cpu_seconds, peak_memory_bytes, gpu_percent: busy, peak_gpu_memory_bytes: gpuBytes }) => [
      name,
      formatSeconds(cpu_seconds),
      formatMemory(peak_memory_bytes),
      ...(hasGpus ? [busy === null ? '' : `${busy}%`, gpuBytes === null ? '' : formatMemory(gpuBytes)] : []),
    ]);
  const headings = ['Stage', 'CPU time', 'Peak memory', ...(hasGpus ? ['GPU busy', 'Peak GPU memory'] : [])];
  const more = measured.length - rows.length;
  return html`${table(headings, rows)}${more > 0 && html`<p class="note">It leaves out ${counted(more, 'smaller stage')}.</p>`}`;
}

export function usageView(runs: readonly ReportedRun[]): Markup | undefined {
  const charts = CHARTS.flatMap((chart) => usageChart(runs, chart));
  const peaks = cards(runs, peaksTable);
  return charts.length > 0
    ? html`<div class="charts">${charts}</div>
        ${peaks}`
    : peaks;
}
