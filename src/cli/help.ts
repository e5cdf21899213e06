/** How help looks. Examples lie in a table, since an unfinished experiment has frozen the file that declares its verbs. */
import type { Command } from 'commander';
import { paint, wantsColour } from '../views/screen.js';
import { EXAMPLES } from './examples.js';

const FIRST_STEPS = ['init', 'run plan.yaml', 'status', 'help VERB  # its flags, and examples'];

function examplesText(examples: readonly string[]): string {
  const lines = examples.map((example) => `  tritium ${example.replaceAll('\n', '\n      ')}`);
  const title = paint('Examples:', 'strong', wantsColour(process.stdout));
  return ['', title, ...lines].join('\n');
}

/** Call it once every verb is declared. */
export function addHelp(command: Command, path: readonly string[] = []): void {
  const examples = path.length === 0 ? FIRST_STEPS : EXAMPLES[path.join(' ')];
  if (examples) command.addHelpText('after', () => examplesText(examples));
  command
    .configureHelp({
      subcommandTerm: (verb) => verb.name(),
      styleTitle: (title) => paint(title, 'strong', true),
    })
    .configureOutput({
      getOutHasColors: () => wantsColour(process.stdout),
      getErrHasColors: () => wantsColour(process.stderr),
    });
  for (const verb of command.commands) addHelp(verb, [...path, verb.name()]);
}
