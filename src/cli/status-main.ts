/** The entry point of `tritium status`, which prompts and scripts call often. A static import loads faster than `import()`. */
import * as status from './commands/status.js';
import { newProgram, runProgram } from './program.js';
import { defineCommand } from './shared/command.js';

export function main(argv: readonly string[]): Promise<void> {
  return runProgram(argv, async () => {
    const program = newProgram();
    await defineCommand(program.command('status'), status);
    return program;
  });
}
