/** Small pieces of text that the terminal views share. */
import type { Measurement } from '../events/values.js';

export function formatSeconds(seconds: number): string {
  if (seconds < 59.95) return `${seconds.toFixed(1).replace(/\.0$/, '')}s`;
  const whole = Math.round(seconds);
  const pad = (value: number): string => String(value).padStart(2, '0');
  if (whole < 3600) return `${Math.floor(whole / 60)}m${pad(whole % 60)}s`;
  return `${Math.floor(whole / 3600)}h${pad(Math.floor(whole / 60) % 60)}m`;
}

export function formatBytes(bytes: number): string {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(bytes, 1)) / 3));
  return `${(bytes / 1000 ** power).toFixed(power === 0 ? 0 : 1)} ${['B', 'kB', 'MB', 'GB', 'TB'][power] ?? ''}`;
}

export function formatMeasurement(value: Measurement): string {
  return typeof value === 'string' ? value : String(Number(value.toPrecision(5)));
}

export function counted(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? '' : 's'}`;
}

/** Names and messages come from stages, and must not drive the terminal. */
export function printable(text: string): string {
  return text.replace(/[^\P{Cc}\n\t]/gu, '?');
}

/** JSON escapes the controls below space, but a terminal obeys those from DEL to U+009F too. */
export function printableJson(value: unknown, indent?: number): string {
  return JSON.stringify(value, null, indent).replace(
    /[\x7f-\x9f]/g,
    (control) => `\\u00${control.charCodeAt(0).toString(16)}`,
  );
}

/** A stage's own output keeps its colours and its progress bars, and can do nothing else to the terminal. */
export function printableOutput(text: string, colour = true): string {
  const shown = (kept = '?'): string => (colour || !kept.endsWith('m') ? kept : '');
  // eslint-disable-next-line no-control-regex -- these are what it looks for
  return text.replace(/(\x1b\[[\d;]*[mK]|\r)|[^\P{Cc}\n\t]/gu, (_control, kept?: string) => shown(kept));
}

export function oneLine(text: string): string {
  return text.replace(/\s+/g, (space) => (/[\n\u2028\u2029]/.test(space) ? ' ' : space));
}

/** Text from a ledger must not pass for a line of the verdict. */
export function joinLines(lines: readonly string[]): string {
  return lines.map(oneLine).join('\n');
}
