/** Finds the bytes of a run's evidence: in the content store, in the run's folder, or in `recovery/`. */
import type { StoredFile } from '../events/sources.js';
import type { EventStore } from '../ledger/store.js';
import { entryExists, joinUnnormalised } from '../platform/files/paths.js';
import { workingTree } from '../platform/run-folder.js';
import { planOf } from '../projections/run/rules.js';
import type { LedgerState, RunState } from '../projections/run/state.js';
import type { ContentStore } from '../store/content-store.js';
import { copiesOf, type RunCopies } from '../store/kept-copies.js';
import { Displacements, type Displacement } from './displacement.js';
import type { EvidenceFile } from './files.js';

type InputOrOther = Pick<EvidenceFile, 'subject' | 'path' | 'digest'>;

export class FileLocator {
  readonly copies: RunCopies;
  /** Set for a one-line run, which may have replaced its link to an input by a file of its own. */
  private readonly project: string | undefined;

  /** `run.folder` may be where the folder is now. `displacement` is set for a superseded run. */
  constructor(
    private readonly run: RunState,
    store: EventStore,
    readonly contents: ContentStore,
    readonly displacement: Displacement | undefined,
  ) {
    this.copies = copiesOf(run, store.blobs.json);
    const plan = planOf(run, store.blobs.json);
    this.project = plan.one_line && workingTree(run, plan);
  }

  static of(
    { state, store, contents }: { state: LedgerState; store: EventStore; contents: ContentStore },
    run: RunState,
  ): FileLocator {
    return new FileLocator(run, store, contents, new Displacements(state, store).of(run));
  }

  /** The absolute path of what the run recorded at `path`, leaving the content store aside. */
  inFolder(path: string): string {
    return this.displacement?.locate(path) ?? joinUnnormalised(this.run.folder, path);
  }

  /** The same for a file that may be an input. */
  withoutCopy({ subject, path }: InputOrOther): string {
    return subject === 'input' && this.project !== undefined
      ? joinUnnormalised(this.project, path)
      : this.inFolder(path);
  }

  /** The stored copy of an input's file, if the run has one and it is there. */
  storedCopy({ subject, digest }: InputOrOther): StoredFile | undefined {
    const copy = subject === 'input' ? this.copies.kept.get(digest) : undefined;
    return copy && entryExists(this.contents.pathOf(digest)) ? copy : undefined;
  }

  /** The absolute path from which to read a file. */
  pathOf(file: InputOrOther): string {
    return this.storedCopy(file) ? this.contents.pathOf(file.digest) : this.withoutCopy(file);
  }

  /** Whether the run has given the file up, on the record, so that its loss is no alteration. */
  isGivenUp(file: InputOrOther): boolean {
    if (file.subject === 'input' && this.copies.kept.has(file.digest)) return false;
    return (
      this.displacement !== undefined || (file.subject === 'input' && this.copies.pruned.has(file.digest))
    );
  }
}
