/** Calls Slurm's commands, and tells a refusal from an answer that never came. */
import { execFile } from 'node:child_process';
import { errorCode, errorMessage } from '../../errors.js';
import type { Environment } from '../../protocol/environment.js';

const CALL_TIMEOUT_MS = 120_000;
const LONGEST_WORDS = 1000;
const NO_ANSWER =
  /unable to contact|timed out|zero bytes|connection (refused|reset|failure)|communication|standby mode|temporarily|try again/i;
/** Refusals that end by themselves: too many of the user's jobs are queued, or the partition is drained. */
const TEMPORARY_REFUSAL = /(Max|Grp)SubmitJob|partition not available \(inactive or drain\)/;

export type Reply =
  | { readonly is: 'answer'; readonly output: string }
  /** After `silence`, the command may or may not have had its effect, and is worth repeating. */
  | { readonly is: 'refusal' | 'silence'; readonly words: string };

/** It never fails. `prefix` is a command that execs the program. */
export function call(
  program: string,
  args: readonly string[],
  env: Environment,
  prefix: readonly string[] = [],
): Promise<Reply> {
  const [first = program, ...rest] = [...prefix, program, ...args];
  const options = { env, timeout: CALL_TIMEOUT_MS, killSignal: 'SIGKILL' } as const;
  return new Promise<Reply>((resolve) => {
    execFile(first, rest, options, (error, output, complaints) => {
      if (!error) return resolve({ is: 'answer', output });
      if (errorCode(error) === 'ENOENT' || complaints.includes(`cannot run ${program}: No such`))
        return resolve({ is: 'refusal', words: `there is no ${program} on the PATH` });
      if (error.signal) return resolve({ is: 'silence', words: `${program} did not answer` });
      const said = complaints
        .trim()
        .split(/\s*\n\s*/)
        .join('; ');
      const words = said.slice(0, LONGEST_WORDS) || `${program} failed (${String(error.code)})`;
      resolve({ is: NO_ANSWER.test(said) || TEMPORARY_REFUSAL.test(said) ? 'silence' : 'refusal', words });
    });
  }).catch((error: unknown) => ({ is: 'refusal', words: `${program}: ${errorMessage(error)}` }));
}
