/** An experiment's DEV and TEST scores, as far as it has come. */
import type { StageRecord } from '../../../projections/history/chronicle.js';
import type { ExperimentParams } from './documents.js';
import { KINDS, meanScore, suitesOf, type Kind, type Suite } from './layout.js';
import type { ExperimentRecord } from './records.js';

export type SuiteScores = Suite & Readonly<Record<Kind, number>>;

/** A suite that lacks a report for some seed has no score yet. */
export function experimentResults(params: ExperimentParams, records: readonly StageRecord[]): SuiteScores[] {
  return suitesOf(params).flatMap((suite) => {
    const reports = records
      .filter(({ stage, kind }) => stage === suite.stage && kind === 'report')
      .map(({ data }) => data as ExperimentRecord<'report'>);
    if (reports.length < KINDS.length * params.protocol.seeds[suite.split].length) return [];
    return [{ ...suite, agent: meanScore(reports, 'agent'), math: meanScore(reports, 'math') }];
  });
}
