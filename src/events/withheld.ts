/** The blob of an `evidence.withheld`: the files that were left out of a bundle, and why. */
import { z } from 'zod';
import { digest, text } from './values.js';

export const withheldFile = z.strictObject({
  digest,
  path: text,
  /** `outside` is behind a link that leaves the run's folder. `changed` is a listed junk file that has since changed. */
  reason: z.enum(['secret', 'holdout', 'outside', 'changed']),
});
export type WithheldFile = z.infer<typeof withheldFile>;
