/** The worker: what the daemon starts for each stage of an experiment. */
import { TritiumError } from '../../../errors.js';
import { reportingRefusals } from '../../stage-worker.js';
import { DECISION_STAGE, GATE_STAGE, PROOF_STAGE, suitesOf } from '../rules/layout.js';
import { checkSources } from '../sources.js';
import { audit } from './audit.js';
import { decide } from './decide.js';
import { evaluate } from './evaluate.js';
import { goAhead } from './go-ahead.js';
import type { Launch } from './launch.js';
import { merge } from './merge.js';
import { preflight } from './preflight.js';
import { comparePrefix, prove, qualifyingRun } from './qualify.js';
import { specify } from './specify.js';
import { summarise } from './summarise.js';
import { train } from './train.js';

type Entry = [name: string, work: () => Promise<void> | void];

function stagesOf(launch: Launch): Map<string, Entry[1]> {
  const { params } = launch;
  return new Map([
    ['preflight', () => preflight(launch)],
    ...(['continuous', 'stopped', 'resumed'] as const).map((part): Entry => [
      `qualify[${part}]`,
      () => qualifyingRun(launch, part),
    ]),
    ['qualify[prefix]', () => comparePrefix(launch)],
    [PROOF_STAGE, () => prove(launch)],
    [GATE_STAGE, () => goAhead(launch)],
    ...params.plan.checkpoint_steps.flatMap((step): Entry[] => [
      [`train[${step}]`, () => train(launch, step)],
      [`merge[${step}]`, () => merge(launch, step)],
      [`audit[${step}]`, () => audit(launch, step)],
    ]),
    ...suitesOf(params).flatMap((suite): Entry[] => [
      [`specify[${suite.name}]`, () => specify(launch, suite)],
      [suite.stage, () => evaluate(launch, suite)],
    ]),
    [DECISION_STAGE, () => decide(launch)],
    ['summary', () => summarise(launch)],
  ]);
}

export function runStage(name: string, launch: Launch): Promise<void> {
  async function checkAndWork(): Promise<void> {
    const work = name === launch.resume.stage ? stagesOf(launch).get(name) : undefined;
    if (!work) throw new TritiumError('input', `this launch is not one of an experiment's stage ${name}`);
    checkSources(process.cwd(), launch.params.plan.source_sha256);
    await work();
  }
  return reportingRefusals((line) => launch.say(line), checkAndWork);
}
