/** experiment-status.json: the attempts and the sealed stages, rendered from the ledger. */
import type { ExperimentParams } from '../../events/experiment/documents.js';
import type { ExperimentRecord } from '../../events/experiment/records.js';
import type { Outcome } from '../../events/vocabulary.js';
import type { RunHistory } from '../recipes.js';
import { GATE_STAGE, SUMMARY_FILE } from './layout.js';

type Preflight = ExperimentRecord<'preflight'>;

/** An attempt that ended before its preflight has none of that stage's fields. */
interface AttemptEntry extends Partial<Preflight> {
  readonly attempt: number;
  readonly hostname: string;
  readonly started_at: string;
  status: Outcome | 'running' | 'qualification_completed';
}

export interface ExperimentStatus {
  readonly status: AttemptEntry['status'];
  readonly run: string | null;
  readonly plan_sha256: string;
  readonly release_eligible: false;
  readonly gpu_wall_seconds: number;
  readonly attempts: readonly AttemptEntry[];
  readonly completed: readonly string[];
  readonly summary: string | null;
}

export function experimentStatus(history: RunHistory): ExperimentStatus {
  const attempts: AttemptEntry[] = [];
  const sealed = new Set<string>();
  let [run, spentMs, isAtGate] = [null as string | null, 0, false];
  for (const event of history.events()) {
    const { type, data } = event;
    const attempt = attempts.at(-1);
    if (type === 'run.created') [run, spentMs] = [event.run, data.carry?.spent_ms ?? 0];
    else if (type === 'budget.tick') spentMs = data.spent_ms;
    else if (type === 'launch.started') isAtGate = data.name === GATE_STAGE;
    else if (type === 'stage.sealed') sealed.add(data.stage);
    else if (type === 'attempt.started') {
      const started_at = new Date(event.at).toISOString();
      attempts.push({ attempt: data.attempt, hostname: data.host, started_at, status: 'running' });
      isAtGate = false;
    } else if (type === 'stage.record' && data.kind === 'preflight' && attempt) {
      Object.assign(attempt, data.data);
    } else if (type === 'attempt.ended' && attempt) {
      attempt.status = isAtGate && data.outcome === 'paused' ? 'qualification_completed' : data.outcome;
    }
  }
  const status = attempts.at(-1)?.status ?? 'running';
  return {
    status,
    run,
    plan_sha256: (history.plan.params as ExperimentParams).plan_sha256,
    release_eligible: false,
    gpu_wall_seconds: spentMs / 1000,
    attempts,
    completed: [...sealed],
    summary: status === 'completed' ? SUMMARY_FILE : null,
  };
}
