/** A YAML or JSON plan with the position of everything in it. */
import {
  Composer,
  isAlias,
  isCollection,
  isMap,
  isPair,
  isScalar,
  isSeq,
  Lexer,
  LineCounter,
  Parser,
  visit,
  type CST,
  type Document,
  type Node,
} from 'yaml';
import { errorMessage, TritiumError } from '../errors.js';
import { PLAN_LIMITS, TOO_LARGE, type KeyPath, type Problem } from './problems.js';

const MAX_PROBLEMS_SHOWN = 10;
/** Finding a problem's line takes a search of its map. */
const MAX_PROBLEMS_LOCATED = 200;
const TEXT_KEYS = new Set([
  'name',
  'run',
  'check',
  'env',
  'each',
  'params',
  'needs',
  'uses',
  'inputs',
  'outputs',
  'keep',
  'holdout',
  'ignore',
  'select',
  'shell',
]);

const NOT_TEXT = new Set(['outputs atomic', 'select at_most_below', 'select at_most_above']);

class YamlProblem extends Error {
  constructor(
    readonly offset: number,
    message: string,
  ) {
    super(message);
  }
}

/** Counts the tokens before parsing. The lexer alone needs no memory for them. */
function checkTokens(text: string): void {
  if (text.length <= PLAN_LIMITS.tokens) return;
  const lexemes = new Lexer().lex(text);
  for (let count = 0; !lexemes.next().done; count++) {
    if (count > PLAN_LIMITS.tokens)
      throw new YamlProblem(
        0,
        `it is over the limit of ${PLAN_LIMITS.tokens} YAML tokens; check that it is a plan, and keep data in files of its own`,
      );
  }
}

function* parseTokens(text: string, lines: LineCounter): Generator<CST.Token> {
  const parser = new Parser(lines.addNewLine);
  lines.addNewLine(0);
  for (const lexeme of new Lexer().lex(text)) {
    yield* parser.next(lexeme);
    if (parser.stack.length > PLAN_LIMITS.nesting)
      throw new YamlProblem(
        parser.offset,
        `this is nested more than ${PLAN_LIMITS.nesting} deep; close the brackets above it`,
      );
  }
  yield* parser.end();
}

/** The caller must check for duplicate keys, since the library's check takes quadratic time. */
function parseYaml(text: string, lines: LineCounter): Document {
  checkTokens(text);
  const composer = new Composer({ merge: true, uniqueKeys: false, logLevel: 'error' });
  const [document, second] = composer.compose(parseTokens(text, lines), true, text.length);
  if (!document) throw new RangeError('the composer always gives a document');
  if (second && document.errors.length === 0)
    throw new YamlProblem(second.range[0], 'a plan is one YAML document; remove this `---`');
  return document;
}

interface Tally {
  aliases: number;
  characters: number;
}

/** Checks the size of the document with its aliases expanded, without expanding them. */
function checkAliases(document: Document): void {
  const total: Tally = { aliases: 0, characters: 0 };
  /** Null while the anchor's own value is being counted. */
  const anchors = new Map<string, Tally | null>();

  function expand(name: string, offset: number): void {
    const size = anchors.get(name);
    if (size === undefined)
      throw new YamlProblem(
        offset,
        `there is no anchor &${name} above this; add it, or put quotes round a value that starts with *`,
      );
    if (size === null) throw new YamlProblem(offset, `*${name} is used inside its own anchor; remove it`);
    if ((total.aliases += 1 + size.aliases) > PLAN_LIMITS.aliases)
      throw new YamlProblem(
        offset,
        `the plan is over the limit of ${PLAN_LIMITS.aliases} aliases; use \`each\` for stages that are alike`,
      );
    if ((total.characters += size.characters) > PLAN_LIMITS.characters)
      throw new YamlProblem(offset, `${TOO_LARGE}; move what is repeated into a script`);
  }

  function count(node: unknown): void {
    if (isPair(node)) return [node.key, node.value].forEach(count);
    if (isAlias(node)) return expand(node.source, node.range?.[0] ?? 0);
    const anchor = (node as Node | null)?.anchor;
    const before = anchor === undefined ? total : { ...total };
    if (anchor !== undefined) anchors.set(anchor, null);
    // As in JSON, a value takes two quotes and a comma besides its text.
    total.characters += 3 + (isScalar(node) ? (node.source?.length ?? 0) : 0);
    if (isCollection(node)) node.items.forEach(count);
    if (anchor !== undefined && anchors.get(anchor) === null)
      anchors.set(anchor, {
        aliases: total.aliases - before.aliases,
        characters: total.characters - before.characters,
      });
  }

  count(document.contents);
}

function keyName(key: unknown): string | undefined {
  return isScalar(key) ? String(key.source ?? key.value) : undefined;
}

/** `1e-4`, `0.10` and `true` must reach a command as they were typed, not as YAML would print them. */
function keepTextAsWritten(document: Document, textKeys: readonly string[]): void {
  visit(document, {
    Scalar(role, node, ancestors) {
      if (typeof node.value !== 'number' && typeof node.value !== 'boolean') return;
      const keys = ancestors.filter(isPair).map(({ key }) => keyName(key) ?? '');
      const ownKey = keys[0] === 'stages' && isSeq(document.get('stages')) ? keys[1] : keys[2];
      const holdsText =
        TEXT_KEYS.has(ownKey ?? keys[0] ?? '') && !NOT_TEXT.has(`${ownKey ?? ''} ${keys.at(-1) ?? ''}`);
      if (role === 'key' || holdsText || textKeys.includes(keys.slice(-2).join('.')))
        node.value = node.source ?? String(node.value);
    },
  });
}

/** Rejects duplicate keys. Call it after `keepTextAsWritten`, which makes `1` and `"1"` the same key. */
function checkKeys(document: Document, text: string): void {
  visit(document, {
    Map(_role, { items }) {
      const seen = new Set<unknown>();
      for (const { key } of items) {
        if (!isScalar(key)) continue;
        const [start, end] = key.range ?? [0, 0];
        if (key.value === '__proto__') throw new YamlProblem(start, 'no key may be __proto__; rename it');
        if (seen.has(key.value))
          throw new YamlProblem(start, `the key ${text.slice(start, end)} is written twice; keep one`);
        seen.add(key.value);
      }
    },
  });
}

function readDocument(text: string, lines: LineCounter, textKeys: readonly string[]): Document {
  const document = parseYaml(text, lines);
  const [error] = [...document.errors, ...document.warnings];
  if (error) throw pasteMistake(text, error.pos[0]) ?? new YamlProblem(error.pos[0], explainSyntax(error));
  checkAliases(document);
  keepTextAsWritten(document, textKeys);
  checkKeys(document, text);
  return document;
}

function formatKeyPath(place: KeyPath): string {
  return place.reduce<string>((shown, step) => {
    if (typeof step === 'number') return `${shown}[${step}]`;
    return shown === '' ? step : `${shown}.${step}`;
  }, '');
}

export class PlanDocument {
  readonly value: unknown;
  private readonly lines = new LineCounter();
  private readonly document: Document;

  /** `textKeys` lists further keys, each as `parent.key`, whose values stay text even if they look like numbers. */
  constructor(
    text: string,
    private readonly path: string,
    textKeys: readonly string[] = [],
  ) {
    try {
      this.document = readDocument(text.replace(/\r\n?/g, '\n'), this.lines, textKeys);
    } catch (error) {
      if (!(error instanceof YamlProblem)) throw error;
      throw new TritiumError('input', `${this.position(error.offset)}: ${error.message}`);
    }
    try {
      this.value = this.document.toJS({ maxAliasCount: -1 });
    } catch (cause) {
      throw new TritiumError('input', `${path}:1:1: ${errorMessage(cause)}; correct the YAML`);
    }
  }

  /** A map's keys as they were written. An object would put those that look like numbers first. */
  keysInOrder(place: KeyPath): string[] {
    const node = this.document.getIn(place, true);
    return isMap(node) ? node.items.flatMap(({ key }) => keyName(key) ?? []) : [];
  }

  refusal(problems: readonly Problem[]): TritiumError {
    const lines = problems
      .slice(0, MAX_PROBLEMS_LOCATED)
      .map((problem) => ({ ...problem, offset: this.offsetOf(problem) }))
      .sort((left, right) => left.offset - right.offset)
      .map(({ place, message, offset }) =>
        [this.position(offset), formatKeyPath(place), message].filter(Boolean).join(': '),
      );
    return new TritiumError('input', [...new Set(lines)].slice(0, MAX_PROBLEMS_SHOWN).join('\n'));
  }

  private position(offset: number): string {
    const { line, col } = this.lines.linePos(offset);
    return `${this.path}:${Math.max(line, 1)}:${Math.max(col, 1)}`;
  }

  /** The offset of the problem's key or value, or of its nearest ancestor that is in the file. */
  private offsetOf({ place, atKey }: Problem): number {
    const start = (node: unknown): number | undefined => (node as { range?: number[] } | null)?.range?.[0];
    let node: unknown = this.document.contents;
    let keyOffset = start(node) ?? 0;
    for (const step of place) {
      if (isAlias(node)) node = node.resolve(this.document);
      const pair = isMap(node) ? node.items.find(({ key }) => keyName(key) === step) : undefined;
      const child = isSeq(node) && typeof step === 'number' ? node.items[step] : pair?.value;
      if (child === undefined) return keyOffset;
      keyOffset = start(pair?.key ?? child) ?? keyOffset;
      node = child;
    }
    return atKey || !isScalar(node) ? keyOffset : (start(node) ?? keyOffset);
  }
}

const PASTE_MISTAKES: readonly (readonly [RegExp, string])[] = [
  [/```/, "this is Markdown's fence; remove it"],
  [/(?<=^|\s)\/[/*]/, 'a comment starts with #, in a JSON plan too; correct this one'],
  [/(?![ \t])\p{Zs}|\u200b/u, 'this is not an ordinary space; type it again'],
];

/** Looks in the line of a syntax error for a common copy-and-paste mistake, which YAML's own message would not name. */
function pasteMistake(text: string, offset: number): YamlProblem | undefined {
  const start = text.slice(0, offset).lastIndexOf('\n') + 1;
  const [line = ''] = text.slice(start).split('\n', 1);
  const found = PASTE_MISTAKES.find(([pattern]) => pattern.test(line));
  return found && new YamlProblem(start + line.search(found[0]), found[1]);
}

function explainSyntax({ code, message }: { code: string; message: string }): string {
  if (code === 'TAB_AS_INDENT') return 'YAML is indented with spaces; replace the tab';
  return `${message}; correct the YAML, and put quotes round a value that holds ": ", " #" or "{{"`;
}
