/** The fold shows that a choice follows from its event's figures. Only the sealed files show that those are true. */
import { readFileSync, statSync } from 'node:fs';
import { TritiumError } from '../errors.js';
import type { Figure, FrozenSelect } from '../events/selection.js';
import type { FileDigest } from '../events/values.js';
import { figureIn, LONGEST_FIGURE_FILE_BYTES } from '../evidence/figures.js';
import type { BlobSource } from '../ledger/blobs.js';
import { entryExists } from '../platform/files/paths.js';
import { filesOf } from '../projections/run/listings.js';
import { planOf } from '../projections/run/rules.js';
import type { Figures } from '../projections/run/selection.js';
import type { RunState } from '../projections/run/state.js';
import { digestOf } from '../proofs/chain.js';
import { reportInconsistency, type Verification } from './findings.js';

/** Undefined for a file that is not at hand, or too long to hold a figure. */
export type FigureFileReader = (file: FileDigest) => Buffer | undefined;

export function readFigureFile(path: string): Buffer | undefined {
  const stats = entryExists(path) ? statSync(path, { throwIfNoEntry: false }) : undefined;
  return stats?.isFile() && stats.size <= LONGEST_FIGURE_FILE_BYTES ? readFileSync(path) : undefined;
}

function claims(
  { candidates, provided }: FrozenSelect,
  figures: Figures,
): [Figure, number | null | undefined][] {
  const all = [
    ...candidates.map(({ score }, index) => [score, figures.scores[index]] as const),
    ...candidates.map(({ second }, index) => [second, figures.seconds?.[index]] as const),
    [provided?.baseline, figures.baseline] as const,
  ];
  return all.flatMap(([figure, claimed]) => (figure ? [[figure, claimed]] : []));
}

function figureOrNothing(bytes: Buffer, figure: Figure): number | null | 'nothing' {
  try {
    return figureIn(bytes, figure);
  } catch (error) {
    if (error instanceof TritiumError) return 'nothing';
    throw error;
  }
}

/** A file that is missing or altered is the evidence check's to report. */
export function checkSelections(
  found: Verification,
  { run, blobs }: { run: RunState; blobs: BlobSource },
  read: FigureFileReader,
): void {
  for (const { name, select } of planOf(run, blobs.json).stages) {
    const figures = run.stages.get(name)?.selection;
    for (const [figure, claimed] of select && figures ? claims(select, figures) : []) {
      const sealed = run.stages.get(figure.stage)?.outputs.flatMap((output) => filesOf(output, blobs.json));
      const file = sealed?.find(({ path }) => path === figure.path);
      const bytes = file && read(file);
      if (!bytes || digestOf(bytes) !== file.digest) continue;
      const actual = figureOrNothing(bytes, figure);
      if (actual === claimed) continue;
      const message = `stage ${name} chose by ${String(claimed)} for ${figure.keys.join('.')} in ${figure.path}, but that file has ${String(actual)}`;
      reportInconsistency(found, run, { subject: 'selection', path: figure.path, message });
    }
  }
}
