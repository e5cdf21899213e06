/** Declares the flags that choose or install an engine. */
import { Option, type Command } from 'commander';
import { wholeNumber } from '../../../cli/shared/arguments.js';

export function withEngineFlags(command: Command): Command {
  return command
    .addOption(
      new Option('--engine <name>', 'what computes; auto, the default, takes a usable GPU').choices([
        'auto',
        'native',
        'torch',
      ]),
    )
    .option('--cuda-device <n>', 'the GPU to use, by its CUDA ordinal', wholeNumber);
}

/** `setup` is declared among the sources that an unfinished experiment has frozen, so its flag is added here. */
export function addEngineSetup(program: Command): void {
  program.commands
    .find((command) => command.name() === 'setup')
    ?.description('make the Python environments that experiments need, or the one for campaigns on GPUs')
    .option('--engine', "make only the torch engine's, from --python");
}
