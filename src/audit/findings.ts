/** What `verify` found. `tritium verify --json` prints this: only add to it. */
import { expectedFailure } from '../errors.js';
import type { WitnessStatus } from '../ledger/witness-records.js';
import { keptWorkOf, type KeptWork } from '../projections/history/kept-work.js';
import { changedText } from '../projections/run/doubt.js';
import { keyAt } from '../projections/run/keys.js';
import type { LedgerState, RunState } from '../projections/run/state.js';
import { assumedLiveness, statusOf, type RunStatus } from '../projections/status.js';
import { AlteredEvent } from '../proofs/chain.js';
import { describeUnchecked, type Unchecked } from './unchecked.js';

export interface Problem {
  readonly subject:
    | 'ledger'
    | 'bundle'
    | 'key'
    | 'anchor'
    | 'witness'
    | 'snapshot'
    | 'index'
    | 'input'
    | 'output'
    | 'checkpoint'
    | 'attestation'
    | 'selection'
    | 'report'
    | 'folder';
  /** `unproven` is no sign of tampering: something that was asked for could not be shown. */
  readonly kind: 'altered' | 'missing' | 'inconsistent' | 'unproven';
  readonly run: string | null;
  readonly path: string | null;
  /** The first bad event, where one can be named. */
  readonly seq: number | null;
  readonly message: string;
  /** The cause alone, without the remedy. */
  readonly brief?: string;
}

export interface RunVerdict {
  readonly id: string;
  readonly name: string;
  /** As the ledger has it, which cannot tell a running attempt from an interrupted one. */
  readonly state: RunStatus['state'];
  readonly closed: RunStatus['closed'];
  readonly budget: RunStatus['budget'];
  readonly attempts: number;
  /** The reason given for each. */
  readonly amendments: readonly string[];
  /** The work that amendments kept although they affected it, with the code that it came from. */
  readonly kept: readonly KeptWork[];
  /** The stages with work in doubt, each with the files that changed under it, or why its outputs may be incomplete. */
  readonly in_doubt: readonly {
    readonly stage: string;
    readonly paths: readonly string[];
    readonly reason?: string;
  }[];
  /** How many launches were given a holdout, and under how many selections. Above 1, it chose again after looking. */
  readonly holdout: { readonly looks: number; readonly selections: number };
  readonly attestations: number;
  /** Sealed outputs that the daemon itself saw changed, and never saw put back. */
  readonly seen_altered: readonly string[];
  /** What was deleted on the record, and so is not missing: how many checkpoints, and which inputs. */
  readonly pruned: { readonly checkpoints: number; readonly inputs: readonly string[] };
  readonly evidence: 'checked' | 'not checked';
  readonly files: number;
  readonly bytes: number;
  /** What lies among its files, or was withheld from its bundle, and was not checked. */
  readonly not_checked: readonly Unchecked[];
}

/** What was read of a run's files. */
export interface Read {
  files: number;
  bytes: number;
  readonly unchecked: Unchecked[];
}

export interface Verification {
  ok: boolean;
  ledger: string | null;
  /** The key now in force, and whether the auditor's own key vouches for it. */
  key: string | null;
  key_pinned: boolean;
  /** How many events, from the first, follow the chain and the rules. In a run's bundle, others' are only hashes. */
  hash_linked: number;
  /** How many of them a signature covers, and how many a quorum of witnesses. */
  signed: number;
  witnessed: number;
  /** The size of the largest head from `--anchor` that the ledger extends. */
  extends: number | null;
  /** For a bundle: how many events it holds in full, and the time on its last. */
  bundle: { events: number; as_of: number } | null;
  readonly witnesses: WitnessStatus[];
  readonly runs: RunVerdict[];
  readonly problems: Problem[];
  /** In plain words, what this check could not show. */
  readonly not_established: string[];
}

export function nothingVerified(): Verification {
  return {
    ok: false,
    ledger: null,
    key: null,
    key_pinned: false,
    hash_linked: 0,
    signed: 0,
    witnessed: 0,
    extends: null,
    bundle: null,
    witnesses: [],
    runs: [],
    problems: [],
    not_established: [],
  };
}

export function report(
  found: Verification,
  problem: Pick<Problem, 'subject' | 'message'> & Partial<Problem>,
): void {
  const { subject, kind = 'altered', run = null, path = null, seq = null, message } = problem;
  found.problems.push({ subject, kind, run, path, seq, message });
}

/** A ledger holds many runs, and a figure or a stage's name does not say which is meant. */
export function reportInconsistency(
  found: Verification,
  { id, name }: RunState,
  problem: Pick<Problem, 'subject' | 'message'> & Partial<Pick<Problem, 'path'>>,
): void {
  const message = `in run ${name} (${id}), ${problem.message}`;
  report(found, { ...problem, kind: 'inconsistent', run: id, message });
}

/** What is altered, or cannot be established, is a finding. Any other error ends the check. */
export function reportFailure(
  found: Verification,
  error: unknown,
  where: Pick<Problem, 'subject'> & Partial<Problem>,
): void {
  const failure = expectedFailure(error);
  if (failure?.kind !== 'altered' && failure?.kind !== 'unestablished') throw error;
  const kind = failure.kind === 'altered' ? 'altered' : 'unproven';
  report(found, {
    kind,
    seq: error instanceof AlteredEvent ? error.seq : null,
    ...where,
    message: failure.message,
    ...(failure.brief !== undefined && { brief: failure.brief }),
  });
}

export function nameLedger(found: Verification, state: LedgerState): void {
  found.ledger = state.identity?.ledger ?? null;
  found.key = keyAt(state) ?? null;
  const { ledger, reason } = state.identity?.succeeds ?? {};
  if (reason === undefined) return;
  found.not_established.push(
    `This ledger was opened to replace ${ledger ?? 'a lost one'} ("${reason}"). What that one held is not shown here.`,
  );
}

/** Call once the whole history is folded. */
export function remarkOnLostRuns(found: Verification, { superseded }: LedgerState): void {
  for (const [run, { ledger, reason, marks }] of superseded) {
    found.not_established.push(
      `Run ${run} of ledger ${ledger} was declared lost ("${reason}"), with ${marks.spent_ms / 1000}s spent.`,
    );
  }
}

/** Without `read`, its files were not checked. */
export function addRun(found: Verification, run: RunState, read?: Read): void {
  const { id, name, state, closed, budget } = statusOf(run, assumedLiveness(run));
  const stages = [...run.stages.values()];
  const kept = stages.flatMap((stage) => keptWorkOf(run, stage));
  const in_doubt = stages.flatMap(({ name: stage, doubt }) =>
    doubt ? [{ stage, paths: doubt.paths, ...(doubt.exit && { reason: doubt.exit.reason }) }] : [],
  );
  found.runs.push({
    id,
    name,
    state,
    closed,
    budget,
    attempts: run.attempts.length,
    amendments: run.amendments,
    kept,
    in_doubt,
    holdout: {
      looks: new Set(run.looks.map(({ launch }) => launch)).size,
      selections: new Set(run.looks.map(({ selection }) => selection)).size,
    },
    attestations: run.attestations.size,
    seen_altered: [...run.altered],
    pruned: { checkpoints: run.pruned.checkpoints, inputs: [...run.pruned.inputs] },
    evidence: read ? 'checked' : 'not checked',
    files: read?.files ?? 0,
    bytes: read?.bytes ?? 0,
    not_checked: read?.unchecked ?? [],
  });
  found.not_established.push(...describeUnchecked(id, read?.unchecked ?? []));
  found.not_established.push(
    ...in_doubt.flatMap(({ stage, reason }) =>
      reason === undefined
        ? []
        : `Stage ${stage} of run ${id} exited 0, but ${reason}. Its outputs are in doubt: they may be incomplete.`,
    ),
    ...kept.flatMap(({ stage, doubt, reason }) =>
      doubt === undefined
        ? []
        : `Stage ${stage} of run ${id} exited 0, but ${doubt}. Its outputs were accepted ("${reason}"), and may be incomplete.`,
    ),
    ...in_doubt
      .filter(({ paths }) => paths.length > 0)
      .map(
        ({ stage, paths }) =>
          `What stage ${stage} of run ${id} wrote after ${changedText(paths)} changed is in doubt: it may not come from the frozen inputs.`,
      ),
    ...kept
      .filter(({ changed }) => changed.length > 0)
      .map(
        ({ stage, changed, reason }) =>
          `${changedText(changed)} changed while stage ${stage} of run ${id} ran, and that work was accepted ("${reason}"). What the stage read there is not known.`,
      ),
  );
  for (const path of run.pruned.inputs) {
    found.not_established.push(
      `The input ${path} of run ${id} was pruned after the run was over. Only its digest is left.`,
    );
  }
  if (!run.carry) return;
  found.not_established.push(
    `Run ${id} began with ${run.carry.spent_ms / 1000}s that run ${run.carry.run} of ledger ${run.carry.ledger} had spent. Only that run's history shows on what.`,
  );
}

/** Real problems come before what was merely not shown. */
export function concluded(found: Verification): Verification {
  found.problems.sort((left, right) => Number(left.kind === 'unproven') - Number(right.kind === 'unproven'));
  found.ok = found.problems.length === 0;
  return found;
}
