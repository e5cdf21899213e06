/** Parses YAML in bounded time and memory, which the library alone does not guarantee. */
import {
  Composer,
  isAlias,
  isCollection,
  isPair,
  isScalar,
  Lexer,
  Parser,
  type CST,
  type Document,
  type LineCounter,
  type Node,
} from 'yaml';
import { PLAN_LIMITS, TOO_LARGE } from './problems.js';

export class YamlProblem extends Error {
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
export function parseYaml(text: string, lines: LineCounter): Document {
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
export function checkAliases(document: Document): void {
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
