/** The two files through which a stage and the daemon communicate: the spool and the resume file. */
import type { LookCount } from './selection.js';
import type { Evidence, FileDigest, Json, Measurement, ParamValue } from './values.js';

/** A line that a stage may append to `$TRITIUM_EVENTS`. Paths are relative to the run's folder. */
export type SpoolLine =
  | { type: 'progress'; done: number; total?: number; unit?: string }
  | { type: 'metric'; step?: number; values: Record<string, Measurement> }
  | { type: 'params'; values: Record<string, ParamValue> }
  | { type: 'checkpoint'; step?: number; files: FileDigest[] }
  | { type: 'release'; path: string }
  | { type: 'record'; kind: string; data: Json }
  | { type: 'refusal'; kind: 'input' | 'altered'; message: string };

/** What the ledger holds of a stage's launches since it was last reset, oldest first. */
export interface StageMemory {
  /** The checkpoints that were neither pruned, discarded nor overwritten. */
  readonly checkpoints: readonly { readonly step: number | null; readonly files: readonly FileDigest[] }[];
  readonly records: readonly { readonly kind: string; readonly data: Json }[];
}

/** The JSON file that `$TRITIUM_RESUME` names. */
export interface ResumeFile extends StageMemory {
  readonly version: 1;
  readonly run: string;
  /** The run's folder, to which the paths here are relative. */
  readonly folder: string;
  readonly stage: string;
  readonly attempt: number;
  /** The run's attempts so far, each with the version of the tritium that started it. */
  readonly attempts?: readonly { readonly attempt: number; readonly version: string }[];
  readonly params: Json;
  /** The paths that are left in place for the stage's next launch. */
  readonly keep: readonly string[];
  /** The `keep` paths of the other stages that have been launched. What lies there need not be this stage's. */
  readonly others_keep?: readonly string[];
  /** The frozen inputs that this stage depends on. */
  readonly inputs: readonly Evidence[];
  /** The plan's holdouts, each with the ledger's count of looks at its content before this launch. */
  readonly holdouts: readonly (FileDigest & LookCount)[];
  /** The stages that this one names in `needs`. */
  readonly needs: Readonly<Record<string, StageMemory & { readonly outputs: readonly Evidence[] }>>;
}
