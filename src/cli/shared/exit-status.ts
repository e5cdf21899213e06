/** How a failure becomes a message and an exit status. */
import { errorCode, EXIT_STATUS, expectedFailure } from '../../errors.js';
import { printable, printableJson } from '../../views/format.js';
import { paint, wantsColour } from '../../views/screen.js';

/** Prints an error, and returns its exit status. */
function reportError(error: unknown, json: boolean): number {
  const failure = expectedFailure(error);
  if (!failure) {
    console.error('tritium hit an internal error; please report it with this trace:\n', error);
    return EXIT_STATUS.unestablished;
  }
  const name = paint('tritium:', failure.kind === 'stopped' ? 'warning' : 'bad', wantsColour(process.stderr));
  process.stderr.write(`${printable(failure.message).replace(/^/gm, `${name} `)}\n`);
  const { status } = error as { status?: object };
  if (json) process.stdout.write(`${printableJson({ ...status, error: failure }, 2)}\n`);
  return EXIT_STATUS[failure.kind];
}

/** Runs a command's action, and sets the exit status if it fails. */
export async function runAction(argv: readonly string[], action: () => Promise<void>): Promise<void> {
  // A closed pipe, as with `| head`, is not a failure.
  process.stdout.on('error', (error) =>
    process.exit(errorCode(error) === 'EPIPE' ? undefined : EXIT_STATUS.storage),
  );
  process.stderr.on('error', () => undefined);
  try {
    await action();
  } catch (error) {
    // What follows `--` belongs to the user's own command.
    const own = argv.includes('--') ? argv.slice(0, argv.indexOf('--')) : argv;
    process.exitCode = reportError(error, own.includes('--json'));
  }
}
