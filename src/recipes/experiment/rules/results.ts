/** An experiment's DEV and TEST scores. */
import type { StageRecord } from '../../../projections/history/report-history.js';
import type { ExperimentParams } from './documents.js';
import { allSuites, KINDS, type Kind, type Suite } from './layout.js';
import type { ExperimentRecord } from './records.js';

export type SuiteScores = Suite & Readonly<Record<Kind, number>>;

/** Returns the mean over items and seeds. It divides only once, so that equal totals give equal scores. */
export function meanScore(reports: readonly ExperimentRecord<'report'>[], kind: Kind): number {
  const sum = (key: 'total' | 'count') =>
    reports.reduce((all, report) => all + (report.kind === kind ? report[key] : 0), 0);
  return sum('total') / sum('count');
}

/** Returns the scores of the suites that have all of their reports. */
export function experimentResults(params: ExperimentParams, records: readonly StageRecord[]): SuiteScores[] {
  return allSuites(params).flatMap((suite) => {
    const reports = records
      .filter(({ stage, kind }) => stage === suite.stage && kind === 'report')
      .map(({ data }) => data as ExperimentRecord<'report'>);
    if (reports.length < KINDS.length * params.protocol.seeds[suite.split].length) return [];
    return [{ ...suite, agent: meanScore(reports, 'agent'), math: meanScore(reports, 'math') }];
  });
}
