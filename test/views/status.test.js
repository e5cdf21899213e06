/** The layout of `status` on screens of many sizes, and its advice in every state. */
import { execFileSync } from 'node:child_process';
import test from 'ava';
import { shellPath } from '../../dist/formats/shell.js';
import { nextSteps } from '../../dist/views/next-steps.js';
import { renderLine, table, truncateLine, truncateMiddle } from '../../dist/views/screen.js';
import { runsView, runView } from '../../dist/views/status.js';
import { parsed } from '../support/command-line.js';

const STATES = [
  'queued',
  'running',
  'interrupted',
  'paused',
  'failed',
  'exhausted',
  'cancelled',
  'completed',
];
const stage = (name, state) => ({
  name,
  state,
  launches: 1,
  seconds: 4000,
  progress: { done: 5, total: 10, unit: 'step' },
  metrics: { loss: 1.5 },
  checkpoints: [4],
  outputs: [{ path: '../model.gguf' }],
});

function runOf(state, more) {
  return {
    id: '0123456789abcdef',
    name: 'tune',
    state,
    folder: "/runs/it's here",
    source: 'plan.yaml',
    recipe: null,
    budget: {
      limit_seconds: 36_000,
      spent_seconds: 4000,
      carried_seconds: 0,
      gpu_seconds: 0,
      deadline: null,
    },
    attempts: [{ outcome: 'interrupted' }, { outcome: state }],
    stages: [stage('export', 'sealed')],
    services: [],
    altered: [],
    failure: state === 'failed' ? { kind: 'stage', message: 'stage train exited with status 1' } : null,
    closed: null,
    ...more,
  };
}

function stepsOf(run, amendable = true) {
  const words = [
    '{{tritium}}',
    'campaign',
    'export-stage',
    '../m.gguf',
    '--format',
    'hf',
    '--output',
    '../out',
  ];
  const wording = {
    reference: 'tune',
    pathArgument: shellPath,
    plan: { amendable, stages: [{ run: words }] },
  };
  return nextSteps(run, wording, { blamed: 'train[1]', forecast: null });
}

const textOf = (lines) => lines.map((line) => renderLine(line, false));
const splitArguments = (command) =>
  execFileSync('sh', ['-c', `printf '%s\\n' ${command}`])
    .toString()
    .split('\n')
    .slice(1, -1);

test('every state of every recipe has advice, which the real parser takes', async (t) => {
  const commands = new Set();
  for (const recipe of [null, 'campaign', 'experiment', 'export']) {
    for (const state of STATES) {
      const steps = stepsOf(runOf(state, { recipe }), recipe === null || recipe === 'campaign');
      t.true(steps.length > 0);
      steps.forEach(({ command }) => commands.add(command));
    }
  }
  for (const command of commands) t.truthy(await parsed(splitArguments(command)), command);
});

test('a run is resumed with the command of its recipe, and one that cannot be amended is not told to be', async (t) => {
  const resume = (recipe) => splitArguments(stepsOf(runOf('paused', { recipe }))[0].command).join(' ');
  const commands = (state) =>
    Promise.all(stepsOf(runOf(state), false).map(({ command }) => parsed(splitArguments(command))));

  t.is(resume('campaign'), "campaign run --config /runs/it's here/plan.yaml");
  t.is(resume('experiment'), "experiment run --plan /runs/it's here/plan.yaml --resume");
  t.is(resume('export'), 'campaign export /runs/m.gguf --format hf --output /runs/out');
  t.deepEqual([await commands('failed'), await commands('exhausted')], [['logs', 'run'], ['run']]);
});

const SCREENS = [
  [80, 22],
  [100, 30],
  [200, 60],
].map(([columns, rows]) => ({ columns, rows }));

function fits(t, lines, { columns, rows }) {
  t.true(lines.length <= rows, lines.join('\n'));
  t.deepEqual(
    lines.filter((line) => line.length > columns),
    [],
  );
}

test('a run of 10,000 stages fits, with its failed stage, the end of its log and its advice', (t) => {
  const stages = Array.from({ length: 10_000 }, (_, index) =>
    stage(`${'long-'.repeat(14)}[${index}]`, index === 7000 ? 'failed' : index < 20 ? 'sealed' : 'pending'),
  );
  const run = runOf('failed', { name: 'n'.repeat(200), stages, altered: Array(50).fill('work/model') });
  const log = Array.from({ length: 10 }, (_, index) => `line ${index} ${'x'.repeat(300)}`);
  const details = { run, folder: '/deep'.repeat(50), forecast: null, log, steps: stepsOf(run) };

  for (const screen of SCREENS) {
    const lines = textOf(runView(details, screen));
    fits(t, lines, screen);
    t.regex(lines.join('\n'), /\[7000\] +failed.*--all shows \d+ more.*\| line 9 .*Next:.*tritium run /s);
  }
  t.true(runView(details, { columns: Infinity, rows: Infinity }).length > 10_000);
});

test('500 runs fit, and the oldest is shown while it runs', (t) => {
  const runs = Array.from({ length: 500 }, (_, index) =>
    runOf(index === 0 ? 'running' : index % 2 ? 'failed' : 'completed', {
      name: `${'sweep-'.repeat(9)}${index}`,
    }),
  );
  const lookups = {
    folder: () => '/deep'.repeat(50),
    reference: ({ name }) => name.slice(-7),
    forecast: () => null,
  };

  for (const screen of SCREENS) {
    const lines = textOf(runsView(runs, lookups, screen));
    fits(t, lines, screen);
    t.regex(lines.join('\n'), /sweep-0 +running.*-499 +failed.*249 completed/s);
    t.regex(lines.at(-1), /^ {2}tritium status sweep-0 /);
  }
});

test('text is aligned and truncated by its width in terminal cells', (t) => {
  // In Unicode's East Asian Width, Vietnamese letters take one cell, Chinese ones two, and a combining accent none.
  const names = ['Vi\u1ec7t', '模型', 'cafe\u0301', 'abcdef'];

  t.deepEqual(table(names.map((name) => [name, '|'])), [
    'Vi\u1ec7t    |',
    '模型    |',
    'cafe\u0301    |',
    'abcdef  |',
  ]);
  t.deepEqual(textOf([truncateLine(['a ', '模型模型'], 8)]), ['a 模型…']);
  t.deepEqual(textOf([truncateLine(['a ', '模型模型'], 6)]), ['a 模…']);
  t.is(truncateMiddle('一二三四五六七八九十', 10), '一…八九十');
  t.is(truncateMiddle('\u1ec7'.repeat(10), 10), '\u1ec7'.repeat(10));
});

test('only our own colours reach the terminal, whatever a stage says', (t) => {
  const hostile = 'a\x1b[2J\x1b]0;title\x07\x9b1m\r\nNext:';
  const stages = [
    {
      ...stage(hostile, 'failed'),
      progress: { done: 1, total: 2, unit: hostile },
      metrics: { [hostile]: 1 },
    },
  ];
  const run = runOf('failed', { stages, failure: { kind: 'input', message: hostile }, altered: [hostile] });

  const lines = runView({ run, folder: hostile, forecast: null, log: [hostile], steps: [] }, SCREENS[2]);

  const text = lines.map((line) => renderLine(line, true)).join(' ');
  t.true(text.includes('\x1b[31mfailed\x1b[39m'));
  t.notRegex(
    ['31', '39', '1', '22'].reduce((rest, code) => rest.replaceAll(`\x1b[${code}m`, ''), text),
    /\p{Cc}/u,
  );
});
