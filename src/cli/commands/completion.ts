import { Argument, type Command } from 'commander';
import { SCRIPTS } from '../completion/scripts.js';
import { printResult, type JsonFlag } from '../shared/output.js';

function completion(shell: keyof typeof SCRIPTS, flags: JsonFlag): void {
  printResult(flags, { shell, script: SCRIPTS[shell] }, () => SCRIPTS[shell].trimEnd());
}

export const examples = [
  'completion bash > ~/.local/share/bash-completion/completions/tritium',
  'completion zsh > ~/.zfunc/_tritium  # a folder in $fpath',
  'completion fish > ~/.config/fish/completions/tritium.fish',
];

export function define(command: Command): void {
  command
    .addArgument(new Argument('<shell>', 'which shell').choices(['bash', 'zsh', 'fish']))
    .action(completion);
}
