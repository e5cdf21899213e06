// What a user sees and types. It needs tmux, zsh and fish.
import test from 'ava';
import { given, say, waitFor } from '../../support/plans.js';
import { until } from '../../support/sandbox.js';
import { Terminal } from './terminal.js';

const BASH = ['bash', '--norc', '--noprofile'];
const COLOUR = '\x1b[';
const SHARDS = { each: { n: Array.from({ length: 15 }, (_, index) => index) }, run: 'true' };

/** The commands under "Next:". */
const adviceOn = (screen) =>
  [...screen.split('Next:')[1].matchAll(/^ {2}(tritium .*?)(?: +#.*)?$/gm)].map(([, each]) => each);

test('a failure shows its log within 80x24, and typing the advice fixes it', async (t) => {
  const plan = (last) => ({
    name: 'my tune',
    stages: {
      before: SHARDS,
      train: { run: `seq 40; printf '\\033]2;stolen\\007\\033[31mred\\033[0m\\n'; ${last}` },
      after: SHARDS,
    },
  });
  const box = given(t, plan('echo out of cheese; false'));
  const terminal = new Terminal(box, BASH);

  t.regex(
    await terminal.enter('tritium run plan.yaml'),
    /train failed\n.*\| 40\n {2}\| red\n {2}\| out of cheese\n/s,
  );
  t.false((await terminal.enter('NO_COLOR=1 tritium status'), terminal.screen('-e')).includes(COLOUR));
  t.false((await terminal.enter('tritium status | cat'), terminal.screen('-e')).includes(COLOUR));
  const screen = await terminal.enter('tritium status');

  t.regex(screen, /^\$ tritium status\nmy tune .*failed, 15 of 31 .*train +failed.*\| out of cheese\n/s);
  t.true(terminal.screen('-e').includes(`${COLOUR}31mfailed`));
  t.notRegex(terminal.tmux('display-message', '-p', '#{pane_title}'), /stolen/);
  box.write('plan.yaml', plan('true'));
  for (const command of adviceOn(screen)) await terminal.enter(command);
  t.is(box.status().state, 'completed');
});

test('--watch redraws in place, warns that the budget is too small, and ends with the run', async (t) => {
  const report = (done) => say({ type: 'progress', done, total: 1e9, unit: 'step' });
  const run = `${report(1)}; ${waitFor('more')}; ${report(2)}; ${waitFor('go')}`;
  const box = given(t, { budget: '1h', stages: { train: { run } } });
  const terminal = new Terminal(box, BASH);
  await box.json('run', 'plan.yaml', '--detach');
  terminal.tmux('pipe-pane', `cat > ${box.path('bytes')}`);

  terminal.type('tritium status --watch; echo ended $?', 'Enter');
  await terminal.shows(/cannot tell: train has no rate yet.*step 1\/1/s);
  box.write('more', '');
  await terminal.shows(/will not fit.*step 2\/1.*tritium pause work.*tritium amend work/s);
  terminal.tmux('resize-window', '-x', '60', '-y', '20');
  box.write('go', '');

  const screen = await terminal.shows(/ended 0/);
  t.regex(screen, /^work \(\w+\): completed/);
  t.notRegex(screen, /running|forecast/);
  await until(() => box.read('bytes').includes('ended 0'));
  t.false(box.read('bytes').includes('\x1b[2J'));
});

const SHELLS = {
  bash: [BASH, 'source <(tritium completion bash)'],
  zsh: [
    ['zsh', '-f', '-o', 'emacs'],
    "PS1='$ '; tritium completion zsh > ~/_tritium; fpath+=~; autoload compinit; compinit -u",
  ],
  fish: [
    [
      'fish',
      '--no-config',
      '--init-command',
      "function fish_prompt; echo '$ '; end; set fish_autosuggestion_enabled 0",
    ],
    'tritium completion fish | source',
  ],
};

/** What is typed before Tab, and the words that the shell then passes. */
const COMPLETIONS = [
  ['aud', 'audit'],
  ['audit exp', 'audit|export'],
  ['run --det', 'run|--detach'],
  ['run pla', 'run|plan.yaml'],
  ['campaign export --format g', 'campaign|export|--format|gguf'],
  ['campaign export --format=g', 'campaign|export|--format=gguf'],
  ['backup --output sh', 'backup|--output|shelf/'],
  ['status my', 'status|my $(tune): 1'],
  ['verify --run my', 'verify|--run|my $(tune): 1'],
  ['logs . tr', 'logs|.|train[64]'],
  ["logs . 'tr", 'logs|.|train[64]'],
];

for (const [name, [shell, setUp]] of Object.entries(SHELLS)) {
  test(`${name} completes commands, flags, choices, paths, runs and stages`, async (t) => {
    const plan = { name: 'my $(tune): 1', stages: { train: { each: { step: [64] }, run: 'true' } } };
    const box = given(t, plan, { 'shelf/file': '', 'sheet.txt': '' });
    await box.json('run', 'plan.yaml');
    const terminal = new Terminal(box, shell, { columns: 120 });
    await terminal.shows(/[$%#]$/);
    terminal.type(setUp, 'Enter');

    for (const [index, [typed, expected]] of COMPLETIONS.entries()) {
      terminal.type(`tritium ${typed}`, 'Tab', 'C-a');
      terminal.type(`printf '%s|' > words-${index} `, 'Enter');
      const words = await terminal.until(() => box.exists(`words-${index}`) && box.read(`words-${index}`));
      t.is(words.replace('shelf|', 'shelf/|'), `tritium|${expected}|`);
    }
  });
}
