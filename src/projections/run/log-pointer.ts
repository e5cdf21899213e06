/** Failures that a stage's or service's log explains. */
import type { Failure } from '../../errors.js';

/** Stored failures may lack `log` and `brief`. These patterns recover both from the messages of that time. */
const STORED_POINTER = /; see `tritium logs \w+ (?:'(.*)'|([\w-]+))`(?:, or)?/s;
const STORED_BUDGET_REMEDY = /; raise `budget`, then run `[^`]*`$/;

/** Builds a failure whose message points to the log of a stage or service, and then to any other `remedy`. */
export function failureWithLog(
  run: string,
  { name, role = 'stage' }: { readonly name: string; readonly role?: 'stage' | 'service' },
  problem: string,
  remedy?: string,
): Failure {
  // A stage's name may hold brackets, which a shell would expand.
  const pointer = `see \`tritium logs ${run} ${role === 'stage' ? `'${name}'` : name}\``;
  return {
    kind: 'stage',
    message: `${problem}; ${pointer}${remedy ? `, or ${remedy}` : ''}`,
    brief: remedy ? `${problem}; ${remedy}` : problem,
    log: name,
  };
}

/** Returns the stage or service whose log explains a failure. */
export function blamedName({ log, message }: Failure): string | undefined {
  const [, stage, service] = log === undefined ? (STORED_POINTER.exec(message) ?? []) : [];
  return log ?? stage ?? service;
}

/** Returns a failure's message without the commands that a view lists as next steps. */
export function briefMessage({ brief, message }: Failure): string {
  return (
    brief ??
    message
      .replace(STORED_POINTER, (pointer) => (pointer.endsWith(', or') ? ';' : ''))
      .replace(STORED_BUDGET_REMEDY, '')
  );
}
