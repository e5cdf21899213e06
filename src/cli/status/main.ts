/** bin/tritium.js starts here for `tritium status`. Its usual forms need no parser, which would take a tenth of the time. */
import { runAction } from '../shared/exit-status.js';
import { showStatus } from './show.js';

export async function main(argv: readonly string[]): Promise<void> {
  const args = argv.slice(3);
  const [run, ...others] = args.filter((arg) => arg !== '--json');
  if (others.length === 0 && !run?.startsWith('-'))
    return runAction(argv, () => showStatus(run, { json: args.includes('--json') }));
  const { defineCommand, newProgram, runProgram } = await import('../shared/command.js');
  const { define } = await import('../commands/status.js');
  return runProgram(newProgram(), argv, (program) => defineCommand(program.command('status'), { define }));
}
