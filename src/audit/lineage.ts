/** Finds content in a ledger or a bundle, under any name, and traces what made it back to frozen inputs. */
import type { Evidence, FileDigest } from '../events/values.js';
import type { LedgerEvent } from '../events/vocabulary.js';
import { Displacements, type DisplacedOutput } from '../evidence/displacement.js';
import type { EventStore } from '../ledger/store.js';
import { contains } from '../platform/files/paths.js';
import { checkpointFiles, filesOf } from '../projections/run/listings.js';
import { stageState, type BlobLookup } from '../projections/run/rules.js';
import type { RunState } from '../projections/run/state.js';
import { Ancestry, ledgerHistory, type History, type Step } from './ancestry/ancestry.js';

export interface Occurrence {
  readonly as: 'output' | 'doubtful output' | 'checkpoint' | 'input' | 'report';
  readonly seq: number;
  readonly run: string;
  readonly run_name: string;
  readonly path: string;
  /** For an output or checkpoint: the step that made it. */
  readonly step: number | null;
  /** Only for an output of a run whose place another has taken: where the output is now. */
  readonly displaced?: DisplacedOutput;
}

export interface Lineage {
  readonly sightings: Occurrence[];
  /** Every step that led to those occurrences, newest first. */
  readonly steps: Step[];
}

class Finder {
  occurrences: Occurrence[] = [];

  constructor(
    private readonly blob: BlobLookup,
    private readonly digests: readonly string[],
  ) {}

  readonly see = (event: LedgerEvent, run: RunState, ancestry: Ancestry): void => {
    if (event.type === 'stage.sealed' || event.type === 'stage.reused') {
      this.addMatches(run, event.seq, 'output', this.withContents(stageState(run, event.data.stage).outputs));
    } else if (event.type === 'stage.kept') {
      const { doubt, name } = stageState(run, event.data.stage);
      if (!doubt?.finished) return;
      // An output that was in doubt until now is the same work, so it is listed only once.
      this.occurrences = this.occurrences.filter(
        ({ as, run: id, seq }) =>
          !(as === 'doubtful output' && id === run.id && ancestry.stepAt(seq)?.stage === name),
      );
      this.addMatches(run, event.seq, 'output', this.withContents(doubt.outputs));
    } else if (event.type === 'output.held') {
      const files = this.withContents([event.data]);
      if (this.addMatches(run, event.seq, 'doubtful output', files))
        ancestry.addStep(run, event, [event.data]);
    } else if (event.type === 'checkpoint.saved') {
      const files = checkpointFiles(event.data, this.blob);
      if (this.addMatches(run, event.seq, 'checkpoint', files)) ancestry.addStep(run, event, files);
    } else if (event.type === 'input.frozen') {
      this.addMatches(run, event.seq, 'input', this.withContents([event.data]));
    } else if (event.type === 'report.written') {
      this.addMatches(run, event.seq, 'report', [event.data]);
    }
  };

  private withContents(all: readonly Evidence[]): FileDigest[] {
    return all.flatMap((each) => (each.kind === 'file' ? [each] : [each, ...filesOf(each, this.blob)]));
  }

  private addMatches(run: RunState, seq: number, as: Occurrence['as'], files: FileDigest[]): boolean {
    const matches = files.filter(({ digest }) => this.digests.includes(digest));
    const step = as === 'input' || as === 'report' ? null : seq;
    for (const { path } of matches)
      this.occurrences.push({ as, seq, run: run.id, run_name: run.name, path, step });
    return matches.length > 0;
  }
}

function trace(history: History, digests: readonly string[]): [Ancestry, Occurrence[]] {
  const finder = new Finder(history.blobs.json, digests);
  return [new Ancestry(history, finder.see), finder.occurrences];
}

/** Traces one file or folder, given its digest in each algorithm that the history may use. */
export function lineageIn(history: History, digests: readonly string[]): Lineage {
  const [ancestry, sightings] = trace(history, digests);
  return { sightings, steps: ancestry.stepsBehind(sightings.map(({ step }) => step)) };
}

/** The same in a home, which also knows where displaced outputs are. `choose` narrows what is traced. */
export function lineageOf(
  store: EventStore,
  digests: readonly string[],
  through: number,
  choose = (all: Occurrence[]): Occurrence[] => all,
): Lineage {
  const [ancestry, occurrences] = trace(ledgerHistory(store, through), digests);
  const displacements = new Displacements(ancestry.state, store);
  const sightings = choose(occurrences).map((seen) => {
    const run = seen.as === 'output' && ancestry.isStanding(seen.seq) && ancestry.state.runs.get(seen.run);
    const outputs = run ? displacements.of(run)?.outputs() : undefined;
    const displaced = outputs?.find(({ path }) => contains(path, seen.path));
    return displaced ? { ...seen, displaced } : seen;
  });
  return { sightings, steps: ancestry.stepsBehind(sightings.map(({ step }) => step)) };
}
