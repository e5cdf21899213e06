/** How a failure's message points to a log. The ledger holds only the message, so the wording is read back here too. */
const POINTER = /; see `tritium logs \w+ (?:'(.*)'|([\w-]+))`(?:, or)?/s;

/** A stage's name may hold brackets, which a shell would expand. */
export function seeStageLog(run: string, stage: string): string {
  return `see \`tritium logs ${run} '${stage}'\``;
}

export function seeServiceLog(run: string, service: string): string {
  return `see \`tritium logs ${run} ${service}\``;
}

/** The stage or service to whose log the message points. */
export function pointedAt(message: string): string | undefined {
  const [, stage, service] = POINTER.exec(message) ?? [];
  return stage ?? service;
}

/** A second remedy, which followed the pointer, stays. */
export function withoutLogPointer(message: string): string {
  return message.replace(POINTER, (pointer) => (pointer.endsWith(', or') ? ';' : ''));
}
