import { z } from 'zod';
import { count, hash, positive, runId, text } from './values.js';
import { EVENT_DATA, type Draft, type LedgerEvent } from './vocabulary.js';

/** The latest time that a JavaScript date can hold. */
const MAX_TIME = 8.64e15;

const envelope = z.strictObject({
  seq: positive,
  prev: hash,
  run: runId.nullable(),
  n: positive,
  type: text,
  v: positive,
  at: count.max(MAX_TIME),
  data: z.unknown(),
});

/** The first thing that zod found wrong, in one line. */
export function firstIssue(error: z.ZodError): string {
  const issue = error.issues[0];
  if (!issue) return error.message;
  return issue.path.length > 0 ? `${issue.path.map(String).join('.')}: ${issue.message}` : issue.message;
}

const compiled = new Map<z.ZodType, z.ZodType>();

/** Returns a compiled, several times faster form of a schema. Compiling is slow, so it happens at first use. */
export function precompiled<Schema extends z.ZodType>(schema: Schema): Schema {
  if (!compiled.has(schema)) compiled.set(schema, z.compile(schema));
  return compiled.get(schema) as Schema;
}

/** What is wrong with a draft's data, or undefined. */
export function draftProblem({ type, data }: Draft): string | undefined {
  if (!Object.hasOwn(EVENT_DATA, type)) return `${type} is no type of event`;
  const { error } = precompiled(EVENT_DATA[type]).safeParse(data);
  return error && `${type} has bad data (${firstIssue(error)})`;
}

export function eventProblem(event: LedgerEvent): string | undefined {
  const { error } = precompiled(envelope).safeParse(event);
  return error ? `its envelope is malformed (${firstIssue(error)})` : draftProblem(event);
}
