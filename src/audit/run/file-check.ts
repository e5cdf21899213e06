/** What the checks of one run's files share: where to read, the totals so far, and how to report a difference. */
import { posix } from 'node:path';
import type { FrozenPlan } from '../../events/frozen-plan.js';
import type { FileDigest } from '../../events/values.js';
import { describeDifference, EvidenceScanner, type Difference } from '../../evidence/comparison.js';
import type { Displacements } from '../../evidence/displacement.js';
import type { EvidenceFile } from '../../evidence/files.js';
import { inputRules } from '../../evidence/filters/input-filter.js';
import { FileLocator } from '../../evidence/locator.js';
import { replay } from '../../ledger/replay.js';
import type { EventStore } from '../../ledger/store.js';
import { joinUnnormalised } from '../../platform/files/paths.js';
import type { Measured } from '../../platform/hashing/measure.js';
import { liveCheckpointFiles, liveInputs, sealedOutputs } from '../../projections/run/evidence.js';
import { planOf } from '../../projections/run/rules.js';
import { ownsItsFiles, type LedgerState, type RunState } from '../../projections/run/state.js';
import type { ContentStore } from '../../store/content-store.js';
import { report, type ReadTotals, type Unchecked, type Verification } from '../findings.js';
import type { Readings } from './readings.js';

const RECORDED_FILES = { input: liveInputs, output: sealedOutputs, checkpoint: liveCheckpointFiles };

/** What the checks of all runs of a home share. */
export interface FileAudit {
  readonly store: EventStore;
  readonly contents: ContentStore;
  readonly readings: Readings;
  readonly found: Verification;
}

export class FileCheck {
  readonly plan: FrozenPlan;
  readonly locator: FileLocator;
  readonly read: ReadTotals = { files: 0, bytes: 0, unchecked: [] };
  /** The inputs and outputs of a superseded run that are no longer to be had. */
  readonly givenUp: EvidenceFile[] = [];
  private readonly reported = new Set<string>();

  constructor(
    readonly audit: FileAudit,
    readonly run: RunState,
    private readonly state: LedgerState,
    displacements: Displacements,
  ) {
    this.plan = planOf(run, audit.store.blobs.json);
    this.locator = new FileLocator(run, audit.store, audit.contents, displacements.of(run));
  }

  /** The run as the ledger has it at this moment. */
  readonly newest = (): RunState => replay(this.audit.store).state.runs.get(this.run.id) ?? this.run;

  scannerIn(folder: string): EvidenceScanner {
    const { run, plan, audit } = this;
    return new EvidenceScanner(folder, inputRules(this.state, run, plan), undefined, {
      run,
      blobs: audit.store.blobs,
    });
  }

  count(bytes: number): void {
    this.read.files++;
    this.read.bytes += bytes;
  }

  countMeasured(root: string, measured: Measured | undefined): void {
    this.read.files += measured?.files ?? 0;
    this.read.bytes += measured?.bytes ?? 0;
    for (const { path, reason } of measured?.unchecked ?? []) this.skip(posix.join(root, path), reason);
  }

  skip(path: string, reason: Unchecked['reason']): void {
    this.read.unchecked.push({ path, reason });
  }

  giveUp(file: EvidenceFile): void {
    this.skip(file.path, 'gone');
    if (file.subject !== 'checkpoint') this.givenUp.push(file);
  }

  /** The daemon may have pruned or replaced the file since the replay. */
  isStillRecorded(subject: EvidenceFile['subject'], recorded: FileDigest | undefined): boolean {
    const now = this.newest();
    const files: FileDigest[] = ownsItsFiles(now) ? RECORDED_FILES[subject](now) : [];
    return files.some(({ path, digest }) => path === recorded?.path && digest === recorded.digest);
  }

  addProblem(subject: EvidenceFile['subject'], difference: Difference, remedy?: string): void {
    const path = joinUnnormalised(this.run.folder, difference.path);
    const brief = `the ${subject} ${describeDifference({ ...difference, path })}`;
    // A file may be an input both by itself and through its folder.
    if (this.reported.size === this.reported.add(brief).size) return;
    const kind = difference.found === null ? 'missing' : 'altered';
    const message = remedy === undefined ? brief : `${brief}; ${remedy}`;
    report(this.audit.found, { subject, kind, run: this.run.id, path, message, brief });
  }
}
