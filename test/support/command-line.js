import { commandLine } from '../../dist/cli/main.js';
import { loadCommand } from '../../dist/cli/shared/command.js';

/** The real parser, with the command that these arguments name loaded. */
export async function parserFor(args) {
  const program = commandLine();
  await loadCommand(program, args);
  return program;
}

/** Returns the command that the real parser finds in these arguments. Throws if they are wrong, and runs nothing. */
export async function parsed(args) {
  let reached;
  const disarm = (command, path) => {
    command.configureOutput({ writeErr: () => undefined });
    if (command.commands.length === 0) command.action(() => (reached = path.join(' ')));
    command.commands.forEach((each) => disarm(each, [...path, each.name()]));
  };
  const program = await parserFor(args);
  disarm(program, []);
  program.parse(args, { from: 'user' });
  return reached;
}
