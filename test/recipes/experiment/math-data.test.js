import test from 'ava';
import { parseProblems } from '../../../dist/recipes/experiment/math-data.js';

const rows = (text) => parseProblems(text, 'f').map(({ question, answer }) => [question, answer]);

test('GSM8K lines give the number after the last ####', (t) => {
  const text =
    '{"question": "a", "answer": "2 + 2 = <<2+2=4>>4\\n#### 1,250"}\r\n\r\n{"question": "b", "answer": -2.125}';
  t.deepEqual(rows(text), [
    ['a', '1250'],
    ['b', '-2.125'],
  ]);
});

test('MGSM lines keep their own quotes and lose their thousands separators', (t) => {
  t.deepEqual(rows('"Ja", sagt er "oft"\t2,125\nWie viele?\t276,000\n'), [
    ['"Ja", sagt er "oft"', '2125'],
    ['Wie viele?', '276000'],
  ]);
});

test('a quote that is never closed stays in its own question', (t) => {
  t.deepEqual(rows('"Ja, sagt er\t1\nb\t2\n'), [
    ['"Ja, sagt er', '1'],
    ['b', '2'],
  ]);
});

test("a spreadsheet's header, quoting, empty cells and empty rows change nothing", (t) => {
  const text = 'Question\tAnswer\t\r\n"Er sagt ""ja"""\t"1 250"\t\r\n\t\t\r\n""\t""\r\nb\t 0.5 \t\r\n';
  t.deepEqual(rows(text), [
    ['Er sagt "ja"', '1250'],
    ['b', '0.5'],
  ]);
});

for (const [text, message] of [
  ['a\t1\nb\t2.125', /^f:2: the answer 2.125 is ambiguous; write 2125 or 2.1250/],
  ['a\t1\nb\t2,5', /^f:2: the answer "2,5" is not a number/],
  ['a,1\nb,2', /^f:1: it has 1 field/],
  ['a\t1\n\t2', /^f:2: the question is empty/],
  ['[{"question": "a", "answer": 1}]', /^f:1: .* no array around them/],
  ['{"question": "a", "answer": 1}\n{"problem": "b", "answer": 1}', /^f:2: .*"question" and "answer"/],
  ['{"question": "a", "answer": "about four"}', /^f:1: .* end it with ####/],
  ['{"question": "a", "answer": 1, "answer": 2}', /^f:1: the key "answer" has two values/],
  ['a\t1\n', /^f holds 1 problem/],
]) {
  test(`${JSON.stringify(text)} is refused`, (t) => {
    t.is(t.throws(() => rows(text), { message }).kind, 'input');
  });
}
