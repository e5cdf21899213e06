/** How a recipe's worker speaks to the daemon: the resume file that it reads and the spool that it appends to. */
import { appendFileSync, readFileSync } from 'node:fs';
import { expectedFailure, TritiumError } from '../errors.js';
import type { ResumeFile, SpoolLine } from '../events/spool.js';

/** `command` is what a person who started the worker by hand should use instead. */
export function fromDaemon(variable: string, command: string): string {
  const value = process.env[variable];
  if (value) return value;
  throw new TritiumError('input', `only the daemon starts a stage; use \`${command}\``);
}

export function openStageLink(command: string): { resume: ResumeFile; spool: string } {
  const [resumePath, spool] = [fromDaemon('TRITIUM_RESUME', command), fromDaemon('TRITIUM_EVENTS', command)];
  return { resume: JSON.parse(readFileSync(resumePath, 'utf8')) as ResumeFile, spool };
}

/** With `flush`, the line is on disk when this returns. */
export function appendToSpool(spool: string, line: SpoolLine, { flush = false } = {}): void {
  appendFileSync(spool, `${JSON.stringify(line)}\n`, { flush });
}

/** Bad input and altered evidence are reported as refusals, which keep their exit status and are not retried. */
export async function reportingRefusals(
  say: (line: SpoolLine) => void,
  work: () => Promise<void>,
): Promise<void> {
  try {
    await work();
  } catch (error) {
    const failure = expectedFailure(error);
    if (failure?.kind === 'input' || failure?.kind === 'altered')
      say({ type: 'refusal', kind: failure.kind, message: failure.message });
    throw error;
  }
}

/** Runs `work` with SIGINT and SIGTERM turned into a request, which it grants where it can stop cleanly. */
export async function stoppable<Result>(work: (stop: AbortSignal) => Promise<Result>): Promise<Result> {
  const request = new AbortController();
  const abort = () => request.abort();
  process.on('SIGINT', abort).on('SIGTERM', abort);
  try {
    return await work(request.signal);
  } finally {
    process.off('SIGINT', abort).off('SIGTERM', abort);
  }
}
