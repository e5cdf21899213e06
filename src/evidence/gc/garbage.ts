/** What `tritium gc --json` prints for a run: only add to it. */
import type { EventData } from '../../events/vocabulary.js';

/** Nothing says that a stage's last checkpoint is not the model itself, so it goes only when asked for. */
export const KEPT_CHECKPOINTS = 1;

export interface OldCheckpoint {
  readonly kind: 'checkpoint';
  readonly stage: string;
  readonly step: number | null;
  /** The seq of the event that saved it. */
  readonly checkpoint: number;
  /** Relative to the run's folder, like every path here. Those that a staying checkpoint shares are left out. */
  readonly paths: readonly string[];
  readonly bytes: number;
}

export type Leftover = EventData<'file.pruned'> & {
  /** For an entry of `recovery/`: the first few things in it that this item is about. The rest may be in others. */
  readonly holds?: readonly string[];
};

export type Garbage = OldCheckpoint | Leftover;

export type Spared = Garbage & { readonly why: string };

export interface RunGarbage {
  readonly id: string;
  readonly name: string;
  readonly folder: string;
  /** Why nothing of this run was looked at. */
  readonly skipped: string | null;
  /** An earlier gc has pruned files that are not all deleted yet. */
  readonly unfinished: boolean;
  readonly garbage: readonly Garbage[];
  readonly kept: readonly Spared[];
}

export function pathsOf(item: Garbage): readonly string[] {
  return item.kind === 'checkpoint' ? item.paths : [item.path];
}

export function bytesOf(items: readonly { readonly bytes: number }[]): number {
  return items.reduce((sum, { bytes }) => sum + bytes, 0);
}
