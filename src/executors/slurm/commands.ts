/** Calls Slurm's commands, and tells a refusal from an answer that never came. */
import { execFile } from 'node:child_process';
import { errorCode, errorMessage } from '../../errors.js';
import type { Environment } from '../../protocol/environment.js';

const CALL_TIMEOUT_MS = 120_000;
const MAX_COMPLAINT_LENGTH = 1000;
const NO_ANSWER =
  /unable to contact|timed out|zero bytes|connection (refused|reset|failure)|communication|standby mode|temporarily|try again/i;
/** Refusals that end by themselves: too many of the user's jobs are queued, or the partition is drained. */
const TEMPORARY_REFUSAL = /(Max|Grp)SubmitJob|partition not available \(inactive or drain\)/;

export type Reply =
  | { readonly is: 'answer'; readonly output: string }
  /** After `silence`, the command may or may not have had its effect, and is worth repeating. */
  | { readonly is: 'refusal' | 'silence'; readonly complaint: string };

/** Runs one of Slurm's programs, and never rejects. `prefix` is a command that execs the program. */
export function call(
  program: string,
  args: readonly string[],
  env: Environment,
  prefix: readonly string[] = [],
): Promise<Reply> {
  const [first = program, ...rest] = [...prefix, program, ...args];
  const options = { env, timeout: CALL_TIMEOUT_MS, killSignal: 'SIGKILL' } as const;
  return new Promise<Reply>((resolve) => {
    execFile(first, rest, options, (error, output, stderr) => {
      if (!error) return resolve({ is: 'answer', output });
      if (errorCode(error) === 'ENOENT' || stderr.includes(`cannot run ${program}: No such`))
        return resolve({ is: 'refusal', complaint: `there is no ${program} on the PATH` });
      if (error.signal) return resolve({ is: 'silence', complaint: `${program} did not answer` });
      const said = stderr
        .trim()
        .split(/\s*\n\s*/)
        .join('; ');
      const complaint = said.slice(0, MAX_COMPLAINT_LENGTH) || `${program} failed (${String(error.code)})`;
      resolve({
        is: NO_ANSWER.test(said) || TEMPORARY_REFUSAL.test(said) ? 'silence' : 'refusal',
        complaint,
      });
    });
  }).catch((error: unknown) => ({ is: 'refusal', complaint: `${program}: ${errorMessage(error)}` }));
}
