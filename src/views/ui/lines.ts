/** Text that is shown line by line: logs, source files and patches. */
import { html, type Content, type Markup } from '../report/html.js';
import { maskTokens } from '../../formats/credentials.js';
import type { NoPatchReason } from '../../projections/comparing/changes.js';

export const NOT_SHOWN: Readonly<Record<NoPatchReason, string>> = {
  secret: 'It is secret, so it is not shown.',
  holdout: 'It is a holdout, so it is not shown.',
  damaged: 'Its stored copy is missing or was altered.',
  uncopied: 'It has no stored copy.',
  large: 'It is too large to show.',
  binary: 'It is not text.',
  data: 'It is one of many data files, so its lines are not shown.',
};

/** Marks each place where `wanted` occurs, in any case. It masks first, since a mark could split a token. */
export function marked(text: string, wanted: string | undefined): Content {
  if (!wanted) return text;
  const pattern = new RegExp(`(${wanted.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&')})`, 'i');
  return maskTokens(text)
    .split(pattern)
    .map((part, index) => (index % 2 === 1 ? html`<mark>${part}</mark>` : part));
}

/** It masks first, since a private key spans lines. */
function linesOf(text: string): string[] {
  return maskTokens(text)
    .replace(/\r?\n$/, '')
    .split(/\r?\n/);
}

export function numberedLines(text: string): Markup {
  return html`<div class="lines numbered" tabindex="0">
    ${linesOf(text).map((line) => html`<div>${line}</div>`)}
  </div>`;
}

const PATCH_KINDS: Readonly<Record<string, string>> = { '+': 'added', '-': 'removed', '@': 'hunk' };

/** Draws a unified diff from its first hunk on. */
export function patchLines(patch: string): Markup {
  const lines = linesOf(patch);
  const first = lines.findIndex((line) => line.startsWith('@@'));
  const drawn = (first < 0 ? [] : lines.slice(first)).map(
    (line) => html`<div class="${PATCH_KINDS[line.charAt(0)]}">${line}</div>`,
  );
  return html`<div class="lines" tabindex="0">${drawn}</div>`;
}
