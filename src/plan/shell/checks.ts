/** The checks that a bash script's lists and loops need beyond `set -e`. No edit moves a command to another line. */
import { isMonitor, NOTE_JOB } from './jobs.js';

/** Returns the previous status again, from a command to which `set -e` applies. */
export const RECHECK = 'tritium_recheck';
/** Keeps the status of a retry loop's last try, for `END_TRIES` to return after the loop. */
export const NOTE_TRY = 'tritium_note_try';
export const END_TRIES = 'tritium_end_tries';
export const LAST_TRY = 'tritium_last_try';

export interface Edit {
  readonly at: number;
  readonly text: string;
  /** How many characters the text replaces. */
  readonly length?: number;
}

/** A pipeline between `&&` and `||`. */
export interface Operand {
  readonly start: number;
  end: number;
  /** Its simple commands at any depth, without their leading assignments. */
  commands: string[];
  /** The `&&`, `||` or `&` after it. */
  operator?: { readonly at: number; readonly text: string };
  isTest?: boolean;
  isNegated?: boolean;
  isPiped?: boolean;
  /** Whether it is a compound command other than `{ }`. */
  isNested?: boolean;
}

export type List = readonly Operand[];

const JUMP = /^(?:break|continue|return|exit)(?: |$)/;
const CLEAN_UP = /^(?:rm|rmdir|unlink|kill|pkill) /;
const BETWEEN_TRIES = /^(?:$|\(\(|(?:in|sleep|echo|printf|date|seq|let|expr|true|:|test|\[\[?)(?: |$))/;

/** The `break`, `continue`, `return` or `exit` that ends a list such as `a && break` or `a && { b; break; }`. */
function finalJump(list: List): string | undefined {
  const last = list.at(-1);
  const command = last?.commands.at(-1) ?? '';
  return list.at(-2)?.operator?.text === '&&' && !last?.isNested && JUMP.test(command) ? command : undefined;
}

function hasOr(list: List): boolean {
  return list.some(({ operator }) => operator?.text === '||');
}

/** `[ -e x ] && rm x` becomes an `if`, whose status is 0 when there is nothing to clean up. */
function optionalCleanUp(list: List, workIndex: number): Edit[] {
  const [first, test, last] = [list[0], list[workIndex - 1], list.at(-1)];
  const isCleanUp = list.slice(workIndex).every(({ commands }) => CLEAN_UP.test(commands[0] ?? ''));
  if (!first || !test?.operator || !last || !isCleanUp) return [];
  return [
    { at: first.start, text: 'if ' },
    { at: test.operator.at, text: '; then ', length: '&&'.length },
    { at: last.end, text: '; fi' },
  ];
}

/**
 * Bash turns `set -e` off left of `&&`, also within loops and functions. So `a && b` becomes
 * `{ a; RECHECK && b; RECHECK; }`, which still skips `b` wherever `set -e` is off for another reason.
 */
function inSequence(work: List, end: number): Edit[] {
  const leading = work.slice(0, -1).filter(({ isTest }) => !isTest);
  return [
    ...leading.flatMap((operand) => [
      { at: operand.start, text: '{ ' },
      { at: operand.end, text: `; ${RECHECK} ` },
    ]),
    { at: end, text: `; ${RECHECK}; }`.repeat(leading.length) },
  ];
}

/** A background pipeline gets a subshell, since bash remembers only its last part's status once it has ended. */
export function jobChecks(list: List): Edit[] {
  const last = list.at(-1);
  if (last?.operator === undefined) return [];
  const isPipeline = list.length === 1 && last.isPiped === true;
  const kinds = `${isMonitor(list.flatMap(({ commands }) => commands)) ? ' monitor' : ''}${isPipeline ? ' pipeline' : ''}`;
  const note = { at: last.operator.at + 1, text: ` ${NOTE_JOB}${kinds};` };
  if (isPipeline) return [{ at: last.start, text: '{ ' }, { at: last.end, text: '; }' }, note];
  // The check of a list with `||` has no braces, so it would take the list out of the job.
  return [...(hasOr(list) ? [] : listChecks(list)), note];
}

export function listChecks(list: List): Edit[] {
  const last = list.at(-1);
  if (last === undefined || finalJump(list) !== undefined) return [];
  const recheck = { at: last.end, text: `; ${RECHECK}` };
  if (hasOr(list)) {
    const afterOr = list.slice(list.findLastIndex(({ operator }) => operator?.text === '||') + 1, -1);
    return last.isNegated || afterOr.some(({ isTest }) => !isTest) ? [recheck] : [];
  }
  const workIndex = list.findIndex(({ isTest }) => !isTest);
  const work = workIndex < 0 ? [] : list.slice(workIndex);
  if (work.length > 1) return [...inSequence(work, last.end), ...optionalCleanUp(list, workIndex)];
  if (last.isNegated) return [{ at: last.start, text: '{ ' }, recheck, { at: last.end, text: '; }' }];
  return optionalCleanUp(list, workIndex);
}

/**
 * Makes a retry loop (`a && break`, then a wait) fail if no try succeeds. A loop that notes its success in a
 * variable, or whose `return` or `exit` skips later commands, is assumed to handle that itself.
 */
export function loopChecks(lists: readonly List[], start: number, end: number, isLast: boolean): Edit[] {
  const listCommands = (list: List): string[] => list.flatMap(({ commands }) => commands);
  const [attempt, ...others] = lists.filter(
    (list) => !listCommands(list).every((each) => BETWEEN_TRIES.test(each)),
  );
  const [first, last] = [attempt?.[0], attempt?.at(-1)];
  if (!attempt || !first || !last || others.length > 0 || hasOr(attempt)) return [];
  const jump = finalJump(attempt) ?? '';
  if (jump !== 'break' && !(isLast && /^(?:return|exit)(?: 0)?$/.test(jump))) return [];
  if (attempt.slice(0, -1).every(({ isTest }) => isTest)) return [];
  if (listCommands(attempt.slice(1)).includes('')) return [];
  return [
    { at: start, text: `{ ${LAST_TRY}=0; ` },
    { at: first.start, text: `${LAST_TRY}=0; ` },
    { at: last.end, text: `; ${NOTE_TRY} && :` },
    { at: end, text: `; ${END_TRIES}; }` },
  ];
}
