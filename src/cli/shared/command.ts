/** The parser: how a command is listed and loaded on demand. */
import { Command, CommanderError } from 'commander';
import { EXIT_STATUS } from '../../errors.js';
import { packageVersion } from '../../platform/installation.js';
import { paint, wantsColour } from '../../views/screen.js';
import { runAction } from './exit-status.js';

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
  /** A command without a description is hidden. */
  readonly description?: string;
  /** Absent if the command only groups subcommands. */
  readonly load?: () => Promise<CommandModule>;
  /** The examples of a command that has no file. */
  readonly examples?: Examples;
}

const EXAMPLES_AFTER_ERROR = 3;

const unloaded = new WeakMap<Command, CommandEntry>();

function subcommand(parent: Command, name: string): Command | undefined {
  return parent.commands.find((command) => command.name() === name);
}

function exampleLines(examples: Examples): string[] {
  return examples.map((example) => `  tritium ${example.replaceAll('\n', '\n      ')}`);
}

/** The parser's errors about a missing or extra argument have no remedy, so the first examples follow them. */
function addExamplesToErrors(command: Command, examples: Examples): void {
  const earlier = { ...command.configureOutput() };
  const remedy = ['For example:', ...exampleLines(examples.slice(0, EXAMPLES_AFTER_ERROR)), ''].join('\n');
  command.configureOutput({
    outputError: (text, write) =>
      earlier.outputError?.(
        /^error: (too many|missing required|required option)/.test(text) ? text + remedy : text,
        write,
      ),
  });
}

function addExamples(command: Command, examples: Examples): Command {
  const lines = exampleLines(examples);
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
  if (!examples) return;
  addExamples(command, examples);
  addExamplesToErrors(command, examples);
}

/** Loads the command that these arguments name, so that it can run or show its help. */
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

export function newProgram(): Command {
  const program = new Command('tritium')
    .description(
      'Runs model training so that it survives crashes, stays inside a time budget and can be audited.',
    )
    .version(packageVersion())
    .exitOverride()
    .configureHelp({
      subcommandTerm: (command) => command.name(),
      styleTitle: (title) => paint(title, 'strong', true),
    })
    .configureOutput({
      getOutHasColors: () => wantsColour(process.stdout),
      getErrHasColors: () => wantsColour(process.stderr),
    });
  return addExamples(program, ['init', 'run plan.yaml', 'status', 'help COMMAND  # its flags, and examples']);
}

/** Loads the command, runs it, and sets the exit status. */
export function runProgram(
  program: Command,
  argv: readonly string[],
  load: (program: Command) => Promise<void>,
): Promise<void> {
  return runAction(argv, async () => {
    try {
      await load(program);
      await program.parseAsync(argv);
    } catch (error) {
      if (!(error instanceof CommanderError)) throw error;
      process.exitCode = error.exitCode === 0 ? 0 : EXIT_STATUS.input;
    }
  });
}
