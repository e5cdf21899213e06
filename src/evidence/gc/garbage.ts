/** What `tritium gc --json` prints for a run: only add to it. */
import type { EventData } from '../../events/vocabulary.js';

/** A stage's last checkpoint may be the model itself, so it is deleted only on request. */
export const KEPT_CHECKPOINTS = 1;

export interface OldCheckpoint {
  readonly kind: 'checkpoint';
  readonly stage: string;
  readonly step: number | null;
  /** The seq of the event that saved it. */
  readonly checkpoint: number;
  /** Relative to the run's folder, like every path here. Paths shared with a kept checkpoint are left out. */
  readonly paths: readonly string[];
  readonly bytes: number;
}

export type Leftover = EventData<'file.pruned'> & {
  /** For an entry of `recovery/`: the first few paths in it that this item covers. Other items may cover the rest. */
  readonly holds?: readonly string[];
};

export type Garbage = OldCheckpoint | Leftover;

export type KeptItem = Garbage & { readonly why: string };

export interface RunGarbage {
  readonly id: string;
  readonly name: string;
  readonly folder: string;
  /** Why the run was not examined. */
  readonly skipped: string | null;
  /** An earlier gc has pruned files that are not all deleted yet. */
  readonly unfinished: boolean;
  readonly garbage: readonly Garbage[];
  readonly kept: readonly KeptItem[];
}

/** The stored copies to give up: those that are clones of large files, those of runs whose folder is gone, or all. */
export const COPIES_CHOICES = ['large', 'gone', 'all'] as const;
export type CopiesChoice = (typeof COPIES_CHOICES)[number];

/** A run's copies of at least `min_bytes` each. Those that another run keeps stay on disk. */
export interface CopiesPruning {
  readonly id: string;
  readonly name: string;
  readonly min_bytes: number;
  readonly copies: number;
  readonly bytes: number;
  /** Why the run keeps them after all. */
  readonly why: string | null;
}

type Total = Readonly<{ files: number; bytes: number }>;

export interface StoreGarbage {
  readonly garbage: Total;
  readonly kept: Total;
  /** After a recovery: the copies that no run of this ledger names. They are kept too. */
  readonly of_lost_ledger: Total;
  readonly runs: readonly CopiesPruning[];
}

export function pathsOf(item: Garbage): readonly string[] {
  return item.kind === 'checkpoint' ? item.paths : [item.path];
}

export function bytesOf(items: readonly { readonly bytes: number }[]): number {
  return items.reduce((sum, { bytes }) => sum + bytes, 0);
}
