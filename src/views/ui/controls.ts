/**
 * Links, forms and other small pieces that the views share. The page's script submits a form as it changes, by
 * merging its fields into the address. A field that has its `data-default` is left out.
 */
import type { Note, Paging } from '../../ui/api.js';
import { pathOf } from '../../ui/api.js';
import type { NextStep } from '../next-steps.js';
import { html, type Content, type Markup } from '../report/html.js';
import { message, utc } from '../report/parts.js';

const OPENING_WORD = /^(?:it|its|the|this|an?|no|at|stage|waiting) /;

const AGES = [
  [86_400, 'd'],
  [3600, 'h'],
  [60, 'm'],
] as const;

export function numberText(count: number): string {
  return count.toLocaleString('en');
}

export function age(at: number): Markup {
  const seconds = (Date.now() - at) / 1000;
  const unit = AGES.find(([length]) => seconds >= length);
  const text = unit ? `${Math.floor(seconds / unit[0])}${unit[1]} ago` : 'just now';
  return html`<time title="${utc(at)} UTC">${text}</time>`;
}

export function runLink(id: string, content: Content): Markup {
  return html`<a class="name" href="${pathOf('run', {}, id)}">${content}</a>`;
}

export function searchField(value: string | undefined, label: string, placeholder = label): Markup {
  return html`<input
    type="search"
    id="search"
    name="q"
    value="${value}"
    placeholder="${placeholder}"
    aria-label="${label}"
    aria-keyshortcuts="/"
    autocomplete="off"
    spellcheck="false"
  />`;
}

export type Option = readonly [value: string | number, text: string];

export function selectField(
  name: string,
  label: string,
  options: readonly Option[],
  chosen: string | number | null | undefined,
): Markup {
  return html`<select id="select-${name}" name="${name}" aria-label="${label}">
    ${options.map(
      ([value, text]) =>
        html`<option value="${value}" ${value === (chosen ?? '') && 'selected'}>${text}</option>`,
    )}
  </select>`;
}

/** Adds a value that came from the address, if the options lack it. */
export function including(options: readonly Option[], value: string | undefined): readonly Option[] {
  return !value || options.some(([each]) => each === value) ? options : [...options, [value, value]];
}

export function smoothingField(smoothing = 0): Markup {
  return html`<label
    >Smoothing
    <input
      type="range"
      id="smoothing"
      name="smoothing"
      min="0"
      max="0.99"
      step="0.01"
      value="${smoothing}"
      data-default="0"
    />
    <output>${smoothing.toFixed(2)}</output></label
  >`;
}

/** A link that looks like a button, and is greyed out if it leads nowhere. */
export function linkButton(id: string, href: string | false | undefined, text: string, key?: string): Markup {
  const shortcut = key !== undefined && html`aria-keyshortcuts="${key}"`;
  return html`<a
    class="button"
    id="${id}"
    ${href ? html`href="${href}"` : html`aria-disabled="true"`}
    ${shortcut}
    >${text}</a
  >`;
}

export function pager({ page, pages }: Paging, pathTo: (page: number) => string): Markup | false {
  return (
    pages > 1 &&
    html`<nav class="pager" aria-label="Pages">
      ${linkButton('previous-page', page > 1 && pathTo(page - 1), 'Previous', 'p')}
      <span class="note">${numberText(page)} of ${numberText(pages)}</span>
      ${linkButton('next-page', page < pages && pathTo(page + 1), 'Next', 'n')}
    </nav>`
  );
}

export function commandLine({ command, purpose }: NextStep): Markup {
  return html`<div class="command">
    <span class="line"><code>${command}</code><span class="note">${message(purpose)}</span></span>
    <button class="copy" aria-label="Copy the command">Copy</button>
  </div>`;
}

/** Shortens the digests in a phrase of the terminal's, and gives it a capital unless it starts with a name. */
export function sentence(text: string): Content {
  const capitalised = text.replace(OPENING_WORD, (word) => word.charAt(0).toUpperCase() + word.slice(1));
  return message(capitalised.replace(/\b((?:blake3|sha256):[\da-f]{12})[\da-f]{52}\b/g, '$1…'));
}

export function noteAlert({ text, tone }: Note): Markup {
  return html`<p class="alert ${tone}">${sentence(text)}</p>`;
}

export function sampleNote(shareRead: number): Markup | false {
  return (
    shareRead < 1 &&
    html`<p class="alert running" id="sample">
      ${Math.floor(100 * shareRead)}% of a long history has been read. Until the rest is, the curves show a
      sample of their points.
    </p>`
  );
}
