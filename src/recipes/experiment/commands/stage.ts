/** The hidden command that the daemon starts for each stage of an experiment. */
import type { Command } from 'commander';
import { TritiumError } from '../../../errors.js';
import { openStageLink, reportingRefusals } from '../../stage-worker.js';
import { checkSources, checkVersions } from '../frozen.js';
import { allSuites, DECISION_STAGE, GATE_STAGE, PROOF_STAGE } from '../rules/layout.js';
import { evaluate } from '../stages/evaluate.js';
import { audit, merge } from '../stages/merge.js';
import { preflight } from '../stages/preflight.js';
import { comparePrefix, goAhead, prove, qualifyingRun } from '../stages/qualify.js';
import { decide, specify } from '../stages/specify.js';
import { train } from '../stages/train.js';
import { ExperimentWorker, RUN_COMMAND } from '../stages/worker.js';
import { summarise } from '../summary/summary.js';

type Entry = [name: string, work: () => Promise<void> | void];

function stageFunctions(worker: ExperimentWorker): Map<string, Entry[1]> {
  const { params } = worker;
  return new Map([
    ['preflight', () => preflight(worker)],
    ...(['continuous', 'stopped', 'resumed'] as const).map((part): Entry => [
      `qualify[${part}]`,
      () => qualifyingRun(worker, part),
    ]),
    ['qualify[prefix]', () => comparePrefix(worker)],
    [PROOF_STAGE, () => prove(worker)],
    [GATE_STAGE, () => goAhead(worker)],
    ...params.plan.checkpoint_steps.flatMap((step): Entry[] => [
      [`train[${step}]`, () => train(worker, step)],
      [`merge[${step}]`, () => merge(worker, step)],
      [`audit[${step}]`, () => audit(worker, step)],
    ]),
    ...allSuites(params).flatMap((suite): Entry[] => [
      [`specify[${suite.name}]`, () => specify(worker, suite)],
      [suite.stage, () => evaluate(worker, suite)],
    ]),
    [DECISION_STAGE, () => decide(worker)],
    ['summary', () => summarise(worker)],
  ]);
}

export function runStage(name: string, worker: ExperimentWorker): Promise<void> {
  async function checkAndWork(): Promise<void> {
    const work = name === worker.resume.stage ? stageFunctions(worker).get(name) : undefined;
    if (!work)
      throw new TritiumError(
        'input',
        `the daemon did not launch this process for the experiment stage ${name}`,
      );
    checkVersions(worker.params.plan);
    checkSources(process.cwd(), worker.params.plan.source_sha256);
    await work();
  }
  return reportingRefusals((line) => worker.emit(line), checkAndWork);
}

export function define(command: Command): void {
  command
    .argument('<name>')
    .action((name: string) => runStage(name, new ExperimentWorker(openStageLink(RUN_COMMAND))));
}
