/** A campaign's perplexities and its artifact's size, as far as it has come. */
import type { StageRecord } from '../../../projections/history/chronicle.js';
import { SCORING_STAGES } from './facts.js';
import { studentOf } from './figures.js';
import { bitsPerWeight } from './ladder.js';
import type { CampaignRecord, Evaluation, RecordKind } from './records.js';

export interface CampaignResults {
  /** From the source to the artifact. */
  readonly scores: CampaignRecord<'score'>[];
  readonly artifactBytes: number | undefined;
  readonly bitsPerWeight: number | undefined;
}

export function campaignResults(records: readonly StageRecord[]): CampaignResults {
  const newestFirst = <Kind extends RecordKind>(kind: Kind): CampaignRecord<Kind>[] =>
    records
      .flatMap((record) => (record.kind === kind ? [record.data as CampaignRecord<Kind>] : []))
      .reverse();
  const [[prepared], [artifact]] = [newestFirst('prepared'), newestFirst('artifact')];
  const tensorBytes = artifact?.tensor_bytes;
  return {
    scores: (Object.keys(SCORING_STAGES) as Evaluation[]).flatMap(
      (evaluation) => newestFirst('score').find((score) => score.evaluation === evaluation) ?? [],
    ),
    artifactBytes: artifact?.physical_bytes,
    bitsPerWeight: prepared && tensorBytes ? bitsPerWeight(tensorBytes, studentOf(prepared)) : undefined,
  };
}
