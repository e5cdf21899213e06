/** Takes the document out of a record: a JSONL line, or a row of a table. */
import { TritiumError } from '../../../../errors.js';
import type { ChatRequest } from '../../tokenizer/chat.js';

export const TEXT_FIELD = 'text';
export const CHAT_FIELD = 'messages';
const VARIABLES_FIELD = 'chat_template_kwargs';
/** The other fields of a chat's record that go to the template, as in TRL. */
export const TEMPLATE_FIELDS = ['tools', VARIABLES_FIELD];
const MAX_NAMED_FIELDS = 12;

export type Document = {
  /** The file and, for a record, its line or row. */
  readonly location: string;
} & (
  | { readonly pieces: Iterable<string> | AsyncIterable<string> }
  | { readonly chat: Pick<ChatRequest, 'messages' | 'tools' | 'variables'> }
);

export function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

export function missingField(
  location: string,
  field: string,
  kind: string,
  names: readonly string[],
): TritiumError {
  const listed = JSON.stringify(names.slice(0, MAX_NAMED_FIELDS).map((name) => name.slice(0, 40)));
  return new TritiumError(
    'input',
    `${location}: there is no ${JSON.stringify(field)} among the ${kind} ${listed}; add it, or name another with --text-field`,
  );
}

/** Returns the field that holds the document: the named one, or else `text`, or else `messages`. */
export function chooseField(
  names: readonly string[],
  named: string | undefined,
  location: string,
  kind: 'keys' | 'columns',
): string {
  const field = (named === undefined ? [TEXT_FIELD, CHAT_FIELD] : [named]).find((each) =>
    names.includes(each),
  );
  if (field !== undefined) return field;
  throw missingField(location, named ?? TEXT_FIELD, kind, names);
}

/**
 * Returns the field to read in one record, or undefined if its value is missing. A data set that mixes texts and
 * chats has both fields in every record, and one of them is null.
 */
export function filledField(
  record: Record<string, unknown>,
  field: string,
  named: string | undefined,
): string | undefined {
  return (named === undefined ? [field, CHAT_FIELD] : [field]).find((each) => record[each] != null);
}

type Refusal = (problem: string, remedy: string) => TritiumError;

function checkMessages(list: readonly unknown[], refusal: Refusal): Record<string, unknown>[] {
  return list.map((message, index) => {
    // A turn that only calls tools may have no content.
    if (
      isRecord(message) &&
      typeof message.role === 'string' &&
      (message.content ?? message.tool_calls) != null
    )
      return message;
    throw isRecord(message) && 'from' in message && 'value' in message
      ? refusal(
          "is a chat in ShareGPT's form",
          'rename "from" to "role" and "value" to "content", with the roles "user" and "assistant"',
        )
      : refusal(
          `is a list, but its item ${index + 1} is no chat message`,
          'give each a "role" and a "content"',
        );
  });
}

/** Tables hold a chat's tools as JSON text, since tools differ in shape. */
function readTools(given: unknown, location: string): unknown[] | undefined {
  let tools: unknown = given ?? [];
  try {
    if (typeof tools === 'string') tools = JSON.parse(tools || '[]') ?? [];
  } catch {
    // Refused below, as any other text is.
  }
  if (Array.isArray(tools)) return tools.length > 0 ? tools : undefined;
  throw new TritiumError(
    'input',
    `${location}: "tools" is not a list; write a list of tools, or leave it out`,
  );
}

/** A null is left out, since Parquet gives one for each key that only other rows have. */
function readVariables(given: unknown, location: string): Record<string, unknown> {
  const variables = given ?? {};
  if (isRecord(variables))
    return Object.fromEntries(Object.entries(variables).filter(([, value]) => value !== null));
  throw new TritiumError(
    'input',
    `${location}: "${VARIABLES_FIELD}" is not an object; write the template's variables as one, or leave it out`,
  );
}

/** The field holds a text, or a list of chat messages. */
export function documentOf(record: Record<string, unknown>, field: string, location: string): Document {
  const refusal: Refusal = (problem, remedy) =>
    new TritiumError('input', `${location}: ${JSON.stringify(field)} ${problem}; ${remedy}`);
  const value = record[field];
  if (Array.isArray(value)) {
    if (value.length === 0) return { location, pieces: [] };
    return {
      location,
      chat: {
        messages: checkMessages(value, refusal),
        tools: readTools(record.tools, location),
        variables: readVariables(record[VARIABLES_FIELD], location),
      },
    };
  }
  if (typeof value !== 'string')
    throw refusal(
      'is not a string or a list of chat messages',
      'fix it, or name another field with --text-field',
    );
  if (field === CHAT_FIELD && /^\s*\[\s*\{/.test(value))
    throw refusal('is a chat that was saved as a string', 'save it as a list, in JSONL or Parquet');
  if (/\p{Surrogate}/u.test(value))
    throw refusal('holds half of a surrogate pair, which is no character', 'fix the line');
  return { location, pieces: [value] };
}
