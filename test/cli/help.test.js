import { execFileSync } from 'node:child_process';
import test from 'ava';
import { EXAMPLES } from '../../dist/cli/examples.js';
import { addVerbs } from '../../dist/cli/main.js';
import { commandLine } from '../../dist/cli/program.js';
import { parsed } from '../support/command-line.js';
import { Sandbox } from '../support/sandbox.js';

function verbsOf(command, path = []) {
  return command
    .createHelp()
    .visibleCommands(command)
    .filter((verb) => verb.name() !== 'help')
    .flatMap((verb) => [[...path, verb.name()].join(' '), ...verbsOf(verb, [...path, verb.name()])]);
}

test('every verb has examples, and every example has a verb', (t) => {
  t.deepEqual(Object.keys(EXAMPLES).sort(), verbsOf(commandLine(addVerbs)).sort());
});

test('the real parser takes each example, as a shell splits it, for its own verb', (t) => {
  for (const [verb, examples] of Object.entries(EXAMPLES)) {
    for (const example of examples) {
      const words = execFileSync('sh', ['-c', `printf '%s\\0' ${example.replace(/ > .*/, '')}`]);
      t.true(`${parsed(words.toString().split('\0').slice(0, -1))} `.startsWith(`${verb} `), example);
    }
  }
  t.throws(() => parsed(['carry', 'tune']), { code: 'commander.missingMandatoryOptionValue' });
});

test('help groups the verbs, and shows examples in plain text within 80 columns', async (t) => {
  const box = new Sandbox(t);

  const [top, status] = await Promise.all([box.tritium('--help'), box.tritium('status', '--help')]);

  t.regex(top.stdout, /\nRun your own work:\n {2}init .*\nProve it:\n {2}verify /s);
  t.notRegex(top.stdout, /\nCommands:/);
  t.regex(status.stdout, /\nExamples:\n {2}tritium status /);
  const lines = Object.values(EXAMPLES).flatMap((examples) => examples.flatMap((each) => each.split('\n')));
  t.deepEqual(
    lines.filter((line) => `  tritium ${line}`.length > 80),
    [],
  );
});
