/** A YAML or JSON plan with the position of everything in it. */
import { isAlias, isMap, isPair, isScalar, isSeq, LineCounter, visit, type Document } from 'yaml';
import { errorMessage, TritiumError } from '../errors.js';
import type { Place, Problem } from './problems.js';
import { checkAliases, parseYaml, YamlProblem } from './yaml-limits.js';

const MAX_PROBLEMS_SHOWN = 10;
/** Finding a problem's line takes a search of its map. */
const MAX_PROBLEMS_LOCATED = 200;
const TEXT_KEYS = new Set([
  'name',
  'run',
  'check',
  'env',
  'each',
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

function formatKeyPath(place: Place): string {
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
  keysInOrder(place: Place): string[] {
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
