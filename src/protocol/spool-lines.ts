/** Turns a line from a stage into a draft. No line can be a transition, a tick or a seal. */
import { posix } from 'node:path';
import { z } from 'zod';
import { errorMessage } from '../errors.js';
import { canonicalJson } from '../events/canonical.js';
import { firstIssue, precompiled } from '../events/validate.js';
import { count, digest, json, measurement, text } from '../events/values.js';
import type { Draft } from '../events/vocabulary.js';
import { nestsTooDeeply, TOO_DEEP } from '../formats/nesting.js';
import { MAX_BODY_BYTES } from '../proofs/chain.js';
import type { RecipeRules } from '../recipes/recipe.js';
import { flatParams } from './params.js';

const ENVELOPE_BYTES = 400;
const MAX_MESSAGE_LENGTH = 4000;
const SHORT_LINE = 4000;
const TOO_LONG = `it is longer than an event may be (${MAX_BODY_BYTES} bytes)`;

const orNull = (given: number | null | undefined): number | null => given ?? null;
const step = count.nullish().transform(orNull);
const label = text.max(200);
const insidePath = text
  .transform((path) => posix.normalize(path))
  .refine((path) => !/^(\/|\.\.?(\/|$))/.test(path) && !path.includes('\0'), {
    error: "must lie inside the run's folder",
  });

const LINES = {
  progress: z.object({
    done: z.number().nonnegative(),
    total: z.number().positive().nullish().transform(orNull),
    unit: label.default('step'),
  }),
  metric: z.object({
    step,
    values: z.record(label, measurement).refine((all) => Object.keys(all).length > 0, { error: 'is empty' }),
  }),
  params: z.object({
    values: z.record(z.string(), json).refine((all) => Object.keys(all).length > 0, { error: 'is empty' }),
  }),
  checkpoint: z.object({ step, files: z.array(z.object({ path: insidePath, digest })).min(1) }),
  release: z.object({ path: insidePath }),
  record: z.object({ kind: label.default('note'), data: json }),
  refusal: z.object({
    kind: z.enum(['input', 'altered']),
    message: text
      .transform((message) => message.slice(0, MAX_MESSAGE_LENGTH).replace(/\p{Surrogate}/gu, '\ufffd'))
      .optional(),
  }),
};

export interface LineOrigin {
  readonly stage: string;
  readonly launch: number;
  readonly offset: number;
}

export interface LineContext {
  /** The schemas of the records of the run's recipe, if it has one. */
  readonly records: RecipeRules['records'];
  readonly folder: string;
  readonly putBlob: (text: string) => string;
}

type Fields = Record<string, unknown>;

/** Quotes bare NaN and Infinity. Python prints a diverged loss that way, and that value must not be lost. */
export function quoteNonFinite(json: string): string {
  // A string that is never closed matches too, or each quote inside it would start the search again.
  return json.replace(/"[^"\\]*(?:\\.[^"\\]*)*"?|(NaN|-?Infinity)/g, (token, bare?: string) =>
    bare ? `"${bare}"` : token,
  );
}

function parseJson(line: string): unknown {
  if (nestsTooDeeply(line)) throw new Error(TOO_DEEP);
  try {
    return JSON.parse(line);
  } catch {
    return JSON.parse(quoteNonFinite(line));
  }
}

/** A metric may be `{values: {loss}}`, `{name, value}`, or just `{loss}`. */
function metricValues(fields: Fields): unknown {
  if (fields.values !== undefined) return fields.values;
  if (typeof fields.name === 'string' && 'value' in fields) return { [fields.name]: fields.value };
  return Object.fromEntries(Object.entries(fields).filter(([key]) => key !== 'type' && key !== 'step'));
}

/** The fast path: nearly every line is a metric, so this copies no object and writes the keys in canonical order. */
function metricDraft(fields: Fields, { launch, offset, stage }: LineOrigin): Draft {
  const { step, values } = precompiled(LINES.metric).parse({
    step: fields.step,
    values: metricValues(fields),
  });
  return { type: 'stage.metric', data: { launch, offset, stage, step, values } };
}

/** Trainers often know only a checkpoint's absolute path, and the ledger's must survive a move of the folder. */
function withRelativePath(file: Fields | null, folder: string): Fields | null {
  return typeof file?.path === 'string' && posix.isAbsolute(file.path)
    ? { ...file, path: posix.relative(folder, file.path) || '.' }
    : file;
}

function fits(data: unknown): boolean {
  return Buffer.byteLength(canonicalJson(data)) <= MAX_BODY_BYTES - ENVELOPE_BYTES;
}

function toDraft({ type, ...fields }: Fields, origin: LineOrigin, context: LineContext): Draft {
  const { records, folder, putBlob } = context;
  const relative = (file: Fields | null): unknown => withRelativePath(file, folder);
  switch (type) {
    case 'progress':
      return {
        type: 'stage.progress',
        data: { ...origin, ...precompiled(LINES.progress).parse({ done: fields.step, ...fields }) },
      };
    case 'params': {
      const { values } = LINES.params.parse({ values: fields.values ?? fields });
      return { type: 'stage.params', data: { ...origin, values: flatParams(values) } };
    }
    case 'checkpoint': {
      if (Array.isArray(fields.files)) fields.files = fields.files.map(relative);
      const data = { ...origin, ...LINES.checkpoint.parse(fields) };
      return {
        type: 'checkpoint.saved',
        data: fits(data) ? data : { ...data, files: putBlob(canonicalJson(data.files)) },
      };
    }
    case 'release':
      return { type: 'checkpoint.released', data: { ...origin, ...LINES.release.parse(relative(fields)) } };
    case 'record': {
      const { kind, ...rest } = fields;
      const record = LINES.record.parse({ kind, data: 'data' in rest ? rest.data : rest });
      if (records && !Object.hasOwn(records, record.kind))
        throw new Error(`this run's recipe has no record of kind ${record.kind}`);
      records?.[record.kind]?.parse(record.data);
      return { type: 'stage.record', data: { ...origin, ...record } };
    }
    case 'refusal': {
      const { kind, message = `stage ${origin.stage} refused to go on (${kind}); see its log` } =
        LINES.refusal.parse(fields);
      return { type: 'stage.refusal', data: { ...origin, kind, message } };
    }
    default:
      throw new Error(`\`type\` must be one of ${Object.keys(LINES).join(', ')}`);
  }
}

export function rejection(origin: LineOrigin, reason: string): Draft {
  // Through UTF-8 and back, since the reason may quote half of a surrogate pair.
  return {
    type: 'spool.rejected',
    data: { ...origin, reason: Buffer.from(reason.slice(0, 300)).toString() },
  };
}

/** Converts one line. An invalid line is recorded as rejected, and does not stop the stage. */
export function parseSpoolLine(line: string, origin: LineOrigin, context: LineContext): Draft {
  try {
    const value = parseJson(line);
    if (typeof value !== 'object' || value === null) return rejection(origin, 'it is not a JSON object');
    const { type } = value as Fields;
    // Checking megabytes that cannot fit would hold up every other run.
    if ((type === 'record' || type === 'metric' || type === 'params') && line.length > 16 * MAX_BODY_BYTES)
      return rejection(origin, TOO_LONG);
    const draft =
      type === 'metric' ? metricDraft(value as Fields, origin) : toDraft(value as Fields, origin, context);
    // A metric holds only labels and numbers, so a short one without an escape is sure to have a canonical form.
    const isKnownToFit =
      type === 'metric' && line.length + origin.stage.length < SHORT_LINE && !line.includes('\\u');
    return isKnownToFit || fits(draft.data) ? draft : rejection(origin, TOO_LONG);
  } catch (error) {
    if (error instanceof Error && 'errno' in error) throw error;
    return rejection(origin, error instanceof z.ZodError ? firstIssue(error) : errorMessage(error));
  }
}
