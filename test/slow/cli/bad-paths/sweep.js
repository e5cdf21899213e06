// Gives every path of every command each kind of bad value, in one process since there are hundreds.
// It writes what came of each to outcomes.json. Anything that would have printed a stack trace is a `defect`.
import { chmodSync, mkdirSync, mkdtempSync, symlinkSync, writeFileSync } from 'node:fs';
import { CommanderError } from 'commander';
import { expectedFailure } from '../../../../dist/errors.js';
import { parserFor } from '../../../support/command-line.js';

/** `<` marks a path that is read and `>` one that is written. While one is bad, the others are as given here. */
const COMMANDS = `
  init >new
  check <plan.yaml
  run <plan.yaml
  run plan.yaml --budget-carry <none
  run plan.yaml --budget-carry anchor --carry-key <none
  pause <work
  cancel <work
  amend <work --reason r
  status <work
  log <work
  logs <work
  report <work --output >new
  metrics <work
  runs <work
  diff <work work
  verify <bundle --key <key --anchor <anchor
  verify --policy <none --offline
  verify --run <work --dir <.
  audit prove --anchor <anchor
  audit attest <work --output >new
  audit sign work <model --output >new
  audit card work <model --output >new
  audit replay <bundle --data <none --mount <.
  verify bundle --gate <none
  audit export <work --output >new --anchor <anchor
  audit unpack <bundle --output >new
  audit why <model
  audit looks <model
  audit replay <work --dir <. --scratch >.
  audit merge <base <merged <adapter --output >new
  distill <teacher --text <book.txt --output >new --engine native
  distill teacher --text book.txt --held-out <none --output new --engine native
  generate <teacher --prompt a --tokens 1 --tokenizer <teacher
  campaign teacher-cache --model-dir <teacher --corpus <book.txt --seq-len 8 --output >new --engine native
  campaign run --config <none
  campaign report --config <none
  campaign score <teacher --corpus <book.txt --seq-len 8 --tokenizer <teacher --engine native
  campaign export <teacher --format gguf --output >new --tokenizer <teacher
  campaign export --config <none --format hf --output new
  experiment prepare --baseline <base-model --tokenizer <base-model --math-dev <dev.jsonl --mgsm <test.tsv --output >new --python <./python
  experiment run --plan <none
  setup --python <none --no-gym
  setup --engine --python <none
  backup --output >new
  recover <work --reason r
  units --folder <. --output >new
  carry work --output >new`;

const UNWRITABLE = ['read-only/new', 'locked/new', 'text/new', 'loop'];
/** The first of those is also a missing path. */
const UNREADABLE = [...UNWRITABLE, 'folder', 'locked', 'secret', 'empty', 'binary', 'json'];

function badPaths() {
  const folder = mkdtempSync('./bad-');
  for (const name of ['folder', 'locked', 'read-only']) mkdirSync(`${folder}/${name}`);
  const files = {
    secret: 'x',
    empty: '',
    binary: Buffer.of(0xff, 0, 0x80, 1),
    text: 'a line\n',
    json: '[null]',
  };
  for (const [name, contents] of Object.entries(files)) writeFileSync(`${folder}/${name}`, contents);
  symlinkSync('loop', `${folder}/loop`);
  for (const [name, mode] of Object.entries({ secret: 0, locked: 0, 'read-only': 0o555 }))
    chmodSync(`${folder}/${name}`, mode);
  return folder;
}

async function outcomeOf(words) {
  try {
    await (await parserFor(words)).parseAsync(words, { from: 'user' });
    return { kind: 'done' };
  } catch (error) {
    const failure = error instanceof CommanderError ? undefined : expectedFailure(error);
    return failure ?? { kind: 'defect', message: error.stack };
  }
}

const outcomes = [];
for (const line of COMMANDS.trim().split('\n')) {
  const template = line.trim().split(' ');
  for (const [slot, marked] of template.entries()) {
    for (const bad of { '<': UNREADABLE, '>': UNWRITABLE }[marked[0]] ?? []) {
      const folder = badPaths();
      const good = (word) => word.replace(/^[<>]/, '').replace(/^new$/, `${folder}/new`);
      const words = template.map((word, index) => (index === slot ? `${folder}/${bad}` : good(word)));
      outcomes.push({ command: words.join(' '), ...(await outcomeOf(words)) });
    }
  }
}
for (const bad of [...UNWRITABLE, 'locked', 'read-only', 'text']) {
  for (const command of ['status', 'log', 'verify', 'audit key', 'backup --output new', 'run plan.yaml']) {
    process.env.TRITIUM_HOME = `${badPaths()}/${bad}`;
    outcomes.push({ command: `TRITIUM_HOME=${bad} ${command}`, ...(await outcomeOf(command.split(' '))) });
  }
}
writeFileSync('outcomes.json', JSON.stringify(outcomes));
process.exitCode = 0;
