/** Checks that an experiment's records agree, from the qualified runtime to the model that was scored on TEST. */
import type { EventData } from '../../../events/vocabulary.js';
import type { RunHistory } from '../../recipe.js';
import type { ExperimentParams } from './documents.js';
import { allSuites, KINDS, PROOF_STAGE, stepLabel, suiteOf, type Suite } from './layout.js';
import type { ExperimentRecord, RecordKind } from './records.js';
import { meanScore } from './results.js';

type Facts = ReturnType<typeof collectFacts>;

function collectFacts(history: RunHistory) {
  let all: EventData<'stage.record'>[] = [];
  /** The records that came after the last check of their stage's inputs. */
  const unchecked = new Map<string, EventData<'stage.record'>[]>();
  const sealed = new Set<string>();
  let selection: EventData<'selection.made'> | undefined;
  for (const { type, data } of history.events()) {
    if (type === 'stage.record') {
      all.push(data);
      unchecked.get(data.stage)?.push(data);
    } else if (type === 'launch.started') unchecked.set(data.name, []);
    else if (type === 'launch.checked') unchecked.set(data.stage, []);
    else if (type === 'doubt.discarded')
      all = all.filter((record) => !unchecked.get(data.stage)?.includes(record));
    else if (type === 'stage.sealed') sealed.add(data.stage);
    else if (type === 'selection.made') selection = data;
  }
  return {
    params: history.plan.params as ExperimentParams,
    sealed,
    selection,
    records: <Kind extends RecordKind>(stage: string, kind: Kind) =>
      all
        .filter((record) => record.stage === stage && record.kind === kind)
        .map(({ data }) => data as ExperimentRecord<Kind>),
  };
}

function* trainingProblems(facts: Facts): Generator<string> {
  const qualified = facts.records(PROOF_STAGE, 'qualification').at(-1);
  for (const step of facts.params.plan.checkpoint_steps) {
    const trained = facts.records(`train[${step}]`, 'trained').at(-1);
    const ancestry = facts.records(`audit[${step}]`, 'ancestry').at(-1);
    // Events are stored with sorted keys, so equal values have equal text.
    if (trained && JSON.stringify(trained.runtime) !== JSON.stringify(qualified?.runtime))
      yield `step ${step} was not trained on the runtime that passed resume qualification`;
    if (ancestry && ancestry.seal_sha256 !== trained?.seal_sha256)
      yield `the merge of step ${step} does not descend from the checkpoint that was sealed`;
  }
}

function selectedStep({ params, selection }: Facts): number | undefined {
  return params.plan.checkpoint_steps.find((step) => stepLabel(step) === selection?.chosen);
}

function* suiteProblems(facts: Facts, suite: Suite): Generator<string> {
  const { baseline, seeds, datasets } = facts.params.protocol;
  const reports = facts.records(suite.stage, 'report');
  const step = suite.model === 'candidate' ? selectedStep(facts) : suite.model;
  const model =
    step === 'baseline'
      ? baseline.sha256
      : facts.records(`audit[${String(step)}]`, 'ancestry').at(-1)?.merged_sha256;
  if (reports.some(({ model_sha256 }) => model_sha256 !== model))
    yield `${suite.stage} scored another model than the one that it is for`;
  const qualified = JSON.stringify(facts.records(PROOF_STAGE, 'qualification').at(-1)?.runtime);
  if (reports.some(({ runtime }) => JSON.stringify(runtime) !== qualified))
    yield `${suite.stage} did not run on the runtime that passed resume qualification`;
  if (!facts.sealed.has(suite.stage)) return;
  const expected = KINDS.flatMap((kind) =>
    seeds[suite.split].map((seed) => [kind, seed, datasets[`${kind}_${suite.split}`].count]),
  );
  if (String(reports.map(({ kind, seed, count }) => [kind, seed, count])) !== String(expected))
    yield `${suite.stage} does not have one whole report for each kind and seed`;
}

function* selectionProblems(facts: Facts): Generator<string> {
  const { selection, params } = facts;
  if (!selection) return;
  const dev = (model: Suite['model']) => facts.records(suiteOf(model, 'dev').stage, 'report');
  const recorded = [
    ...KINDS.map((kind) => params.plan.checkpoint_steps.map((step) => meanScore(dev(step), kind))),
    meanScore(dev('baseline'), 'math'),
  ];
  if (String([selection.scores, selection.seconds, selection.baseline]) !== String(recorded))
    yield 'the selection was not made from the scores of the DEV reports';
  const summary = facts.records('summary', 'summary').at(-1);
  if (
    summary &&
    (summary.selected_step !== selectedStep(facts) || summary.dev_acceptance !== selection.accepted)
  )
    yield 'the summary differs from the selection';
}

export function validateExperiment(history: RunHistory): string[] {
  const facts = collectFacts(history);
  return [
    ...trainingProblems(facts),
    ...allSuites(facts.params).flatMap((suite) => [...suiteProblems(facts, suite)]),
    ...selectionProblems(facts),
  ];
}
