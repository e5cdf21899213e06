/** The record of where a run's commands ran: the blob of `environment.recorded`, and the part of it in the event. */
import { z } from 'zod';
import { count, digest, text } from './values.js';

const object = z.strictObject;

/** `branch` is null on a detached HEAD. `dirty` covers tracked files, and is null if git could not tell. */
const git = object({ commit: text, branch: text.nullable(), dirty: z.boolean().nullable() });
export type GitState = z.infer<typeof git>;

const python = object({
  /** The virtual environment or the installation, with links resolved. */
  prefix: text,
  version: text,
  packages: z.record(text, text),
  /** The packages that are installed in place, whose versions often follow git. */
  editable: z.array(text),
});
export type Python = z.infer<typeof python>;

/** One program of a command that starts Python, as it is written there. */
const program = z.union([
  /** `python` is an index into `pythons`. */
  object({ program: text, python: count }),
  /** `unresolved` says why the Python is unknown. `missing` means that the program does not exist, so it cannot run. */
  object({ program: text, unresolved: text, missing: z.literal(true).optional() }),
]);
export type Program = z.infer<typeof program>;

const machine = { git: git.nullable(), os: text, kernel: text, gpu_driver: text.nullable() };

export const environmentRecord = object({
  ...machine,
  /** The working tree. A Python that has moved along with it is the same Python. */
  folder: text,
  pythons: z.array(python),
  /** Only the stages and services that start Python, or that call an installer such as pip (`installs`). */
  commands: z.array(
    object({
      role: z.enum(['stage', 'service']),
      name: text,
      programs: z.array(program),
      installs: z.boolean(),
    }),
  ),
});
export type EnvironmentRecord = z.infer<typeof environmentRecord>;

const summary = object({
  ...machine,
  pythons: z.array(object({ prefix: text, version: text, packages: count })),
  /** Each program whose Python is unknown, with the reason. */
  unresolved: z.array(text),
});
export type EnvironmentSummary = z.infer<typeof summary>;

export const environmentRecorded = object({
  environment: digest,
  summary,
  /** How it differs from the run's previous record, or with `accepted` from the Python that the run had. */
  changes: z.array(text),
  /** The stages and services that were running when it changed. */
  during: z.array(text),
  /** The reason that the user gave for going on under another Python. */
  accepted: text.nullable(),
  /** Saved work was made under another Python, so the run does not resume under this one until the user accepts it. */
  pending: z.boolean(),
});
