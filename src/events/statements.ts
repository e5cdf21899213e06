/** The schemas of documents kept outside events: signed notes, and the list of withheld files. */
import { z } from 'zod';
import { budget, count, digest, hash, milliseconds, positive, runId, runMarks, text } from './values.js';

const signedBy = { ledger: text, public_key: text, seq: positive, hash };

/** A home's anchor lists every unfinished run, and a folder's lists only its own. `head` is the signed tree head at `seq`. */
export const anchor = z.strictObject({ ...signedBy, at: count, head: text, runs: z.array(runMarks) });
export type Anchor = z.infer<typeof anchor>;

/** What a closed run had spent, for one successor. `seq` and `hash` are those of its closing event. */
export const carry = z.strictObject({ ...signedBy, run: runId, name: text, spent_ms: milliseconds, budget });
export type Carry = z.infer<typeof carry>;

/** The kinds of file that an export can include or leave out. */
export const evidencePart = z.enum(['sources', 'data', 'outputs', 'checkpoints']);
export type EvidencePart = z.infer<typeof evidencePart>;

/** The blob of an `evidence.withheld`: the files that were left out of a bundle, and why. */
export const withheldFile = z.strictObject({
  digest,
  path: text,
  /**
   * `outside` is behind a link that leaves the run's folder. `changed` is a listed junk file that has since changed.
   * `gone` is a file of a superseded run, or one whose stored copy was pruned, that is no longer to be had.
   * `omitted` is in a part that the export was told to leave out. `unrelated` is an ancestor's, and did not lead to the run.
   */
  reason: z.enum(['secret', 'holdout', 'outside', 'changed', 'gone', 'omitted', 'unrelated']),
});
export type WithheldFile = z.infer<typeof withheldFile>;
