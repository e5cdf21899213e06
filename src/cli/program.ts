/** What every command shares: the parser, and how a failure becomes a message and an exit status. */
import { Command, CommanderError } from 'commander';
import { errorCode, EXIT_STATUS, expectedFailure } from '../errors.js';
import { packageVersion } from '../platform/installation.js';
import { printable, printableJson } from '../views/format.js';
import { paint, wantsColour } from '../views/screen.js';
import { addExamples } from './shared/command.js';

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

function exitStatusOf(error: unknown, json: boolean): number {
  if (error instanceof CommanderError) return error.exitCode === 0 ? 0 : EXIT_STATUS.input;
  const failure = expectedFailure(error);
  if (!failure) {
    console.error('tritium met a defect of its own; please report it with this trace:\n', error);
    return EXIT_STATUS.unestablished;
  }
  const name = paint('tritium:', failure.kind === 'stopped' ? 'warning' : 'bad', wantsColour(process.stderr));
  process.stderr.write(`${printable(failure.message).replace(/^/gm, `${name} `)}\n`);
  const { status } = error as { status?: object };
  if (json) process.stdout.write(`${printableJson({ ...status, error: failure }, 2)}\n`);
  return EXIT_STATUS[failure.kind];
}

export async function runProgram(argv: readonly string[], load: () => Promise<Command>): Promise<void> {
  // A reader that has seen enough, such as `head`, is no failure.
  process.stdout.on('error', (error) =>
    process.exit(errorCode(error) === 'EPIPE' ? undefined : EXIT_STATUS.storage),
  );
  process.stderr.on('error', () => undefined);
  try {
    await (await load()).parseAsync(argv);
  } catch (error) {
    process.exitCode = exitStatusOf(error, argv.includes('--json'));
  }
}
