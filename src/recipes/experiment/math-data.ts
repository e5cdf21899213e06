/** Parses math problems in GSM8K's format (JSON lines) or MGSM's (question, tab, answer). */
import { TritiumError } from '../../errors.js';
import { InvalidJson, parseJson } from '../../formats/strict-json.js';

export interface Problem {
  readonly id: string;
  readonly question: string;
  /** A decimal number without separators. */
  readonly answer: string;
}

export type MathFormat = 'jsonl' | 'tsv';

type Fields = readonly [question: string, answer: string];
type Refuse = (problem: string) => never;

const NUMBER = /^-?(\d+|[1-9]\d{0,2}([, \u00a0\u2009\u202f'\u2019])\d{3}(\2\d{3})*)(\.\d+)?$/;
/** A spreadsheet in a German locale writes 2125 like this. */
const POINT_OR_GROUP = /^-?[1-9]\d{0,2}\.\d{3}$/;
/** Two or more points can only be thousands separators. */
const POINT_GROUPS = /^-?[1-9]\d{0,2}(\.\d{3}){2,}$/;

function parseObject(line: string, refuse: Refuse): Record<string, unknown> {
  if (!/^\s*\{/.test(line))
    refuse('this is not a JSON object; write one per line, with no array around them');
  try {
    return parseJson(line, '') as Record<string, unknown>;
  } catch (error) {
    if (!(error instanceof InvalidJson)) throw error;
    return refuse(`${error.problem}, and one whole object per line`);
  }
}

function jsonFields(line: string, refuse: Refuse): Fields {
  const { question, answer } = parseObject(line, refuse);
  if (typeof question !== 'string' || !['string', 'number', 'bigint'].includes(typeof answer))
    return refuse('write one object per line, with the keys "question" and "answer"');
  return [question, String(answer).replace(/^.*####/s, '')];
}

/** Undoes a spreadsheet's quoting. MGSM's own quotes are unescaped and may be unbalanced, which CSV parsers reject. */
function unquoted(field: string): string {
  return /^"([^"]|"")*"$/.test(field) ? field.slice(1, -1).replaceAll('""', '"') : field;
}

function tsvFields(line: string, refuse: Refuse): Fields {
  const fields = line.split('\t').map((field) => unquoted(field.trim()).trim());
  while (fields.at(-1) === '') fields.pop();
  const [question = '', answer = ''] = fields;
  if (fields.length !== 2)
    refuse(`it has ${fields.length} field(s); write a question, a tab and the answer on each line`);
  if (POINT_OR_GROUP.test(answer))
    refuse(`the answer ${answer} is ambiguous; write ${answer.replace('.', '')} or ${answer}0`);
  return [question, answer];
}

/** Expands scientific notation. A spreadsheet shows 1253 as 1.25E+03, so one that may have lost digits is refused. */
function withoutExponent(answer: string, refuse: Refuse): string {
  const [, fraction, exponent] = /^-?\d+(?:\.(\d+))?e\+?(\d+)$/i.exec(answer) ?? [];
  if (exponent === undefined || !Number.isSafeInteger(Number(answer))) return answer;
  if (fraction !== undefined && fraction.length < Number(exponent))
    refuse(`the answer ${answer} may have been rounded; write all of its digits`);
  return String(Number(answer));
}

export function detectMathFormat(text: string): MathFormat {
  return /^[^\S\r\n]*[[{]\s*["{]/m.test(text) ? 'jsonl' : 'tsv';
}

export function parseProblems(text: string, file: string): Problem[] {
  const format = detectMathFormat(text);
  const problems: Problem[] = [];
  text.split(/\r\n|\r|\n/).forEach((line, index) => {
    if (/^(\s|"")*$/.test(line)) return;
    const refuse: Refuse = (problem) => {
      throw new TritiumError('input', `${file}:${index + 1}: ${problem}`);
    };
    const [question, written] = format === 'jsonl' ? jsonFields(line, refuse) : tsvFields(line, refuse);
    const answer = withoutExponent(written.trim(), refuse)
      .replace('\u2212', '-')
      .replace(POINT_GROUPS, (number) => number.replaceAll('.', ''));
    if (problems.length === 0 && /^question$/i.test(question) && /^answer/i.test(answer)) return;
    if (question.trim() === '') refuse('the question is empty; write it, or remove the line');
    if (!NUMBER.test(answer)) {
      const where = format === 'jsonl' ? 'end it with #### and a number' : 'write a number';
      refuse(`the answer ${JSON.stringify(answer.slice(-40))} is not a number; ${where} such as 1250 or 0.5`);
    }
    problems.push({
      id: `problem-${problems.length}`,
      question: question.trim().normalize('NFC'),
      answer: answer.replace(/[^\d.-]/g, ''),
    });
  });
  if (problems.length < 2)
    throw new TritiumError('input', `${file} holds ${problems.length} problem(s); give at least two`);
  return problems;
}
