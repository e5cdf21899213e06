/** Parses a bash script to add the checks that `set -e` lacks. A script that cannot be parsed is left unchanged. */
import { jobChecks, listChecks, loopChecks, RECHECK, type Edit, type List, type Operand } from './checks.js';
import { CHECK_JOBS, loopName, MARK_LOOP, MARK_TURN, NOTE_JOB } from './jobs.js';

const CLOSERS: ReadonlyMap<string, string> = new Map([
  ['{', '}'],
  ['if', 'fi'],
  ['case', 'esac'],
  ...['for', 'select', 'while', 'until'].map((loop) => [loop, 'done'] as const),
]);
const BEFORE_COMMAND = new Set(['then', 'elif', 'else', 'do']);
const KEYWORD = /(?:then|elif|else|do|fi|done|esac|\})(?![^\s;&|()<>])/y;
const ASSIGNMENT = /^\w+\+?=/;
/** `[ -e x ] && rm x` tests a condition, and a false condition is not a failure. */
const TEST_COMMAND =
  /(?:! +)?(?:\(\(|(?:\[\[?|test|which|type|command -v|kill -0|(?:grep|cmp)(?: -\w+)*? (?:-\w*[qs]\w*|--quiet))\s)/y;
const BLANKS = /(?:[ \t]|\\\n)*(?:#.*)?/y;
const OPERATOR = /;;&?|;&|&&|\|\||\|&|&(?!>)|[;|()\n]/y;
const REDIRECTION = /<<<|<<-?|&>>?|[<>][&|]|[<>](?!\()/y;
/** What follows `while` or `until` in a loop that its condition never ends. */
const ENDLESS_CONDITION = {
  while: /\s+(?:true|:|sleep [\d.]+[smh]?)\s*[;\n]\s*do\s/y,
  until: /\s+false\s*[;\n]\s*do\s/y,
};
/** Words by which a loop might end itself. Matched against the text, so that an unusual use errs towards "may end". */
const MAY_END_LOOP =
  /(?<![\w./-])(?:break|exit|return|exec|p?kill|killall|eval|source|continue +\d)(?![\w./-])|(?:^|[\s;&|(])\. /;
const SLEEP = /^(?:[\w/]*\/)?sleep +[^ (]/;
const FUNCTION_NAME = /(?<=\bfunction\s+)[\w.:-]+|(?<![\w.:-])[\w.:-]+(?=\s*\(\s*\))/g;
const MAX_DEPTH = 100;

class UnsupportedSyntax extends Error {}

class Scanner {
  readonly edits: Edit[] = [];
  /** The words of each simple command so far, without its leading assignments. */
  private readonly simpleCommands: string[][] = [];
  /** The same commands with their assignments. */
  readonly wholeCommands: string[][] = [];
  /** Where each `exit 0` starts. */
  private readonly exits: number[] = [];
  /** The marks before the condition and the `sleep` of each endless loop. */
  private readonly loopMarks: Edit[] = [];
  private readonly sleepMarks: Edit[] = [];
  private at = 0;
  private depth = 0;
  private hereDocuments: RegExp[] = [];

  constructor(private readonly script: string) {}

  /** Reads the whole script. Its last list gives its status, so a test there is checked too. */
  all(): void {
    const list = this.commands('').at(-1) ?? [];
    const last = list.at(-1);
    const mayFailSilently = last !== undefined && (last.isNested === true || list.length > 1);
    if (mayFailSilently && last.operator === undefined)
      this.edits.push({ at: last.end, text: `; ${RECHECK}` });
    if (!this.edits.some(({ text }) => text.includes(NOTE_JOB))) return;
    this.edits.unshift(...this.sleepMarks, ...this.exits.map((at) => ({ at, text: `${CHECK_JOBS} ` })));
    this.edits.push(...this.loopMarks);
  }

  /** Reads commands up to and including `closer`, which is empty for the end of the script. */
  private commands(closer: string, isCondition = false): List[] {
    if (++this.depth > MAX_DEPTH) throw new UnsupportedSyntax();
    const lists = this.lists(closer, isCondition);
    this.depth--;
    return lists;
  }

  private lists(closer: string, isCondition: boolean): List[] {
    const lists: List[] = [];
    let list: Operand[] = [];
    let position: 'list' | 'operand' | 'pipe' | 'arguments' = 'list';
    let firstCommand = 0;
    let words: string[] = [];
    let whole: string[] = [];
    const operandAt = (start: number): Operand => {
      const last = list.at(-1);
      if (last !== undefined && last.operator === undefined) return last;
      const operand = { start, end: start, commands: [] };
      list.push(operand);
      firstCommand = this.simpleCommands.length;
      return operand;
    };
    const endOperand = (operator?: Operand['operator']): void => {
      const last = list.at(-1);
      if (last === undefined) return;
      last.commands = this.simpleCommands.slice(firstCommand).map((each) => each.join(' '));
      last.operator = operator;
    };
    const endList = (background?: Operand['operator']): void => {
      endOperand(background);
      if (background !== undefined) this.edits.push(...jobChecks(list));
      else if (!isCondition) this.edits.push(...listChecks(list));
      if (list.length > 0) lists.push(list);
      list = [];
    };
    for (this.take(BLANKS); this.at < this.script.length; this.take(BLANKS)) {
      const start = this.at;
      const isCommandStart: boolean = position !== 'arguments';
      const isTest = isCommandStart && this.peek(TEST_COMMAND) !== undefined;
      const operator = this.script.startsWith('((', start) ? undefined : this.take(OPERATOR);
      if (operator === '\n') this.skipHereDocuments();
      if (operator === '&&' || operator === '||') {
        endOperand({ at: start, text: operator });
        position = 'operand';
      } else if (operator === '|' || operator === '|&') {
        operandAt(start).isPiped = true;
        position = 'pipe';
      } else if (operator === '(') {
        // This may be the `()` of a function, whose body follows, or open a pattern of `case`.
        const operand = operandAt(start);
        this.commands(')');
        operand.end = this.at;
        operand.isNested = true;
        if (closer !== 'esac' || position !== 'list')
          position = position === 'arguments' ? 'pipe' : 'arguments';
        else list = [];
      } else if (operator !== undefined) {
        if (operator === '\n' && isCommandStart) continue;
        endList(operator === '&' ? { at: start, text: operator } : undefined);
        if (operator === closer) return lists;
        if (operator === ')' && closer !== 'esac') throw new UnsupportedSyntax();
        position = 'list';
      } else if (isCommandStart && this.peek(KEYWORD) !== undefined) {
        const word = this.word();
        endList();
        if (word === closer) return lists;
        if (!BEFORE_COMMAND.has(word)) throw new UnsupportedSyntax();
        isCondition = word === 'elif';
      } else {
        const operand = operandAt(start);
        if (isCommandStart && this.peek(/exit 0(?![^\s;&|)])/y)) this.exits.push(start);
        const word = this.redirection() ?? this.word();
        operand.isTest ||= isTest;
        if (isCommandStart && (word === '!' || word === 'time')) {
          operand.isNegated ||= word === '!';
          position = 'pipe';
          continue;
        }
        if (isCommandStart) words = [];
        if (isCommandStart && CLOSERS.has(word)) operand.isNested ||= word !== '{';
        else if (isCommandStart) this.simpleCommands.push(words);
        if (words.length > 0 || !ASSIGNMENT.test(word)) words.push(word);
        if (isCommandStart) this.wholeCommands.push((whole = []));
        whole.push(word);
        if (isCommandStart) this.compound(word, start);
        operand.end = this.at;
        position = isCommandStart && word === 'function' ? 'pipe' : 'arguments';
      }
    }
    if (closer !== '' || (position !== 'list' && position !== 'arguments')) throw new UnsupportedSyntax();
    endList();
    return lists;
  }

  /** Reads the rest of what a keyword opens. */
  private compound(word: string, start: number): void {
    const closer = CLOSERS.get(word);
    if (word === 'for' || word === 'select' || word === 'case' || word === 'function') {
      this.take(BLANKS);
      this.word();
    }
    if (word === 'case') this.expect(/\s+in(?=\s)/y);
    if (closer !== undefined) {
      const [conditionStart, firstCommand] = [this.at, this.simpleCommands.length];
      const isLoop = word === 'while' || word === 'until';
      const neverFails = isLoop && this.peek(ENDLESS_CONDITION[word]) !== undefined;
      const lists = this.commands(closer, word === 'if' || isLoop);
      if (neverFails && !this.mayEndLoop(this.script.slice(conditionStart, this.at))) {
        const commands = this.simpleCommands.slice(firstCommand).map((each) => each.join(' '));
        this.loopMarks.push({ at: conditionStart, text: ` ${MARK_LOOP} ${loopName(commands)};` });
        const sleep = lists.flat().findLast(({ start: at }) => SLEEP.test(this.script.slice(at)));
        if (sleep) this.sleepMarks.push({ at: sleep.start, text: `${MARK_TURN} ` });
      }
      const isLast = this.peek(/[\s;]*(?:\}|$)/y) !== undefined;
      if (closer === 'done') this.edits.push(...loopChecks(lists, start, this.at, isLast));
    } else if (word === '[[') while (this.take(/\s+\]\](?=[\s;&|)]|$)/y) === undefined) this.piece();
    else if (word === 'coproc') throw new UnsupportedSyntax();
  }

  /** A function that the body calls may end the loop too, so then the whole script is searched. */
  private mayEndLoop(body: string): boolean {
    const callsFunction = (this.script.match(FUNCTION_NAME) ?? []).some((name) => body.includes(name));
    return MAY_END_LOOP.test(callsFunction ? this.script : body);
  }

  private redirection(): string | undefined {
    const operator = this.take(REDIRECTION);
    if (operator !== '<<' && operator !== '<<-') return operator;
    this.take(BLANKS);
    const literal = this.word()
      .replace(/['"\\]/g, '')
      .replace(/\W/g, '\\$&');
    this.hereDocuments.push(
      new RegExp(`(?:[^\\n]*\\n)*?${operator === '<<' ? '' : '\\t*'}${literal}(?:\\n|$)`, 'y'),
    );
    return operator;
  }

  private skipHereDocuments(): void {
    for (const body of this.hereDocuments.splice(0)) this.expect(body);
  }

  private word(): string {
    const start = this.at;
    if (this.script.startsWith('((', start)) this.bracketed('(', ')');
    for (;;) {
      if (this.take(/[<>]\(/y)) this.commands(')');
      else if (this.at > start && this.peek(/(?<=[=?*+@!])\(/y)) this.bracketed('(', ')');
      else if (this.peek(/[^ \t\n;&|()<>]/y)) this.piece();
      else break;
    }
    if (this.at === start) throw new UnsupportedSyntax();
    return this.script.slice(start, this.at);
  }

  /** One character, or a whole quotation or substitution. */
  private piece(inQuotes = false): void {
    if (++this.depth > MAX_DEPTH) throw new UnsupportedSyntax();
    if (this.peek(/\$(?:\(\(|\{)/y)) {
      const isBrace = this.script[++this.at] === '{';
      this.bracketed(isBrace ? '{' : '(', isBrace ? '}' : ')');
    } else if (this.take(/\$\(/y)) this.commands(')');
    else if (!inQuotes && this.take(/"/y)) while (!this.take(/"/y)) this.piece(true);
    else if (!inQuotes && this.peek(/\$?'/y)) this.expect(/'[^']*'|\$'(?:[^'\\]|\\.)*'/sy);
    else this.expect(/`(?:[^`\\]|\\.)*`|\\.|[^`]/sy);
    this.depth--;
  }

  private bracketed(open: string, close: string): void {
    let depth = 0;
    do {
      const character = this.script[this.at];
      if (character === open || character === close) depth += character === open ? 1 : -1;
      this.piece();
    } while (depth > 0);
  }

  private peek(pattern: RegExp): string | undefined {
    pattern.lastIndex = this.at;
    return pattern.exec(this.script)?.[0];
  }

  private take(pattern: RegExp): string | undefined {
    const text = this.peek(pattern);
    this.at += text?.length ?? 0;
    return text;
  }

  private expect(pattern: RegExp): void {
    if (this.take(pattern) === undefined) throw new UnsupportedSyntax();
  }
}

/** Edits are made from the inside out, so at one offset the later ones open first and close last. */
function inOrder(edits: readonly Edit[]): Edit[] {
  const opens = ({ text }: Edit): boolean => /^[\w{]/.test(text);
  const opening = edits.filter(opens).reverse();
  return [...edits.filter((edit) => !opens(edit)), ...opening].sort((left, right) => left.at - right.at);
}

function scan(script: string): Scanner | undefined {
  const scanner = new Scanner(script);
  try {
    scanner.all();
  } catch (error) {
    if (error instanceof UnsupportedSyntax) return undefined;
    throw error;
  }
  return scanner;
}

/** The words of each command as they are written, in order. Returns undefined if the script cannot be parsed. */
export function simpleCommands(script: string): string[][] | undefined {
  return scan(script)?.wholeCommands;
}

export function withChecks(script: string): string {
  const scanner = scan(script);
  if (!scanner) return script;
  let [checked, done] = ['', 0];
  for (const { at, text, length = 0 } of inOrder(scanner.edits)) {
    checked += script.slice(done, at) + text;
    done = at + length;
  }
  return checked + script.slice(done);
}
