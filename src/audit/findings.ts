/** What `verify` found. `tritium verify --json` prints this: only add to it. */
import { expectedFailure } from '../errors.js';
import type { WithheldFile } from '../events/statements.js';
import type { DisplacedOutput } from '../evidence/displacement.js';
import type { WitnessStatus } from '../ledger/witness-records.js';
import { displayPath } from '../platform/files/names.js';
import type { Skipped } from '../platform/hashing/measure.js';
import { enforcedOn, type Enforced } from '../projections/history/enforcement.js';
import type { EventData } from '../events/vocabulary.js';
import { keptWorkOf, type KeptWork } from '../projections/history/kept-work.js';
import { changedText } from '../projections/run/doubt.js';
import { environmentStatus, type EnvironmentStatus } from '../projections/run/environment.js';
import { currentSignatures } from '../projections/run/evidence.js';
import { keyAt } from '../projections/run/keys.js';
import type { LedgerState, RunState } from '../projections/run/state.js';
import { assumedLiveness, statusOf, type RunStatus } from '../projections/status.js';
import { AlteredEvent } from '../proofs/chain.js';
import type { SubjectVerdict } from './subject/check.js';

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
    | 'folder'
    | 'subject'
    | 'gate';
  /** Two are no sign of tampering. `unproven`: what was asked for could not be shown. `refused`: a gate's rule is broken, or the subject was not chosen. */
  readonly kind: 'altered' | 'missing' | 'inconsistent' | 'unproven' | 'refused';
  readonly run: string | null;
  readonly path: string | null;
  /** The first bad event, where one can be named. */
  readonly seq: number | null;
  readonly message: string;
  /** The cause without the remedy. It is not enumerable, so it stays out of the JSON. */
  readonly brief?: string;
}

export interface RunVerdict extends Readonly<Pick<RunStatus, 'id' | 'name' | 'closed' | 'budget'>> {
  /** The state in the ledger, which cannot tell a running attempt from an interrupted one. */
  readonly state: RunStatus['state'];
  readonly attempts: number;
  /** The reason given for each amendment. */
  readonly amendments: readonly string[];
  /** The work that amendments kept although they affected it, with the code that it came from. */
  readonly kept: readonly KeptWork[];
  /** The stages that took an equal stage's outputs, each with the run and stage that made them. */
  readonly reused: readonly { stage: string; made_by: EventData<'stage.reused'>['made_by'] }[];
  /** The `optional` stages that failed, and those that were skipped because of them. */
  readonly passed_over: readonly string[];
  /** The stages with work in doubt, each with the files that changed under it, or why its outputs may be incomplete. */
  readonly in_doubt: readonly Readonly<{ stage: string; paths: readonly string[]; reason?: string }>[];
  /** How many launches read a holdout, and after how many selections. Above 1, the run chose again after looking. */
  readonly holdout: { readonly looks: number; readonly selections: number };
  /** How its launches were isolated, and what that kept from them. */
  readonly enforced: Enforced;
  /** Null for a run from before environments were recorded. */
  readonly environment: EnvironmentStatus | null;
  /** Null if it has no stored copies, or if they were not looked for. */
  readonly sources: SourcesVerdict | null;
  /** For a superseded run whose files were checked: where its outputs are now. */
  readonly displaced: readonly DisplacedOutput[];
  readonly attestations: number;
  /** The sealed models that were signed, each with the P-256 key that checks its signature. */
  readonly signatures: readonly Readonly<{ path: string; public_key: string }>[];
  /** Sealed outputs that the daemon saw change, and never saw restored. */
  readonly seen_altered: readonly string[];
  /** The checkpoints and inputs whose deletion is recorded, so that they do not count as missing. */
  readonly pruned: { readonly checkpoints: number; readonly inputs: readonly string[] };
  readonly evidence: 'checked' | 'not checked';
  readonly files: number;
  readonly bytes: number;
  /** Files that were skipped, or withheld from the bundle. */
  readonly not_checked: readonly Unchecked[];
}

export interface SourcesVerdict {
  /** How many stored copies were read, and how many `gc` has pruned. */
  readonly copies: number;
  readonly pruned: number;
  /** The files that have been changed, added or deleted in the working tree since they were stored. */
  readonly moved_on: readonly string[];
}

/** Totals for the files of a run that were read. */
export interface ReadTotals {
  files: number;
  bytes: number;
  readonly unchecked: Unchecked[];
}

export interface RuleVerdict {
  /** As a gate's file has it, such as `max_looks: 1`. */
  readonly rule: string;
  readonly verdict: 'met' | 'broken' | 'not established';
  readonly reasons: readonly string[];
}

export interface Verification {
  ok: boolean;
  ledger: string | null;
  /** The ledger's current key, and whether the key that the auditor trusts is that key or endorsed it. */
  key: string | null;
  key_pinned: boolean;
  /** How many events, from the first, follow the chain and the rules. A run's bundle has only hashes of other runs'. */
  hash_linked: number;
  /** How many of them a signature covers, and how many a quorum of witnesses. */
  signed: number;
  witnessed: number;
  /** The size of the largest head from `--anchor` that the ledger extends. */
  extends: number | null;
  /** For a bundle: how many events it holds in full, and the time on its last. */
  bundle: { events: number; as_of: number } | null;
  /** With `--subject`, once the bundle itself has passed. */
  subject?: SubjectVerdict;
  /** With an auditor's rules, once all else has passed. */
  gate?: readonly RuleVerdict[];
  readonly witnesses: WitnessStatus[];
  readonly runs: RunVerdict[];
  readonly problems: Problem[];
  /** Sentences that say what this check could not show. */
  readonly not_established: string[];
}

export function emptyVerification(): Verification {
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

type NewProblem = Pick<Problem, 'subject' | 'message'> & Partial<Problem>;

export function report(found: Verification, problem: NewProblem): void {
  const { subject, kind = 'altered', run = null, path = null, seq = null, message, brief } = problem;
  const entry = { subject, kind, run, path, seq, message };
  found.problems.push(Object.defineProperty(entry, 'brief', { value: brief }));
}

/** Reports a contradiction within a run. The message names the run, since a ledger holds many. */
export function reportInconsistency(found: Verification, { id, name }: RunState, problem: NewProblem): void {
  const message = `in run ${name} (${id}), ${problem.message}`;
  report(found, { ...problem, kind: 'inconsistent', run: id, message });
}

/** Reports an `altered` or `unestablished` error as a problem. Any other error is rethrown, and ends the check. */
export function reportFailure(found: Verification, error: unknown, where: Omit<NewProblem, 'message'>): void {
  const failure = expectedFailure(error);
  if (failure?.kind !== 'altered' && failure?.kind !== 'unestablished') throw error;
  const kind = failure.kind === 'altered' ? 'altered' : 'unproven';
  const seq = error instanceof AlteredEvent ? error.seq : null;
  report(found, { kind, seq, ...where, message: failure.message, brief: failure.brief });
}

export function recordIdentity(found: Verification, state: LedgerState): void {
  found.ledger = state.identity?.ledger ?? null;
  found.key = keyAt(state) ?? null;
  const { ledger, reason } = state.identity?.succeeds ?? {};
  if (reason === undefined) return;
  found.not_established.push(
    `This ledger was opened to replace ${ledger ?? 'a lost one'} ("${reason}"). What that one held is not shown here.`,
  );
}

/** Notes the runs that a recovery declared lost. Call after the whole history is folded. */
export function noteLostRuns(found: Verification, { superseded }: LedgerState): void {
  for (const [run, { ledger, reason, marks }] of superseded) {
    found.not_established.push(
      `Run ${run} of ledger ${ledger} was declared lost ("${reason}"), with ${marks.spent_ms / 1000}s spent.`,
    );
  }
}

/** The runs whose histories are at hand. */
type OtherRuns = Pick<ReadonlySet<string>, 'has'>;

/** Adds a run's verdict and caveats. Without `read`, its files count as not checked. */
export function addRun(
  found: Verification,
  run: RunState,
  read?: ReadTotals,
  {
    sources = null,
    displaced = [],
    beside,
  }: Partial<Pick<RunVerdict, 'sources' | 'displaced'> & { beside: OtherRuns }> = {},
): void {
  const { id, name, state, closed, budget } = statusOf(run, assumedLiveness(run));
  const stages = [...run.stages.values()];
  const kept = stages.flatMap((stage) => keptWorkOf(run, stage));
  const in_doubt = stages.flatMap(({ name: stage, doubt }) =>
    doubt ? [{ stage, paths: doubt.paths, ...(doubt.exit && { reason: doubt.exit.reason }) }] : [],
  );
  const verdict: RunVerdict = {
    id,
    name,
    state,
    closed,
    budget,
    attempts: run.attempts.length,
    amendments: run.amendments,
    kept,
    reused: stages.flatMap(({ name: stage, reused }) => (reused ? [{ stage, made_by: reused.made_by }] : [])),
    passed_over: stages.filter(({ passedOver }) => passedOver).map(({ name }) => name),
    in_doubt,
    holdout: {
      looks: new Set(run.looks.map(({ launch }) => launch)).size,
      selections: new Set(run.looks.map(({ selection }) => selection)).size,
    },
    enforced: enforcedOn(run),
    environment: environmentStatus(run),
    sources,
    displaced,
    attestations: run.attestations.size,
    signatures: currentSignatures(run).map(({ path, public_key }) => ({ path, public_key })),
    seen_altered: [...run.altered],
    pruned: { checkpoints: run.pruned.checkpoints, inputs: [...run.pruned.inputs] },
    evidence: read ? 'checked' : 'not checked',
    files: read?.files ?? 0,
    bytes: read?.bytes ?? 0,
    not_checked: read?.unchecked ?? [],
  };
  found.runs.push(verdict);
  found.not_established.push(...describeUnchecked(verdict), ...caveats(verdict, run, beside));
}

function* caveats(verdict: RunVerdict, { carry }: RunState, beside?: OtherRuns): Generator<string> {
  const { id, in_doubt, kept, pruned, enforced } = verdict;
  for (const { path } of enforced.holdouts.filter(({ protection }) => protection !== 'kept'))
    yield `Run ${id} may have read the holdout ${path} without a recorded look.`;
  for (const { stage, reason } of in_doubt.filter((each) => each.reason !== undefined))
    yield `Stage ${stage} of run ${id} exited 0, but ${String(reason)}. Its outputs are in doubt: they may be incomplete.`;
  for (const { stage, doubt, reason } of kept.filter((each) => each.doubt !== undefined))
    yield `Stage ${stage} of run ${id} exited 0, but ${String(doubt)}. Its outputs were accepted ("${reason}"), and may be incomplete.`;
  for (const { stage, paths } of in_doubt.filter((each) => each.paths.length > 0))
    yield `What stage ${stage} of run ${id} wrote after ${changedText(paths)} changed is in doubt: it may not come from the frozen inputs.`;
  for (const { stage, changed, reason } of kept.filter((each) => each.changed.length > 0))
    yield `${changedText(changed)} changed while stage ${stage} of run ${id} ran, and that work was accepted ("${reason}"). What the stage read there is not known.`;
  for (const { stage, made_by } of verdict.reused.filter((each) => !beside?.has(each.made_by.run)))
    yield `Stage ${stage} of run ${id} did not run. Only the history of run ${made_by.run} shows how its outputs were made, and at what cost.`;
  for (const path of pruned.inputs)
    yield `The input ${path} of run ${id} was pruned after the run was over. Only its digest is left.`;
  if (carry)
    yield `Run ${id} began with ${carry.spent_ms / 1000}s that run ${carry.run} of ledger ${carry.ledger} had spent. Only that run's history shows how that time was used.`;
}

/** Sets `ok`, and sorts real problems before those that are only unproven. */
export function conclude(found: Verification): Verification {
  found.problems.sort((left, right) => Number(left.kind === 'unproven') - Number(right.kind === 'unproven'));
  found.ok = found.problems.length === 0;
  return found;
}

/** A file that `verify` did not check. The path is written as in the ledger, with a final slash for a folder. */
export interface Unchecked {
  readonly path: string;
  readonly reason: Skipped['reason'] | WithheldFile['reason'] | 'changed secret' | 'beyond --dir';
}

const MAX_PATHS_LISTED = 20;

const UNCHECKED_DESCRIPTIONS: Record<Unchecked['reason'], string> = {
  ignored: "caches, editors' files, added cards and signatures, and files that the plan ignores",
  special: 'pipes, sockets and devices',
  link: 'links whose targets the seal does not cover',
  unreadable: 'files behind a link that cannot be read',
  changed: "editors' and tools' files that changed or went after they were recorded",
  secret: 'secret files that the bundle withholds',
  holdout: 'holdouts and their copies that the bundle withholds',
  outside: "linked files from outside the run's folder that the bundle withholds",
  'changed secret': 'secret files that have changed or gone, of which no copy is ever kept,',
  gone: 'files that the run gave up, and that have since been deleted or replaced,',
  omitted: 'files that the export left out, of which it has only the digests,',
  unrelated: 'files of stages that did not lead to the exported run',
  'beyond --dir': 'files behind links that lead out of --dir',
};

/** Returns one sentence for each reason. */
export function describeUnchecked({ id, not_checked }: RunVerdict): string[] {
  return Object.entries(UNCHECKED_DESCRIPTIONS).flatMap(([reason, description]) => {
    const paths = not_checked.filter((each) => each.reason === reason).map(({ path }) => path);
    const named = paths.slice(0, MAX_PATHS_LISTED).map(displayPath);
    if (paths.length > MAX_PATHS_LISTED)
      named.push(`and ${paths.length - MAX_PATHS_LISTED} more, which --json lists`);
    return paths.length > 0 ? [`In run ${id}, ${description} were not checked: ${named.join(', ')}.`] : [];
  });
}
