/** A bundle is JSON lines, with evidence as raw bytes at its end. docs/ledger-format.md describes it. */
import { z } from 'zod';
import { TritiumError } from '../../errors.js';
import { count, digest, hash, positive, runId, text } from '../../events/values.js';
import { MAX_BUNDLED_FILES } from '../../evidence/files.js';

export const BUNDLE_VERSION = 1;

/** A bundle is untrusted input. Nothing in it is unpacked or inflated, so its size bounds all the rest. */
export const BUNDLE_LIMITS = {
  lineBytes: 128 << 20,
  headerBytes: 1 << 16,
  events: 50_000_000,
  blobs: 1_000_000,
  files: MAX_BUNDLED_FILES,
} as const;

/** Every event's body begins so, since `at` sorts first, and no other line does. */
export const EVENT_PREFIX = Buffer.from('{"at":');

/** With no run, the bundle holds the whole ledger. */
export const header = z.strictObject({
  bundle: z.literal(BUNDLE_VERSION),
  run: runId.nullable(),
  head: text,
});
export type Header = z.infer<typeof header>;

export const part = z.union([
  /** The root of a complete subtree of events that are not the run's. */
  z.strictObject({ skip: positive, root: hash }),
  z.strictObject({ blob: digest, text: z.string() }),
  /** That many raw bytes and a newline follow the line. */
  z.strictObject({ file: digest, bytes: count }),
  z.strictObject({ end: z.literal(true) }),
]);
export type Part = z.infer<typeof part>;

export function alteredBundle(path: string, cause: string): TritiumError {
  return new TritiumError('altered', `the bundle ${path} was altered: ${cause}; ask for it again`, {
    brief: cause,
  });
}
