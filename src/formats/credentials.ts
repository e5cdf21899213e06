/** Finds and masks obvious credentials in text. Anything doubtful is left alone. */

export const MASK = '***';

/** Tokens that can be recognised by their issuer's prefix. */
const ISSUED = new RegExp(
  `(?<![A-Za-z0-9])(?:${[
    /(?:hf|api_org|gh[pousr]|gsk|r8|npm)_[A-Za-z0-9]{30,255}/,
    /(?:github_pat|wandb_v1)_\w{30,255}/,
    /(?:glpat-|nvapi-|pypi-AgE|sk-(?:ant|proj|svcacct|or-v1)-)[\w-]{20,255}/,
    /(?<!-)sk-[A-Za-z0-9]{32,255}/,
    /xox[abprs]-\d[\w-]{20,255}/,
    /A[KS]IA[A-Z0-9]{16}(?![A-Za-z0-9])/,
    /AIza[\w-]{35}(?![\w-])/,
    /eyJ[\w-]{10,1024}\.eyJ[\w-]{10,4096}\.[\w-]{20,1024}/,
    /hooks\.slack\.com\/services\/T\w{5,20}\/B\w{5,20}\/\w{20,64}/,
    // A signed note's secret key, such as the ledger's.
    /PRIVATE\+KEY\+[^\s+]{1,255}\+[\da-f]{8}\+[A-Za-z0-9+/]{44}/,
    /-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?:[\s"',]|\\n){0,64}[A-Za-z0-9+/]{20}(?:[A-Za-z0-9+/=\s]|\\n){0,8192}/,
  ]
    .map(({ source }) => source)
    .join('|')})`,
  'g',
);

/** A password in a URL, but not a placeholder such as `$PASSWORD`, `{{password}}`, `<password>` or `%s`. */
const IN_URL = /:\/\/[^\s/:@'"]{0,128}:([^\s/@'"$`{}<>*]{3,255})@(?!sha\d+:)/dg;
/** A token as the user name of a URL. Sentry's is excluded, since it is a public key. */
const AS_USER = /https?:\/\/([\w-]{20,255})(?::[^\s/@'"]{0,255})?@(?![\w.-]{0,64}sentry)/dg;
const AFTER_COMMAND = /(?:\bBearer|\bwandb login(?: --relogin)?) {1,4}([\w+/=.~-]{20,1024})/dg;
/** `NAME=value`, `NAME: value` and `--name value`, also in quotes or as two items of a list. */
const AFTER_NAME =
  /(token|secret|passw(?:or)?d|(?:api|access|secret|private|auth|account|subscription|kaggle|wandb|openai)[_-]?key)(?=(\\?["']?(?: {0,4}[=:,] {0,4}| {1,4})\\?["']?)([^\s"'`\\,;&|()[\]{}<>]{6,1024}))/dgi;
/** Words before "token" that show it to be a tokenizer's or part of a metric's name, as in `eos_token`. */
const OTHER_TOKEN =
  /(?:^|[^a-z])(?:pad|eos|bos|eot|unk|sep|cls|mask|stop|start|end|special|image|next|per|placeholder|instance|class|trigger)[_-]?$/i;
/** `--no-password` and `USE_PASSWORD` turn something on or off. */
const PASSWORD_SWITCH = /(?:^|[_-])(?:no|ask|use|prompt|require)[_-]$/i;
const NAME_LOOKBEHIND = 64;

export interface Span {
  readonly start: number;
  readonly end: number;
}

/** Hex or a UUID, perhaps after a label such as `local-`. */
const HEX_KEY = /^(?:[a-z]{1,10}[_-]){0,2}(?:[\da-f]{20,}|[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12})$/i;
/** Where a digit meets a letter, or a capital follows a small letter. */
const CHARACTER_CLASS_CHANGE = /\d(?=[A-Za-z])|[A-Za-z](?=\d)|[a-z](?=[A-Z])/g;

/** Counts the letters that belong to pronounceable words. */
function lettersInWords(value: string): number {
  const pieces = value.match(/[A-Z]?[a-z]{3,}/g) ?? [];
  return pieces.filter((piece) => /[aeiou]/i.test(piece) && !/[^aeiouy]{4}/i.test(piece)).join('').length;
}

/** Whether a value looks generated. Model, folder and run names mix in digits too, but among words or short parts. */
function looksRandom(value: string): boolean {
  if (HEX_KEY.test(value)) return /\d/.test(value) && /[a-f]/i.test(value);
  const isPathOrFlag = /^[./~-]|\.[a-z]{2,5}$/.test(value) || (value.includes('/') && !/[A-Z]/.test(value));
  if (isPathOrFlag || !/^[\w+/.~-]{16,}=*$/.test(value) || !/[A-Za-z\d]{12}/.test(value)) return false;
  const changes = value.match(CHARACTER_CLASS_CHANGE)?.length ?? 0;
  if (/^[a-z\d]{32,}$/.test(value)) return changes > 2;
  return changes >= value.length / 6 && lettersInWords(value) < value.length / 2;
}

/** `prefix` is the part of the name before its last word. */
function isNamedCredential(prefix: string, word: string, separator: string, value: string): boolean {
  const isFlag = prefix.startsWith('-');
  if (!isFlag && !/[=:]/.test(separator)) return false;
  if (!/^passw/i.test(word)) return !OTHER_TOKEN.test(prefix) && looksRandom(value);
  // A password can be any word, so in prose only one with a digit counts.
  const isSetting = isFlag || word === word.toUpperCase();
  return !/^[$./~*-]/.test(value) && !PASSWORD_SWITCH.test(prefix) && (isSetting || /\d/.test(value));
}

function groupSpan(match: RegExpExecArray, group: number): Span {
  const [start = 0, end = 0] = match.indices?.[group] ?? [];
  return { start, end };
}

/** Whether text holds a token with a known issuer's prefix. This test is strict enough for source code and data. */
export function holdsPlainToken(text: string): boolean {
  return text.search(ISSUED) >= 0;
}

/** Finds such tokens, passwords in URLs, and values of settings like `--api-key`. Spans are sorted, and may overlap. */
export function findTokens(text: string): Span[] {
  const spans = [...text.matchAll(IN_URL)].map((match) => groupSpan(match, 1));
  for (const { index, 0: token } of text.matchAll(ISSUED))
    spans.push({ start: index, end: index + token.trimEnd().length });
  for (const match of [...text.matchAll(AFTER_COMMAND), ...text.matchAll(AS_USER)])
    if (looksRandom(match[1] ?? '')) spans.push(groupSpan(match, 1));
  for (const match of text.matchAll(AFTER_NAME)) {
    const [, word = '', separator = '', value = ''] = match;
    const before = text.slice(Math.max(0, match.index - NAME_LOOKBEHIND), match.index);
    const prefix = /[\w-]*$/.exec(before)?.[0] ?? '';
    if (isNamedCredential(prefix, word, separator, value)) spans.push(groupSpan(match, 3));
  }
  return spans.sort((left, right) => left.start - right.start);
}

export function maskTokens(text: string): string {
  let masked = '';
  let done = 0;
  for (const { start, end } of findTokens(text)) {
    if (start >= done) masked += text.slice(done, start) + MASK;
    done = Math.max(done, end);
  }
  return masked + text.slice(done);
}
