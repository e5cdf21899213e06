/** Renders a Jinja template as the environment of transformers does. */
import type { Template } from '@huggingface/jinja';
import { printAsPython, PYTHON_TEXT } from './python-text.js';

/** Python's Jinja reads every kind of line end in a template as `\n`. */
export function withUnixLineEnds(template: string): string {
  return template.replace(/\r\n?/g, '\n');
}

const DAY_MS = 86_400_000;

/** Python's `strftime` in the C locale. The library's own follows the user's language, and lacks most directives. */
function strftime(date: Date, format: string): string {
  const [year, month, day, hours] = [date.getFullYear(), date.getMonth(), date.getDate(), date.getHours()];
  const english = (options: Intl.DateTimeFormatOptions) => date.toLocaleDateString('en-US', options);
  const padded = (value: number, width = 2, filler = '0') => String(value).padStart(width, filler);
  const directives: Record<string, () => string> = {
    Y: () => String(year),
    y: () => padded(year % 100),
    m: () => padded(month + 1),
    B: () => english({ month: 'long' }),
    b: () => english({ month: 'short' }),
    d: () => padded(day),
    e: () => padded(day, 2, ' '),
    j: () => padded((Date.UTC(year, month, day) - Date.UTC(year, 0, 0)) / DAY_MS, 3),
    A: () => english({ weekday: 'long' }),
    a: () => english({ weekday: 'short' }),
    H: () => padded(hours),
    I: () => padded(hours % 12 || 12),
    p: () => (hours < 12 ? 'AM' : 'PM'),
    M: () => padded(date.getMinutes()),
    S: () => padded(date.getSeconds()),
    F: () => strftime(date, '%Y-%m-%d'),
    T: () => strftime(date, '%H:%M:%S'),
    // The date of transformers has no time zone.
    Z: () => '',
    z: () => '',
    '%': () => '%',
  };
  return format.replace(/%(-?)(.)/gs, (whole, unpadded: string, letter: string) => {
    const text = directives[letter]?.();
    if (text === undefined) throw new Error(`strftime_now does not know ${whole}`);
    return unpadded ? text.replace(/^[0 ]+(?=\d)/, '') : text;
  });
}

/** The library deletes these tags, which lets their neighbours strip the white space inside them. */
const GENERATION_TAG = /(\{%-?)\s*(end)?generation\s*(-?%\})/g;
/** The library's globals cannot be passed in again, but a template may assign to them. */
const OWN_GLOBALS = '{% set strftime_now = format_time %}\n';

async function parse(source: string): Promise<Template> {
  const { Template } = await import('@huggingface/jinja');
  const text = withUnixLineEnds(source).replace(
    GENERATION_TAG,
    (_, open: string, end: string | undefined, close: string) =>
      `${open} ${end ? 'endif' : 'if true'} ${close}`,
  );
  const template = new Template(OWN_GLOBALS + text);
  printAsPython(template.parsed);
  return template;
}

/** A corpus renders one template for each of its conversations. */
const parsed = new Map<string, Template>();

export async function renderTemplate(
  source: string,
  variables: Readonly<Record<string, unknown>>,
  now: Date,
): Promise<string> {
  const template = parsed.get(source) ?? (await parse(source));
  parsed.set(source, template);
  return template.render({
    ...variables,
    ...PYTHON_TEXT,
    format_time: (format: string) => strftime(now, format),
  });
}
