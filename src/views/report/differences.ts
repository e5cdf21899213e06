/** Where the plans of several runs differ: their settings, commands and inputs. */
import { flattened, type Param } from '../../projections/comparing/params.js';
import { runRow } from '../../projections/comparing/rows.js';
import { paramText } from '../comparing/cells.js';
import { counted } from '../format.js';
import { html, type Markup } from './html.js';
import { digestText, maskedValue, runLabel, table, type ReportedRun } from './parts.js';

const MAX_ROWS = 40;
const MAX_VALUE_LENGTH = 300;

/** With more runs than this, a column for each would not fit the page. */
const MAX_COLUMNS = 3;

type Settings = ReadonlyMap<string, string>;

export function paramSettings(params: Iterable<readonly [string, Param]>): Settings {
  return new Map([...params].map(([name, value]) => [name, maskedValue(name, paramText(value))]));
}

/** A run's commands, their environments, and the digests of its inputs. */
export function planSettings({ plan, run }: ReportedRun): Settings {
  const commands = plan.stages.flatMap(({ name, run: command, env }) =>
    flattened(name, { run: [command].flat().join(' '), env }),
  );
  const inputs = [...run.inputs.values()].map(({ path, digest }) => [`input ${path}`, digest] as const);
  return new Map([...paramSettings(commands), ...inputs]);
}

function valueText(value: string | undefined): Markup | string {
  if (value === undefined) return '–';
  if (/^(blake3|sha256):\w{64}$/.test(value)) return digestText(value);
  return html`<code>${value.slice(0, MAX_VALUE_LENGTH)}${value.length > MAX_VALUE_LENGTH && '…'}</code>`;
}

/** Lists each value of a setting once, with the runs that have it. */
function groupedValues(runs: readonly ReportedRun[], values: readonly (string | undefined)[]): Markup {
  const groups = [...new Set(values)].map((value) => {
    const labels = runs.map((run, index) => values[index] === value && runLabel(run, index));
    return html`<li>${valueText(value)}${labels}</li>`;
  });
  return html`<ul>
    ${groups}
  </ul>`;
}

/** The settings that are not the same in every run, if there are any. */
export function settingsTable(
  runs: readonly ReportedRun[],
  settings: readonly Settings[],
): Markup | undefined {
  const names = [...new Set(settings.flatMap((each) => [...each.keys()]))].filter(
    (name) => new Set(settings.map((each) => each.get(name))).size > 1,
  );
  if (names.length === 0) return undefined;
  const isGrouped = runs.length > MAX_COLUMNS;
  const rows = names.slice(0, MAX_ROWS).map((name) => {
    const values = settings.map((each) => each.get(name));
    return [name, ...(isGrouped ? [groupedValues(runs, values)] : values.map(valueText))];
  });
  return html`${isGrouped ? table(['Setting', 'Values'], rows, 'grouped') : table(['', ...runs.map(runLabel)], rows, 'compared')}
  ${names.length > MAX_ROWS && html`<p class="note">And ${counted(names.length - MAX_ROWS, 'more difference')}.</p>`}`;
}

export function differencesView(runs: readonly ReportedRun[]): Markup | undefined {
  if (runs.length < 2) return undefined;
  const settings = runs.map((run) => new Map([...paramSettings(runRow(run).params), ...planSettings(run)]));
  const differing = settingsTable(runs, settings);
  return differing
    ? html`<div class="card">${differing}</div>`
    : html`<p class="card note">Their settings, commands and inputs are the same.</p>`;
}
