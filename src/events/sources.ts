/** What the ledger says about a run's stored sources, and about how its launches were isolated. */
import { z } from 'zod';
import { count, digest, text } from './values.js';

const mode = count.max(0o777);

/** Which of a run's input files the content store holds. Paths are the inputs', normalised. */
export const manifest = z.strictObject({
  files: z.array(
    z.strictObject({
      path: text,
      digest,
      bytes: count,
      mode,
      mtime_ms: z.int(),
      /** The file is a holdout or a link to one, so no launch gets a copy of it. */
      holdout: z.literal(true).optional(),
      /** Only a link led to it, from outside the folder. An export withholds it even once that link is gone. */
      outside: z.literal(true).optional(),
    }),
  ),
  /** The folders that hold those files, and empty ones. Parents come first. */
  folders: z.array(z.strictObject({ path: text, mode })),
  /** The links that lead nowhere. Any other counts as its target. */
  links: z.array(z.strictObject({ path: text, link: text })),
  /** The files, and whole folders, that were only hashed. `own` is what a recipe keeps in its run's folder. */
  uncopied: z.array(z.strictObject({ path: text, reason: z.enum(['size', 'secret', 'junk', 'own']) })),
});
export type Manifest = z.infer<typeof manifest>;
export type StoredFile = Manifest['files'][number];
export type Uncopied = Manifest['uncopied'][number];

export const isolationSetting = z.enum(['auto', 'required', 'none']);
export type IsolationSetting = z.infer<typeof isolationSetting>;

/** How a launch was isolated. `reason` says why not by namespaces. */
export const isolation = z.strictObject({
  method: z.enum(['namespaces', 'landlock', 'none']),
  reason: text.optional(),
});
export type Isolation = z.infer<typeof isolation>;

/** Whether edits to the working tree could reach a launch. Files that have no copy always can. */
export const sourcesRead = z.enum(['copies', 'working tree']);
export type SourcesRead = z.infer<typeof sourcesRead>;
