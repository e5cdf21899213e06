/** Writes Markdown and front matter in which a ledger's text stays text: it adds no link, tag, cell, line or key. */
import { stringify } from 'yaml';
import { maskTokens } from '../../formats/credentials.js';

/** Puts text on one line, without tokens and without the characters that YAML refuses or that reorder a line. */
function clean(text: string): string {
  return maskTokens(text)
    .replace(/[\t\n\r\u0085\u2028\u2029]+/g, ' ')
    .replace(/[\p{Cc}\p{Cs}\p{Noncharacter_Code_Point}\p{Bidi_Control}]/gu, '\ufffd');
}

/** Renderers disagree on backticks, bars and backslashes in a code span, so text with any markup is spelt in entities. */
export function code(text: string): string {
  const line = clean(text);
  if (line.trim() === '') return '(empty)';
  if (!/[`|<>\\{}]|\]\(/.test(line)) return `\`${line}\``;
  return `<code>${line.replace(/[!-/:-@[-`{-~]/g, (mark) => `&#${mark.charCodeAt(0)};`)}</code>`;
}

/** Its cells are Markdown already. With no rows, there is no table. */
export function table(headings: readonly string[], rows: readonly (readonly string[])[]): string | false {
  const lines = [headings, headings.map(() => '---'), ...rows].map((cells) => `| ${cells.join(' | ')} |`);
  return rows.length > 0 && lines.join('\n');
}

export function frontMatter(metadata: object): string {
  const cleaned = (_key: unknown, value: unknown): unknown =>
    typeof value === 'string' ? clean(value) : value;
  const options = { lineWidth: 0, defaultKeyType: 'PLAIN', defaultStringType: 'QUOTE_DOUBLE' } as const;
  return `---\n${stringify(metadata, cleaned, options)}---`;
}
