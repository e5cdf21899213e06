/** experiment-status.json: the attempts and the sealed stages, rendered from the ledger. */
import type { LedgerEvent, Outcome } from '../../../events/vocabulary.js';
import type { RunHistory } from '../../recipe.js';
import type { ExperimentParams } from './documents.js';
import { GATE_STAGE, SUMMARY_FILE } from './layout.js';
import type { ExperimentRecord } from './records.js';

type Preflight = ExperimentRecord<'preflight'>;

/** An attempt that ended before its preflight has none of that stage's fields. */
interface AttemptEntry extends Partial<Preflight> {
  readonly attempt: number;
  readonly hostname: string;
  readonly started_at: string;
  readonly started_at_epoch: number;
  finished_at_epoch?: number;
  status: Outcome | 'running' | 'qualification_completed';
}

export interface ExperimentStatus {
  readonly status: AttemptEntry['status'];
  readonly run: string | null;
  readonly plan_sha256: string;
  readonly release_eligible: false;
  readonly gpu_wall_seconds: number;
  readonly attempts: readonly AttemptEntry[];
  /** Each sealed stage's outputs, with their digests in the ledger. */
  readonly completed: Readonly<Record<string, Record<string, string>>>;
  readonly root: string;
  /** The stage that was started last, and why the last attempt failed, if it did. */
  readonly stage: string | null;
  readonly error: { readonly type: string; readonly message: string } | null;
  readonly budget_carry: { readonly run: string; readonly spent_seconds: number } | null;
  readonly completed_at: string | null;
  readonly summary: string | null;
}

export function experimentStatus(history: RunHistory): ExperimentStatus {
  const attempts: AttemptEntry[] = [];
  const outputs = new Map<string, Record<string, string>>();
  let created: LedgerEvent<'run.created'> | undefined;
  let ended: LedgerEvent<'attempt.ended'> | undefined;
  let stage: string | null = null;
  let spentMs = 0;
  for (const event of history.events()) {
    const { type, data, at } = event;
    const attempt = attempts.at(-1);
    if (event.type === 'run.created') [created, spentMs] = [event, event.data.carry?.spent_ms ?? 0];
    else if (type === 'budget.tick') spentMs = data.spent_ms;
    else if (type === 'launch.started' && data.role !== 'service') stage = data.name;
    else if (type === 'evidence.recorded')
      outputs.set(data.stage, { ...outputs.get(data.stage), [data.path]: data.digest });
    else if (type === 'stage.sealed') outputs.set(data.stage, outputs.get(data.stage) ?? {});
    else if (type === 'attempt.started') {
      const start = { started_at: new Date(at).toISOString(), started_at_epoch: at / 1000 };
      attempts.push({ attempt: data.attempt, hostname: data.host, ...start, status: 'running' });
      [stage, ended] = [null, undefined];
    } else if (type === 'stage.record' && data.kind === 'preflight' && attempt) {
      Object.assign(attempt, data.data);
    } else if (event.type === 'attempt.ended' && attempt) {
      const { outcome } = (ended = event).data;
      attempt.status = stage === GATE_STAGE && outcome === 'paused' ? 'qualification_completed' : outcome;
      attempt.finished_at_epoch = at / 1000;
    }
  }
  const status = attempts.at(-1)?.status ?? 'running';
  const failure = status === 'failed' || status === 'exhausted' ? ended?.data.failure : undefined;
  const carry = created?.data.carry;
  return {
    status,
    run: created?.run ?? null,
    root: history.folder,
    plan_sha256: (history.plan.params as ExperimentParams).plan_sha256,
    release_eligible: false,
    gpu_wall_seconds: spentMs / 1000,
    budget_carry: carry ? { run: carry.run, spent_seconds: carry.spent_ms / 1000 } : null,
    attempts,
    completed: Object.fromEntries(outputs),
    stage,
    error: failure ? { type: failure.kind, message: failure.message } : null,
    completed_at: ended && status === 'completed' ? new Date(ended.at).toISOString() : null,
    summary: status === 'completed' ? `${history.folder}/${SUMMARY_FILE}` : null,
  };
}
