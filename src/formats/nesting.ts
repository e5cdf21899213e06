/** Schemas and canonical JSON recurse, and SQLite reads no JSON deeper than 1,000, so depth is checked first. */
const MAX_DEPTH = 500;
export const TOO_DEEP = `lists and objects are nested more than ${MAX_DEPTH} deep`;

const QUOTE = 0x22;
const BACKSLASH = 0x5c;
/** With this bit set, `[` and `]` are `{` and `}`. */
const BRACE_BIT = 0x20;
const OPEN = 0x7b;
const CLOSE = 0x7d;

/** Whether brackets nest beyond the limit. The text need not be valid JSON. */
export function nestsTooDeeply(json: string): boolean {
  if (json.length <= MAX_DEPTH) return false;
  let depth = 0;
  let inString = false;
  for (let index = 0; index < json.length; index++) {
    const code = json.charCodeAt(index);
    if (code === QUOTE) inString = !inString;
    else if (inString) index += Number(code === BACKSLASH);
    else if ((code | BRACE_BIT) === CLOSE) depth--;
    else if ((code | BRACE_BIT) === OPEN && ++depth > MAX_DEPTH) return true;
  }
  return false;
}
