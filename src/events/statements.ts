/** What the ledger's key signs outside the database. */
import { z } from 'zod';
import { budget, count, hash, milliseconds, positive, runId, runMarks, text } from './values.js';

const signedBy = { ledger: text, public_key: text, seq: positive, hash };

/** A home's anchor lists every unfinished run, and a folder's lists only its own. `head` is the signed tree head at `seq`. */
export const anchor = z.strictObject({ ...signedBy, at: count, head: text, runs: z.array(runMarks) });
export type Anchor = z.infer<typeof anchor>;

/** What a closed run had spent, for one successor. `seq` and `hash` are those of its closing event. */
export const carry = z.strictObject({ ...signedBy, run: runId, name: text, spent_ms: milliseconds, budget });
export type Carry = z.infer<typeof carry>;
