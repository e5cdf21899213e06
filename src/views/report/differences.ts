/** Where the plans of several runs differ: their settings, commands and inputs. */
import type { Json } from '../../events/values.js';
import { maskTokens } from '../../formats/credentials.js';
import { counted } from '../format.js';
import { html, type Markup } from './html.js';
import { digestText, runLabel, table, type ReportedRun } from './parts.js';

const MAX_ROWS = 40;
const MAX_VALUE_LENGTH = 300;

function flattened(name: string, value: Json): [string, string][] {
  if (value === null) return [];
  if (typeof value !== 'object')
    return [[name, maskTokens(`${name}=${String(value)}`).slice(name.length + 1)]];
  if (Array.isArray(value)) return [[name, JSON.stringify(value)]];
  return Object.entries(value).flatMap(([key, inner]) =>
    flattened(name === '' ? key : `${name}.${key}`, inner),
  );
}

function settingsOf({ plan, run }: ReportedRun): Map<string, string> {
  return new Map([
    ...flattened('', plan.params),
    ...plan.stages.flatMap(({ name, run: command, env }) =>
      flattened(name, { run: [command].flat().join(' '), env }),
    ),
    ...[...run.inputs.values()].map(({ path, digest }): [string, string] => [`input ${path}`, digest]),
  ]);
}

function valueText(value: string | undefined): Markup | string {
  if (value === undefined) return '–';
  if (/^(blake3|sha256):\w{64}$/.test(value)) return digestText(value);
  return html`<code>${value.slice(0, MAX_VALUE_LENGTH)}${value.length > MAX_VALUE_LENGTH && '…'}</code>`;
}

export function differencesView(runs: readonly ReportedRun[]): Markup | undefined {
  if (runs.length < 2) return undefined;
  const settings = runs.map(settingsOf);
  const names = [...new Set(settings.flatMap((each) => [...each.keys()]))].filter(
    (name) => new Set(settings.map((each) => each.get(name))).size > 1,
  );
  if (names.length === 0)
    return html`<p class="card note">Their settings, commands and inputs are the same.</p>`;
  const rows = names
    .slice(0, MAX_ROWS)
    .map((name) => [name, ...settings.map((each) => valueText(each.get(name)))]);
  return html`<div class="card">
    ${table(['', ...runs.map(runLabel)], rows, 'compared')}
    ${names.length > MAX_ROWS && html`<p class="note">And ${counted(names.length - MAX_ROWS, 'more difference')}.</p>`}
  </div>`;
}
