/** Finds, in the parser's own tree, what the word being typed stands for. */
import type { Argument, Command, Option } from 'commander';

export interface Position {
  readonly command: Command;
  /** The verb's arguments so far. */
  readonly operands: readonly string[];
  /** The argument or flag whose value is being typed. */
  readonly slot: Argument | Option | undefined;
  /** What there is of it. */
  readonly prefix: string;
}

export function positionOf(program: Command, words: readonly string[]): Position {
  const [, flag, prefix = ''] = /^(?:(--[^=]+)=)?(.*)$/s.exec(words.at(-1) ?? '') ?? [];
  const operands: string[] = [];
  let command = program;
  let open: Option | undefined;
  for (const word of [...words.slice(0, -1), ...(flag === undefined ? [] : [flag])]) {
    if (open) open = undefined;
    else if (word.startsWith('-'))
      open = command.options.find(({ long, required }) => required && long === word);
    else if (command.commands.length === 0) operands.push(word);
    else command = command.commands.find((verb) => verb.name() === word) ?? command;
  }
  const last = command.registeredArguments.at(-1);
  const argument = command.registeredArguments[operands.length] ?? (last?.variadic ? last : undefined);
  return { command, operands, slot: open ?? (prefix.startsWith('-') ? undefined : argument), prefix };
}
