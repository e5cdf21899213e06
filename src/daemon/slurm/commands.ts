/** Calls Slurm's commands, and tells a refusal from an answer that never came. */
import { execFile } from 'node:child_process';
import { errorCode, errorMessage } from '../../events/errors.js';
import type { Environment } from '../environment.js';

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

/** It never fails. */
export function call(program: string, args: readonly string[], env: Environment): Promise<Reply> {
  const options = { env, timeout: CALL_TIMEOUT_MS, killSignal: 'SIGKILL' } as const;
  return new Promise<Reply>((resolve) => {
    execFile(program, args, options, (error, output, complaints) => {
      if (!error) return resolve({ is: 'answer', output });
      if (errorCode(error) === 'ENOENT')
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
