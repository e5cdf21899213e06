import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import test from 'ava';
import { parametersOf } from '../../dist/plan/one-line/arguments.js';
import { surveyProject } from '../../dist/plan/one-line/project.js';
import { isPlanOf, nameOf, oneLineSubmission, planText, withTerms } from '../../dist/plan/one-line/text.js';
import { fillCommand } from '../../dist/plan/templates.js';
import { Sandbox } from '../support/sandbox.js';

const lineOf = (command, more = {}) => ({ command, inputs: [], outputs: [], keep: [], ...more });

function project(t, names) {
  const box = new Sandbox(t);
  for (const name of names) box.write(name, '');
  return box;
}

function survey(box, text, inputs = []) {
  return surveyProject(box.work, { command: text.split(' '), inputs, written: [] });
}

test("a command's settings are its parameters, as typed, and its interpreter's flags are not", (t) => {
  const cases = {
    'python -u train.py --lr 1e-3 --wd=0.10 --fp16 -b 8': { lr: '1e-3', wd: '0.10', fp16: 'true', b: '8' },
    'python -m pkg.train --shift -0.5 --layers 64 32 --lr 1 --lr 2': {
      shift: '-0.5',
      layers: '64 32',
      lr: '2',
    },
    'python app.py lr=1e-3 +opt.name=sgd ++db=a=b': { lr: '1e-3', 'opt.name': 'sgd', db: 'a=b' },
    'python app.py --config-name big lr=3 --multirun seed=1,2': {
      'config-name': 'big',
      lr: '3',
      multirun: 'true',
      seed: '1,2',
    },
    'torchrun --standalone train.py data.txt --tag a=b': { standalone: 'true', tag: 'a=b' },
    'python train.py --lr 0.002 200': { lr: '0.002' },
    'python train.py --seed 1 200 --decay 1e-2 30 --betas 0.9 0.99 --weights 0.5 2 --crop 0.08 1': {
      ...{ seed: '1', decay: '1e-2' },
      ...{ betas: '0.9 0.99', weights: '0.5 2', crop: '0.08 1' },
    },
    'env SEED=4 python -c pass --__proto__ x': { SEED: '4' },
  };
  for (const [text, expected] of Object.entries(cases))
    t.deepEqual(parametersOf(text.split(' ')), expected, text);
});

test('any argument comes back from the generated plan as it was typed', (t) => {
  const box = project(t, ['train.py']);
  const odd = [
    '{{x}}',
    '{{{',
    '{{tritium}}',
    '$HOME',
    'a b',
    '',
    ' ',
    '010',
    '1e-3',
    'null',
    '~',
    'no',
    '*a',
    '#',
    'a: b',
    '[',
    '\'"',
    'a\nb\n',
    '\t',
    '\x1b[0m',
    '“é”',
    '\u00a0',
    '\\',
    '-',
  ];
  const line = lineOf(['python', 'train.py', ...odd]);
  const text = withTerms(planText('x', line, survey(box, 'python train.py')), { budget: '1h', retries: 2 });

  const { folder, plan } = oneLineSubmission(box.work, 'x', text);

  t.deepEqual(
    fillCommand(plan.stages[0].run, () => 'filled', true),
    line.command,
  );
  t.is(folder, box.path('runs/x'));
  t.like(plan, {
    own_folder: true,
    budget: { wall_ms: 3_600_000 },
    stages: [{ collects: true, retries: 2 }],
  });
  t.true(isPlanOf(text, line));
  t.false(isPlanOf(text, { ...line, gpus: 1 }));
  t.is(withTerms(text, { budget: '1h' }), text);
});

test("a run is named after its script, and each part of its line changes the name's digest", (t) => {
  const command = ['python', 'src/fit.py'];
  const others = [
    { command: [...command, '-v'] },
    { inputs: ['a'] },
    { outputs: ['a'] },
    { keep: ['a'] },
    { gpus: 1 },
  ];
  const names = [{}, ...others].map((more) => nameOf(lineOf(command, more)));

  t.is(new Set(names).size, 6);
  for (const name of names) t.regex(name, /^fit-[0-9a-f]{6}$/);
  t.regex(nameOf(lineOf(['python', '-m', 'pkg.tune'])), /^tune-/);
  t.regex(nameOf(lineOf(['./学习'])), /^run-/);
});

test('in git, earlier results are left out unless they are tracked, hold code, or the command reads them', (t) => {
  const results = [
    'outputs/a',
    'logs/.gitkeep',
    'checkpoints/base.pt',
    'exp1/a',
    'results/table.csv',
    'output/writer.py',
    'ckpt/a',
  ];
  const box = project(t, ['train.py', 'local.yaml', '.venv/pyvenv.cfg', '.venv/bin/torchrun', ...results]);
  box.write('.gitignore', 'local.yaml\n.venv\n');
  for (const words of [
    ['init', '-q'],
    ['add', 'results', 'logs'],
  ])
    execFileSync('git', words, { cwd: box.work });

  const found = survey(
    box,
    '.venv/bin/torchrun train.py --config=local.yaml --from checkpoints/base.pt --output_dir exp1',
    ['ckpt'],
  );

  t.deepEqual(found.results, ['checkpoints', 'exp1', 'logs', 'outputs', 'runs']);
  t.deepEqual(found.inputs, ['.', 'ckpt', 'local.yaml', 'checkpoints/base.pt']);
  t.throws(() => survey(box, 'python train.py --data ../work'), {
    message: `../work would lead elsewhere from the run's own folder; give it as ${box.work}, or start from a folder that holds it`,
  });
});

test('outside git, the search for sources leaves out hidden folders, data, and other large projects', (t) => {
  const many = (count, name) => Array.from({ length: count }, (_, index) => name(index));
  const box = project(t, [
    'train.py',
    'params.json',
    '.cache/a.py',
    ...many(500, (n) => `src/my [data]/${n}.png`),
    ...many(2001, (n) => join('other', `${n}.py`)),
  ]);

  t.like(survey(box, 'python train.py params.json'), {
    ignore: ['/.cache', '/other', '/src/my\\ \\[data\\]'],
    tooLarge: ['other'],
  });
  t.is(survey(box, 'python train.py params.json').inputs.at(-1), 'params.json');
  t.deepEqual(survey(box, 'python other/7.py').tooLarge, []);
});

test("a saved model's chat template does not make its folder one of code", (t) => {
  const box = project(t, ['train.py', 'output/chat_template.jinja', 'results/plot.sql']);

  t.deepEqual(survey(box, 'python train.py').results, ['output', 'runs']);
});
