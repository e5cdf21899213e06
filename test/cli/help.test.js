import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import test from 'ava';
import { COMMAND_TABLE, describeCommand } from '../../dist/cli/commands/complete.js';
import { commandLine } from '../../dist/cli/main.js';
import { parsed, parserFor } from '../support/command-line.js';
import { Sandbox } from '../support/sandbox.js';

function pathsBelow(command, path = []) {
  return command
    .createHelp()
    .visibleCommands(command)
    .filter((each) => each.name() !== 'help')
    .flatMap((each) => [[...path, each.name()], ...pathsBelow(each, [...path, each.name()])]);
}

/** The examples that a command's help prints, each as it would be pasted into a shell. */
async function printedExamples(path) {
  const program = await parserFor(path);
  const command = path.reduce(
    (parent, name) => parent.commands.find((each) => each.name() === name),
    program,
  );
  let help = '';
  command.configureOutput({ writeOut: (text) => (help += text) }).outputHelp();
  return (
    help
      .split('\nExamples:')[1]
      ?.trimEnd()
      .split(/\n(?= {2}tritium )/)
      .slice(1) ?? []
  );
}

const EXAMPLES = new Map();
for (const path of pathsBelow(commandLine())) EXAMPLES.set(path.join(' '), await printedExamples(path));

test('every command has examples', (t) => {
  t.true(EXAMPLES.has('audit merge') && EXAMPLES.has('campaign run'));
  t.deepEqual(
    [...EXAMPLES].filter(([, examples]) => examples.length === 0),
    [],
  );
});

test('the real parser takes each example, as a shell splits it, for its own command', async (t) => {
  for (const [command, examples] of EXAMPLES) {
    for (const example of examples) {
      const args = execFileSync('sh', ['-c', `printf '%s\\0' ${example.replace(/ > .*/, '')}`]);
      t.true(`${await parsed(args.toString().split('\0').slice(1, -1))} `.startsWith(`${command} `), example);
    }
  }
  await t.throwsAsync(parsed(['carry', 'tune']), { code: 'commander.missingMandatoryOptionValue' });
});

test("completion's table of commands is current; `npm run schemas` regenerates it", async (t) => {
  const current = JSON.stringify(await describeCommand(commandLine()));

  t.deepEqual(JSON.parse(readFileSync(COMMAND_TABLE, 'utf8')), JSON.parse(current));
});

test('help groups the commands, and shows examples in plain text within 80 columns', async (t) => {
  const box = new Sandbox(t);

  const [top, status] = await Promise.all([box.tritium('--help'), box.tritium('status', '--help')]);

  t.regex(top.stdout, /\nRun your own work:\n {2}init .*\nProve it:\n {2}verify /s);
  t.notRegex(top.stdout, /\nCommands:/);
  t.regex(status.stdout, /\nExamples:\n {2}tritium status /);
  const lines = [...EXAMPLES.values()].flat().flatMap((each) => each.split('\n'));
  t.deepEqual(
    lines.filter((line) => line.length > 80),
    [],
  );
});
