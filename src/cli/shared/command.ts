/** How a command is listed, and loaded once it is typed. */
import type { Command } from 'commander';
import { paint, wantsColour } from '../../views/screen.js';

/** The arguments after `tritium`. A test gives each example to the real parser. */
type Examples = readonly string[];

/** What a command's file exports. */
export interface CommandModule {
  /** Declares the command's arguments, flags and action. `--json` is added unless this declares it. */
  define(command: Command): void | Promise<void>;
  readonly examples?: Examples | (() => Promise<Examples>);
}

export interface CommandEntry {
  /** The arguments that name it, such as `audit key`. Its parent must be listed before it. */
  readonly path: string;
  /** Without one, the command is hidden. */
  readonly description?: string;
  /** Left out by a command that only groups others. */
  readonly load?: () => Promise<CommandModule>;
  /** Those of a command that only groups others. */
  readonly examples?: Examples;
}

const unloaded = new WeakMap<Command, CommandEntry>();

function subcommand(parent: Command, name: string): Command | undefined {
  return parent.commands.find((command) => command.name() === name);
}

export function addExamples(command: Command, examples: Examples): Command {
  const lines = examples.map((example) => `  tritium ${example.replaceAll('\n', '\n      ')}`);
  return command.addHelpText('after', () =>
    ['', paint('Examples:', 'strong', wantsColour(process.stdout)), ...lines].join('\n'),
  );
}

export function addCommands(program: Command, entries: readonly CommandEntry[]): void {
  for (const entry of entries) {
    const [first = '', second] = entry.path.split(' ');
    const parent = second === undefined ? program : subcommand(program, first);
    if (!parent) throw new Error(`\`${entry.path}\` is listed before \`${first}\``);
    const command = parent.command(second ?? first, { hidden: entry.description === undefined });
    unloaded.set(command.description(entry.description ?? ''), entry);
  }
}

export async function defineCommand(command: Command, module: CommandModule): Promise<void> {
  await module.define(command);
  if (!command.options.some(({ long }) => long === '--json'))
    command.option('--json', 'print the result as JSON');
  const examples = typeof module.examples === 'function' ? await module.examples() : module.examples;
  if (examples) addExamples(command, examples);
}

/** Loads the command that these arguments name, be it to run it, to show its help or to complete it. */
export async function loadCommand(program: Command, args: readonly string[]): Promise<void> {
  let command = program;
  for (const name of args.filter((arg) => arg !== 'help' && !arg.startsWith('-'))) {
    const next = subcommand(command, name);
    if (!next) return;
    command = next;
    const entry = unloaded.get(command);
    unloaded.delete(command);
    if (entry?.load) await defineCommand(command, await entry.load());
    else if (entry?.examples) addExamples(command, entry.examples);
  }
}
