/** Starts a program that may outlive this one, without the copy of this one's memory that Node's `spawn` makes. */
import { closeSync, openSync } from 'node:fs';
import { constants } from 'node:os';
import { TritiumError } from '../errors.js';
import { os } from './os.js';

export interface Surroundings {
  readonly folder: string;
  readonly environment: Readonly<Record<string, string>>;
  /** The descriptor for both standard output and standard error. */
  readonly output: number;
  /** They become its descriptors 3, 4 and so on. */
  readonly inherited: readonly number[];
}

const living = new Map<number, () => void>();

/** Signals merge, so one may stand for several children. */
function reapAll(): void {
  for (const [pid, announce] of living) {
    if (!os().reap(pid)) continue;
    living.delete(pid);
    announce();
  }
}

/** The program has started, in a session of its own, when this returns. The promise is kept when it ends. */
export function startDetached(
  argv: string[],
  { folder, environment, output, inherited }: Surroundings,
): Promise<void> {
  if (!process.listeners('SIGCHLD').includes(reapAll)) process.on('SIGCHLD', reapAll);
  const entries = Object.entries(environment).map(([name, value]) => `${name}=${value}`);
  const input = openSync('/dev/null', 'r');
  try {
    const pid = os().startDetached(argv, entries, folder, [input, output, output, ...inherited]);
    return new Promise((resolve) => living.set(pid, resolve));
  } catch (error) {
    const failure = error as NodeJS.ErrnoException;
    if (failure.errno !== -constants.errno.E2BIG) return Promise.reject(failure);
    throw new TritiumError(
      'input',
      'a command or its environment is too long for Linux, which takes 128 KiB in one word or variable; move the text to a file, and amend the run',
    );
  } finally {
    closeSync(input);
  }
}
