/** Markup is made only by the `html` tag, which escapes every interpolated value. */
import { maskTokens } from '../../formats/credentials.js';
import { printable } from '../format.js';

export class Markup {
  constructor(readonly text: string) {}
}

export type Content = Markup | string | number | false | null | undefined | readonly Content[];

/** HTML's special characters, and the bidirectional controls that would reorder nearby text. */
const UNSAFE = /[&<>"'\u202a-\u202e\u2066-\u2069]/g;

function render(content: Content): string {
  if (content instanceof Markup) return content.text;
  if (content === false || content === null || content === undefined) return '';
  if (typeof content === 'object') return content.map(render).join('');
  return printable(maskTokens(String(content))).replace(UNSAFE, (mark) =>
    mark < '\x80' ? `&#${mark.charCodeAt(0)};` : '?',
  );
}

/** The template tag. An attribute with an interpolated value must be in double quotes. */
export function html(literals: TemplateStringsArray, ...values: Content[]): Markup {
  const pieces = literals.map((literal, index) => literal.replace(/\n\s*/g, '\n') + render(values[index]));
  return new Markup(pieces.join(''));
}

/** Data for the page's script. With no `<` in it, nothing can end the element early. */
export function jsonElement(value: unknown): Markup {
  const text = JSON.stringify(value).replaceAll('<', '\\u003c');
  return new Markup(`<script type="application/json">${text}</script>`);
}
