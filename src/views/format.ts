/** Formats numbers, and makes untrusted text safe to print. */
import type { Measurement } from '../events/values.js';

export function formatSeconds(seconds: number): string {
  if (seconds < 59.95) return `${seconds.toFixed(1).replace(/\.0$/, '')}s`;
  const whole = Math.round(seconds);
  const pad = (value: number): string => String(value).padStart(2, '0');
  if (whole < 3600) return `${Math.floor(whole / 60)}m${pad(whole % 60)}s`;
  return `${Math.floor(whole / 3600)}h${pad(Math.floor(whole / 60) % 60)}m`;
}

export function formatBytes(bytes: number): string {
  const power = Math.min(5, Math.floor(Math.log10(Math.max(bytes, 1)) / 3));
  return `${(bytes / 1000 ** power).toFixed(power === 0 ? 0 : 1)} ${['B', 'kB', 'MB', 'GB', 'TB', 'PB'][power] ?? ''}`;
}

export function formatMeasurement(value: Measurement): string {
  return typeof value === 'string' ? value : String(Number(value.toPrecision(5)));
}

export function counted(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? '' : 's'}`;
}

/** Replaces control characters. Names and messages come from stages, and must not control the terminal. */
export function printable(text: string): string {
  return text.replace(/[^\P{Cc}\n\t]/gu, '?');
}

/** `JSON.stringify`, but also escaping DEL to U+009F, which a terminal would obey. */
export function printableJson(value: unknown, indent?: number): string {
  return JSON.stringify(value, null, indent).replace(
    /[\x7f-\x9f]/g,
    (control) => `\\u00${control.charCodeAt(0).toString(16)}`,
  );
}

/** Like `printable`, but keeps the escapes for colours and progress bars, for a stage's own output. */
export function printableOutput(text: string, colour = true): string {
  const shown = (kept = '?'): string => (colour || !kept.endsWith('m') ? kept : '');
  // eslint-disable-next-line no-control-regex -- these are what it looks for
  return text.replace(/(\x1b\[[\d;]*[mK]|\r)|[^\P{Cc}\n\t]/gu, (_control, kept?: string) => shown(kept));
}

export function oneLine(text: string): string {
  return text.replace(/\s+/g, (space) => (/[\n\u2028\u2029]/.test(space) ? ' ' : space));
}

/** Joins the lines that are not `false`. Breaks inside a line are removed, so that a ledger's text cannot forge one. */
export function joinLines(lines: readonly (string | false)[]): string {
  return lines.flatMap((line) => (line === false ? [] : oneLine(line))).join('\n');
}
