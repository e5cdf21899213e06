import { symlinkSync } from 'node:fs';
import { tmpdir } from 'node:os';
import test from 'ava';
import { frozen } from './support.js';

const stage = (...lines) =>
  ['stages:', '  a:', '    run: x', ...lines.map((line) => `    ${line}`)].join('\n');

/** Each plan, the line and column of its mistake, the expected message, and the files beside it. */
const MISTAKES = {
  'a budget with no unit': [`name: n\nbudget: 720\n${stage()}`, '2:9', /720 has no unit; write 720s, 720m/],
  'a `memory` with no unit': [stage('memory: 32'), '4:13', /32 has no unit; write 32M or 32G/],
  'a `memory` that is no amount': [stage('memory: 80%'), '4:13', /"80%" is not an amount of memory/],
  'a `memory` of nothing': [stage('memory: 0G'), '4:13', /no program runs in 0G/],
  'a `stall` of nothing': [stage('stall: 0s'), '4:12', /must be longer than 0s/],
  'a cycle': [
    'stages:\n  a: {run: x, needs: [c]}\n  b: {run: x}\n  c: {run: x}',
    '2:15',
    /cycle: a -> c -> b -> a/,
  ],
  'an unknown key': [stage('ouputs: [o]'), '4:5', /stages\.a\.ouputs: unknown key; did you mean outputs\?/],
  'a duplicate key': [stage('run: y'), '4:5', /the key run is written twice/],
  'a duplicate key in JSON': [
    '{\n  "stages": {\n    "a": {"run": "x"},\n    "a": {"run": "y"}\n  }\n}',
    '4:5',
    /the key "a" is written twice/,
  ],
  'an output outside the folder': [stage('outputs: [ok, ../o]'), '4:19', /\.\.\/o is not inside/],
  'an output that a link leads outside': [
    stage('outputs: [away/o]'),
    '4:15',
    /away\/o is not inside/,
    { away: (path) => symlinkSync(tmpdir(), path) },
  ],
  'an output inside an input': [
    `inputs: [src/]\n${stage('outputs: [src/o]')}`,
    '5:15',
    /overlaps the input src/,
    { 'src/a.py': '' },
  ],
  'an output inside a `keep`': [stage('outputs: [k/o]', 'keep: [k/]'), '5:12', /k overlaps k\/o/],
  'one output for every value of `each`': [
    stage('each: {n: [1, 2]}', 'outputs: [o]'),
    '5:15',
    /overlaps o in `outputs` of a\[1\]/,
  ],
  'an output in recovery/': [stage('outputs: [recovery/o]'), '4:15', /tritium's own recovery/],
  'a missing input': [`inputs:\n  - data.jsonl\n${stage()}`, '2:5', /data\.jsonl does not exist/],
  'a misspelt need': [
    `${stage()}\n  train: {run: x}\n  c: {run: x, needs: [trian]}`,
    '5:23',
    /did you mean train/,
  ],
  'a service that is not there': [stage('uses: [gym]'), '4:12', /there is no service gym/],
  'a placeholder that nothing fills': [
    'stages:\n  a:\n    each: {step: [1]}\n    run: go {{stpe}}',
    '4:10',
    /did you mean step/,
  ],
  'a placeholder without quotes': ['stages:\n  a:\n    run: [go, {{n}}]', '3:5', /in quotes/],
  'a deadline with no zone': [`budget: {deadline: 2027-01-05 18:00}\n${stage()}`, '1:20', /with a zone/],
  'a grace as long as the budget': [`budget: {wall: 1m, grace: 60s}\n${stage()}`, '1:27', /shorter than/],
  'an unknown key of the budget': [`budget: {wal: 1m}\n${stage()}`, '1:10', /did you mean wall/],
  'a reserve with no budget': [stage('reserve: 1m'), '4:14', /no budget to reserve from/],
  'reserves that take the whole budget': [`budget: 1m\n${stage('reserve: 1m')}`, '5:14', /the whole budget/],
  'negative retries': [stage('retries: -1'), '4:14', /a whole number of at least 0/],
  '`parallel` in a stage without `each`': [stage('parallel: 2'), '4:15', /goes with `each`/],
  "a variable that is tritium's": [stage('env: {TRITIUM_EVENTS: x}'), '4:11', /is set by tritium/],
  'a stage with no command': ['stages:\n  a:\n    outputs: [o]', '2:3', /run: is missing/],
  'a tab': ['stages:\n\ta: {run: x}', '2:1', /replace the tab/],
  "Markdown's fence": [`\`\`\`yaml\n${stage()}\n\`\`\``, '1:1', /Markdown's fence/],
  'a comment of JavaScript': ['// mine\n{\n  "stages": {}\n}', '1:1', /a comment starts with #/],
  'a no-break space': [`name:\u00a0n\n${stage()}`, '1:6', /not an ordinary space/],
  'a number in quotes': [stage('retries: "2"'), '4:14', /without quotes/],
  'a key with no value': [`name:\n${stage()}`, '1:6', /name: has no value/],
  'a later version': [`version: 2\n${stage()}`, '1:10', /must be 1/],
  'an empty file': ['', '1:1', /stages: is missing/],
};

for (const [mistake, [text, position, message, files]] of Object.entries(MISTAKES)) {
  test(`${mistake} is refused at ${position}`, (t) => {
    const error = t.throws(() => frozen(text, files));

    t.is(error.kind, 'input');
    t.is(error.message.split(': ')[0], position);
    t.regex(error.message, message);
  });
}

test('several mistakes are listed at once, in the order of their lines', (t) => {
  const { message } = t.throws(() => frozen(`${stage('limit: 5', 'gpu: 1')}\nbudget: soon`));

  t.deepEqual(
    message.split('\n').map((line) => line.split(': ')[0]),
    ['4:12', '5:5', '6:9'],
  );
});

test('lines are counted alike with any line ending', (t) => {
  for (const ending of ['\r\n', '\r']) {
    t.throws(() => frozen(stage('limit: 5').replaceAll('\n', ending)), { message: /^4:12: / });
  }
});
