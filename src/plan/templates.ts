/** `{{name}}` in commands, paths and environment values. `{{{{` is a literal `{{`. */
import type { Command } from '../events/frozen-plan.js';
import { PLAN_LIMITS, TOO_LARGE } from './problems.js';

const TOKEN = /\{\{\{\{|\{\{\s*([A-Za-z_][\w.-]*)\s*\}\}|\{\{/g;
const SAFE_WORD = /^[\w@%+=:,./-]+$/;
/** The kernel's limit. A longer path is refused later, when it is looked up. */
const MAX_PATH_LENGTH = 4096;

export class TemplateError extends Error {}

/** Returns a name's value: one argument, several, or undefined to leave it for a later pass. */
export type Lookup = (name: string) => string | readonly string[] | undefined;

export interface FillOptions {
  /** The text is a shell command, in which each value must stay one word. */
  readonly shell?: boolean;
  /** The last pass turns `{{{{` into `{{`. An earlier pass escapes the values that it inserts. */
  readonly last: boolean;
}

/** Returns the innermost quote, bracket or comment that is still open at the end of some shell text. */
function stillOpen(script: string): string | undefined {
  const open: string[] = [];
  for (let index = 0; index < script.length; index++) {
    const [character, inside] = [script.charAt(index), open.at(-1)];
    if (inside === "'" || inside === '#') {
      if (character === (inside === '#' ? '\n' : "'")) open.pop();
    } else if (character === '\\') {
      index++;
    } else if (inside === '"') {
      if (character === '"') open.pop();
      else if (script.startsWith('$(', index)) open.push(script.charAt(++index));
    } else if (character === ')') {
      open.pop();
    } else if (
      `'"(`.includes(character) ||
      (character === '#' && /^[\s;&|(]?$/.test(script.charAt(index - 1)))
    ) {
      open.push(character);
    }
  }
  return open.at(-1);
}

function quoteWord(word: string, before: string): string {
  if (SAFE_WORD.test(word)) return word;
  if (/`|<</.test(before) || word.includes('\n')) {
    throw new TemplateError(
      `the value ${JSON.stringify(word)} cannot be quoted safely here; write the command as a list, or pass the value in \`env\``,
    );
  }
  const inside = stillOpen(before);
  if (inside === '"') return word.replace(/["$`\\]/g, '\\$&');
  const escaped = word.replaceAll("'", "'\\''");
  return inside === "'" ? escaped : `'${escaped}'`;
}

export function fill(template: string, lookup: Lookup, { shell = false, last }: FillOptions): string {
  let added = 0;
  return template.replace(TOKEN, (token, name: string | undefined, offset: number) => {
    if (token === '{{{{') return last ? '{{' : token;
    if (name === undefined)
      throw new TemplateError('has a `{{` that opens no name; write `{{{{` for a literal `{{`');
    const value = lookup(name);
    if (value === undefined) return token;
    const words = typeof value === 'string' ? [value] : value;
    const text = words.map((word) => (shell ? quoteWord(word, template.slice(0, offset)) : word)).join(' ');
    if ((added += text.length) > PLAN_LIMITS.characters)
      throw new TemplateError(`${TOO_LARGE}; pass long values in files`);
    return last ? text : text.replaceAll('{{', '{{{{');
  });
}

/** Returns the names that a text asks to have filled in. */
export function namesIn(text: string): Set<string> {
  return new Set([...text.matchAll(TOKEN)].flatMap(([, name]) => name ?? []));
}

export function fillCommand(command: Command, lookup: Lookup, last: boolean): Command {
  if (typeof command === 'string') return fill(command, lookup, { shell: true, last });
  return command.flatMap((word) => {
    const alone = /^\{\{\s*([\w.-]+)\s*\}\}$/.exec(word)?.[1];
    const value = alone === undefined ? undefined : lookup(alone);
    return typeof value === 'object' ? value : fill(word, lookup, { last });
  });
}

/** Whether a command contains a path literally. A bare word, such as `test`, counts only with a slash after it. */
export function mentions(command: Command | null, path: string): boolean {
  if (path.length > MAX_PATH_LENGTH) return false;
  const literal = path.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&');
  const after = /[./]/.test(path) ? '(?![\\w.-])' : '/';
  return new RegExp(`(?<![\\w./-])(\\./)?${literal}${after}`).test([command ?? []].flat().join(' '));
}
