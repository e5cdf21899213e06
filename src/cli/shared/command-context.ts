/** Names runs and paths as a user in this folder would type them. */
import { relative } from 'node:path';
import { withReader, type LedgerReader } from '../../client/ledger-reader.js';
import { TritiumError } from '../../errors.js';
import { shellPath, shellWord } from '../../formats/shell.js';
import { contains } from '../../platform/files/paths.js';
import { policyOf } from '../../projections/run/policy.js';
import type { RunStatus } from '../../projections/status.js';
import { startArguments, type CommandContext } from '../../views/next-steps.js';

const MAX_NAME_LENGTH = 24;

function relativeToHome(path: string): string | undefined {
  const { HOME: home = '' } = process.env;
  return home.length > 1 && contains(home, path) && path !== home ? relative(home, path) : undefined;
}

export function shortFolder(path: string): string {
  const below = relativeToHome(path);
  return below === undefined ? path : `~/${below}`;
}

export function shortPathArgument(path: string): string {
  if (contains(process.cwd(), path)) return shellPath(relative(process.cwd(), path) || '.');
  const below = relativeToHome(path);
  return below === undefined ? shellPath(path) : `~/${shellWord(below)}`;
}

/** Returns a run's name if that is short and unambiguous, or else its id. */
export function runReference(reader: LedgerReader, { id, name }: RunStatus): string {
  if (name.length > MAX_NAME_LENGTH || /^-|\p{Cc}/u.test(name)) return id;
  try {
    return reader.statusOf(name).id === id ? shellWord(name) : id;
  } catch (error) {
    if (error instanceof TritiumError && error.kind === 'input') return id;
    throw error;
  }
}

export function commandContext(reader: LedgerReader, run: RunStatus): CommandContext {
  return {
    reference: runReference(reader, run),
    pathArgument: shortPathArgument,
    plan: reader.planOf(run.id),
  };
}

/** The line that tells the user how to resume a run. */
export function resumeLine(run: RunStatus): Promise<string> {
  return withReader(async (reader) => {
    const hasMovedOn = policyOf(run).mountsCopies && (await reader.movedOnPathsOf(run)).length > 0;
    return `To continue: tritium ${startArguments(run, commandContext(reader, run))}${hasMovedOn ? ' --frozen' : ''}`;
  });
}
