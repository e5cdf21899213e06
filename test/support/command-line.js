import { addVerbs } from '../../dist/cli/main.js';
import { commandLine } from '../../dist/cli/program.js';

/** The verb that the real parser finds in these words. It throws if they are wrong, and runs nothing. */
export function parsed(words) {
  let reached;
  const disarm = (command, path) => {
    command.configureOutput({ writeErr: () => undefined });
    if (command.commands.length === 0) command.action(() => (reached = path.join(' ')));
    command.commands.forEach((verb) => disarm(verb, [...path, verb.name()]));
  };
  const program = commandLine(addVerbs);
  disarm(program, []);
  program.parse(words, { from: 'user' });
  return reached;
}
