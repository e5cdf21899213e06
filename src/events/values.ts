/** The small values that events, plans and anchors are made of. */
import { z } from 'zod';
import { EXIT_STATUS, type FailureKind } from '../errors.js';

export const count = z.int().nonnegative();
export const positive = z.int().positive();
export const milliseconds = count;
export const text = z.string().min(1);
export const json = z.json();
export type Json = z.infer<typeof json>;

export const digest = z.string().regex(/^(blake3|sha256):[0-9a-f]{64}$/, {
  error: 'must be "blake3:" or "sha256:" and 64 lowercase hex digits',
});
export const hash = z.string().regex(/^[0-9a-f]{64}$/);
export const runId = z.string().regex(/^[0-9a-f]{16}$/);

/** JSON has no non-finite numbers, so a diverged loss is one of three strings. */
export const measurement = z.union([z.number(), z.enum(['NaN', 'Infinity', '-Infinity'])]);
export type Measurement = z.infer<typeof measurement>;

export const paramValue = z.union([z.string(), z.number(), z.boolean(), z.null()]);
export type ParamValue = z.infer<typeof paramValue>;

export const failure = z.strictObject({
  kind: z.enum(Object.keys(EXIT_STATUS) as FailureKind[]),
  message: text,
  brief: text.optional(),
  log: text.optional(),
});

/** A reading of CLOCK_MONOTONIC, which means something only within its boot. */
export const instant = z.strictObject({ boot: text, mono_ms: milliseconds });
export type Instant = z.infer<typeof instant>;

/** An instant with the wall time at which it was read. */
export interface Now extends Instant {
  readonly wall: number;
}

export const budget = z.strictObject({
  limit_ms: positive.nullable(),
  grace_ms: milliseconds,
  deadline: count.nullable(),
});
export type Budget = z.infer<typeof budget>;

export const fileDigest = z.strictObject({ path: text, digest });
export type FileDigest = z.infer<typeof fileDigest>;

/** A folder's digest is that of its listing, which is kept as a blob. */
export const evidence = z.strictObject({
  path: text,
  digest,
  kind: z.enum(['file', 'folder']),
  bytes: count,
});
export type Evidence = z.infer<typeof evidence>;

/** What an anchor says of one run: no honest ledger may show less. */
export const runMarks = z.strictObject({
  run: runId,
  folder: text,
  key: text,
  events: count,
  attempts: count,
  spent_ms: milliseconds,
  budget,
  /** While launches are open: how far spend is counted, and when the last of them must be over. */
  open: instant.extend({ wall: count, until_mono_ms: milliseconds.nullable() }).nullable(),
});
export type RunMarks = z.infer<typeof runMarks>;
