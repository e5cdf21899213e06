/** Starts a program that may outlive this one, without the copy of this one's memory that Node's `spawn` makes. */
import { closeSync, openSync } from 'node:fs';
import { constants } from 'node:os';
import { TritiumError } from '../errors.js';
import { os } from './os.js';

export interface StartOptions {
  readonly folder: string;
  readonly environment: Readonly<Record<string, string>>;
  /** The descriptor for both standard output and standard error. */
  readonly output: number;
  /** Descriptors that the program gets as 3, 4 and so on. */
  readonly inherited: readonly number[];
}

const children = new Map<number, () => void>();

/** Reaps every child that has exited, since one SIGCHLD may stand for several. */
function reapAll(): void {
  for (const [pid, announce] of children) {
    if (!os().reap(pid)) continue;
    children.delete(pid);
    announce();
  }
}

/** Starts the program in its own session before returning. The promise resolves when it exits. */
export function startDetached(
  argv: string[],
  { folder, environment, output, inherited }: StartOptions,
): Promise<void> {
  if (!process.listeners('SIGCHLD').includes(reapAll)) process.on('SIGCHLD', reapAll);
  const entries = Object.entries(environment).map(([name, value]) => `${name}=${value}`);
  const input = openSync('/dev/null', 'r');
  try {
    const pid = os().startDetached(argv, entries, folder, [input, output, output, ...inherited]);
    return new Promise((resolve) => children.set(pid, resolve));
  } catch (error) {
    const failure = error as NodeJS.ErrnoException;
    if (failure.errno !== -constants.errno.E2BIG) return Promise.reject(failure);
    throw new TritiumError(
      'input',
      'a command or its environment is too long for Linux, which takes 128 KiB in one argument or variable; move the text to a file, and amend the run',
    );
  } finally {
    closeSync(input);
  }
}
