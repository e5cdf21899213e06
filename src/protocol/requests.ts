/** The daemon's socket carries one JSON value a line: a greeting, then requests and their replies. */
import { z } from 'zod';
import type { Failure } from '../errors.js';
import { submission } from '../events/frozen-plan.js';
import type { Isolation } from '../events/sources.js';
import { evidencePart } from '../events/statements.js';
import { count, runId, text } from '../events/values.js';
import type { EventData, LedgerEvent } from '../events/vocabulary.js';
import type { RunGarbage, StoreGarbage } from '../evidence/gc/garbage.js';
import type { RunStatus } from '../projections/status.js';
import { processSettings } from './process-settings.js';

/** A client that got no reply may send the same id again, and the request is still applied once. */
const id = z.string().min(1).max(64);
const reason = z.string().trim().min(1).max(4000);
/** The stages that keep their work through an amendment. */
const keep = z.array(text).default([]);
/** The values that the amended plan's `secrets` have for the client. The plan must not hold them. */
const secrets = z.record(z.string(), z.string()).default({});
/** Goes on with the stored sources, whatever the working tree now holds. */
const frozen = z.boolean().optional();

export const request = z.discriminatedUnion('verb', [
  z.strictObject({
    id,
    verb: z.literal('submit'),
    submission,
    environment: z.record(z.string(), z.string()),
    process: processSettings.optional(),
    fresh: z.boolean().default(false),
    frozen,
    /** A signed carry, and the key that must have signed it. */
    carry: z.strictObject({ note: text, key: text.optional() }).optional(),
    /** Discards the checkpoints of later steps. */
    rewind: count.optional(),
    /** The reason for going on under another Python. */
    accept_environment: reason.optional(),
  }),
  z.strictObject({ id, verb: z.literal('follow'), run: runId, after: count }),
  z.strictObject({ id, verb: z.literal('halt'), run: runId, outcome: z.enum(['paused', 'cancelled']) }),
  z.strictObject({ id, verb: z.literal('amend'), run: runId, submission, reason, keep, secrets, frozen }),
  z.strictObject({ id, verb: z.literal('preview-amendment'), run: runId, submission, keep, secrets, frozen }),
  z.strictObject({ id, verb: z.literal('discard'), run: runId }),
  z.strictObject({ id, verb: z.literal('carry'), run: runId }),
  z.strictObject({ id, verb: z.literal('supersede'), folder: text, reason }),
  z.strictObject({ id, verb: z.literal('attest'), run: runId }),
  z.strictObject({ id, verb: z.literal('sign'), run: runId, path: text }),
  /** With no run, it is the whole ledger's head that is signed. */
  z.strictObject({
    id,
    verb: z.literal('export'),
    run: runId.nullable(),
    evidence: z.boolean(),
    /** Paths of evidence that would otherwise be withheld. */
    include: z.array(text).default([]),
    omit: z.array(evidencePart).default([]),
    /** The runs that go into the bundle too, each with the stages whose files may. */
    ancestors: z.array(z.strictObject({ run: runId, stages: z.array(text) })).default([]),
    left_out: z.array(runId).default([]),
  }),
  z.strictObject({ id, verb: z.literal('rotate'), retire: text, reason }),
  z.strictObject({ id, verb: z.literal('gc'), run: runId, keep_checkpoints: count }),
  z.strictObject({
    id,
    verb: z.literal('gc-store'),
    run: runId.optional(),
    copies: z.enum(['large', 'gone', 'all']).optional(),
  }),
  z.strictObject({ id, verb: z.literal('test-hook'), run: runId }),
  z.strictObject({ id, verb: z.literal('probe-isolation') }),
  z.strictObject({ id, verb: z.literal('dismiss') }),
]);

export type RequestKind = z.infer<typeof request>['verb'];
export type Request<Of extends RequestKind = RequestKind> = Extract<z.infer<typeof request>, { verb: Of }>;
export type Arguments<Of extends RequestKind> = Omit<
  Extract<z.input<typeof request>, { verb: Of }>,
  'id' | 'verb'
>;

export interface Results {
  /** `after` is the seq from which to follow. */
  submit: { status: RunStatus; after: number; notices: string[] };
  follow: RunStatus;
  halt: RunStatus;
  amend: { status: RunStatus; changes: string[]; reset: string[]; kept: string[]; restored: string[] };
  /** `losing` lists the stages in `reset` that have a seal, checkpoints or work in doubt. */
  'preview-amendment': Results['amend'] & { losing: string[] };
  discard: { status: RunStatus; discarded: string[] };
  carry: { note: string };
  supersede: { runs: { run: string; spent_seconds: number }[] };
  /** Each `envelope` is the digest of a blob. */
  attest: { attestations: { path: string; envelope: string }[] };
  /** `links` are the model's symbolic links, and `extra` the files in its folder that were never sealed and that `model_signing` refuses. */
  sign: EventData<'model.signed'> & { files: number; links: string[]; extra: string[] };
  export: { head: string; notices: string[] };
  rotate: { key: string };
  gc: RunGarbage;
  'gc-store': StoreGarbage;
  /** `output` is the end of what the command wrote. */
  'test-hook': { failure: string | null; output: string[] };
  'probe-isolation': Isolation;
  dismiss: null;
}

export interface Greeting {
  readonly protocol: number;
  readonly version: string;
  readonly home: string;
  readonly pid: number;
}

export type Reply =
  | { readonly greeting: Greeting }
  /** The daemon is shutting down. With a `refusal` it will not serve; else `replace` says whether to start another. */
  | { readonly leaving: { readonly replace: boolean; readonly refusal?: Failure } }
  | { readonly id: string; readonly events: readonly LedgerEvent[] }
  | { readonly id: string; readonly result: unknown }
  | { readonly id: string; readonly error: Failure };
