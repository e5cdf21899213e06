/**
 * Adds to a bash script the checks that `set -e` lacks: of `a && b` when `a` fails, of `! a`, and of jobs that `wait`
 * waits for. It only inserts commands, within their lines, and leaves alone a script that it cannot follow.
 */

/** The default shell defines both. The first gives the last status again, as that of a command that `set -e` heeds. */
export const RECHECK = 'tritium_recheck';
export const NOTE_JOB = 'tritium_note_job';

const CLOSERS: ReadonlyMap<string, string> = new Map(
  Object.entries({
    '{': '}',
    if: 'fi',
    for: 'done',
    select: 'done',
    while: 'done',
    until: 'done',
    case: 'esac',
  }),
);
const BEFORE_COMMAND = new Set(['then', 'elif', 'else', 'do', 'time']);
/** `[ -e x ] && rm x` asks a question, and a no is not a failure. */
const QUESTION =
  /(?:! +)?(?:\(\(|(?:\[\[?|test|which|type|command -v|kill -0|(?:grep|cmp)(?: -\w+)*? (?:-\w*[qs]\w*|--quiet))\s)/y;
const BLANKS = /(?:[ \t]|\\\n)*(?:#.*)?/y;
const OPERATOR = /;;&?|;&|&&|\|\||\|&|&(?!>)|[;|()\n]/y;
const REDIRECTION = /<<<|<<-?|&>>?|[<>][&|]|[<>](?!\()/y;
const MAX_DEPTH = 100;

class Unreadable extends Error {}

/** Commands joined by `&&`, `||` and `|`. */
interface List {
  /** Where its first command that is no question starts. */
  workStart?: number;
  /** Where its last command starts, if that is negated. */
  negationStart?: number;
  end?: number;
  hasOr?: boolean;
  needsCheck?: boolean;
}

class Scanner {
  readonly insertions: { at: number; text: string }[] = [];
  private at = 0;
  private depth = 0;
  private hereDocuments: RegExp[] = [];

  constructor(private readonly script: string) {}

  /** Reads commands up to and including `closer`, which is empty for the end of the script. */
  commands(closer: string): void {
    if (++this.depth > MAX_DEPTH) throw new Unreadable();
    this.lists(closer);
    this.depth--;
  }

  private lists(closer: string): void {
    let list: List = {};
    let place: 'list' | 'operand' | 'pipe' | 'arguments' = 'list';
    for (this.take(BLANKS); this.at < this.script.length; this.take(BLANKS)) {
      const start = this.at;
      const isCommandStart: boolean = place !== 'arguments';
      if (isCommandStart && this.peek(OPERATOR) !== '\n') {
        if (this.peek(QUESTION) === undefined) {
          if (place !== 'pipe') list.workStart ??= start;
        } else if (!list.needsCheck) list.workStart = undefined;
      }
      const operator = this.script.startsWith('((', start) ? undefined : this.take(OPERATOR);
      if (operator === '\n') this.skipHereDocuments();
      if (operator === '&&' || operator === '||') {
        const { workStart, hasOr } = list;
        list =
          operator === '||' ? { hasOr: true } : { workStart, hasOr, needsCheck: workStart !== undefined };
        place = 'operand';
      } else if (operator === '|' || operator === '|&') {
        place = 'pipe';
      } else if (operator === '(') {
        // It may be the `()` of a function, whose body follows, or open a pattern of `case`.
        this.commands(')');
        list.end = this.at;
        if (closer !== 'esac' || place !== 'list') place = place === 'arguments' ? 'pipe' : 'arguments';
        else list = {};
      } else if (operator !== undefined) {
        if (operator === '\n' && isCommandStart) continue;
        if (operator === '&') this.insertions.push({ at: this.at, text: ` ${NOTE_JOB};` });
        else this.finish(list);
        if (operator === closer) return;
        if (operator === ')' && closer !== 'esac') throw new Unreadable();
        [list, place] = [{}, 'list'];
      } else {
        const word = this.redirection() ?? this.word();
        if (isCommandStart && word === closer) return;
        if (isCommandStart && BEFORE_COMMAND.has(word)) {
          if (place === 'list') list = {};
          continue;
        }
        if (isCommandStart && word === '!') {
          list.negationStart ??= start;
          place = 'pipe';
          continue;
        }
        if (isCommandStart) this.compound(word);
        list.end = this.at;
        place = isCommandStart && word === 'function' ? 'pipe' : 'arguments';
      }
    }
    if (closer !== '' || (place !== 'list' && place !== 'arguments')) throw new Unreadable();
    this.finish(list);
  }

  /** Reads the rest of what a keyword opens. */
  private compound(word: string): void {
    const closer = CLOSERS.get(word);
    if (word === 'for' || word === 'select' || word === 'case' || word === 'function') {
      this.take(BLANKS);
      this.word();
    }
    if (word === 'case') this.expect(/\s+in(?=\s)/y);
    if (closer !== undefined) this.commands(closer);
    else if (word === '[[') while (this.take(/\s+\]\](?=[\s;&|)]|$)/y) === undefined) this.piece();
    else if (/^(\}|fi|done|esac|coproc)$/.test(word)) throw new Unreadable();
  }

  /** Inside braces, the check is skipped along with the work when a question before it says no. */
  private finish({ workStart, negationStart, end, hasOr, needsCheck }: List): void {
    const start = needsCheck ? workStart : negationStart;
    if (start === undefined || end === undefined) return;
    if (!hasOr) this.insertions.push({ at: start, text: '{ ' });
    this.insertions.push({ at: end, text: `; ${RECHECK}${hasOr ? '' : '; }'}` });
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
    if (this.at === start) throw new Unreadable();
    return this.script.slice(start, this.at);
  }

  /** One character, or a whole quotation or substitution. */
  private piece(inQuotes = false): void {
    if (++this.depth > MAX_DEPTH) throw new Unreadable();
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
    if (this.take(pattern) === undefined) throw new Unreadable();
  }
}

export function withChecks(script: string): string {
  const scanner = new Scanner(script);
  try {
    scanner.commands('');
  } catch (error) {
    if (error instanceof Unreadable) return script;
    throw error;
  }
  let [checked, done] = ['', 0];
  for (const { at, text } of scanner.insertions.sort((left, right) => left.at - right.at)) {
    checked += script.slice(done, at) + text;
    done = at;
  }
  return checked + script.slice(done);
}
