import test from 'ava';
import { experimentStatus } from '../../../dist/recipes/experiment/rules/status.js';
import { validateExperiment } from '../../../dist/recipes/experiment/rules/validate.js';

const SETS = ['agent_dev', 'agent_test', 'math_dev', 'math_test'];
const params = {
  plan: { checkpoint_steps: [1, 2] },
  protocol: {
    baseline: { sha256: 'base' },
    seeds: { dev: [1], test: [3] },
    datasets: Object.fromEntries(SETS.map((name) => [name, { count: 4 }])),
  },
};

const event = (type, data) => ({ type, data, at: 0, run: 'r' });
const record = (stage, kind, data) => event('stage.record', { stage, kind, data });
const historyOf = (events) => ({ plan: { params }, folder: '/exp', events: () => events });

function suite(name, model_sha256, seed, total) {
  const stage = `evaluate[${name}]`;
  const reports = ['agent', 'math'].map((kind) =>
    record(stage, 'report', { kind, seed, model_sha256, count: 4, total, runtime: 'H100' }),
  );
  return [...reports, event('stage.sealed', { stage })];
}

function wholeRun() {
  return [
    record('qualify[proof]', 'qualification', { runtime: 'H100' }),
    ...suite('baseline-dev', 'base', 1, 1),
    ...[1, 2].flatMap((step) => [
      record(`train[${step}]`, 'trained', { seal_sha256: `seal${step}`, runtime: 'H100' }),
      record(`audit[${step}]`, 'ancestry', { seal_sha256: `seal${step}`, merged_sha256: `merged${step}` }),
      ...suite(`step${step}-dev`, `merged${step}`, 1, 1 + step),
    ]),
    event('selection.made', {
      chosen: 'step2',
      accepted: true,
      scores: [0.5, 0.75],
      seconds: [0.5, 0.75],
      baseline: 0.25,
    }),
    ...suite('baseline-test', 'base', 3, 1),
    ...suite('candidate-test', 'merged2', 3, 2),
    record('summary', 'summary', { selected_step: 2, dev_acceptance: true }),
  ];
}

test('a sound history is valid wherever it ends', (t) => {
  const events = wholeRun();
  for (let end = 0; end <= events.length; end++)
    t.deepEqual(validateExperiment(historyOf(events.slice(0, end))), []);
});

for (const [stage, change, problem] of [
  ['train[2]', { runtime: 'H200' }, /step 2 was not trained on the runtime/],
  ['evaluate[baseline-test]', { runtime: 'H200' }, /baseline-test\] did not run on the runtime/],
  ['audit[1]', { seal_sha256: 'seal2' }, /step 1 does not descend/],
  ['evaluate[candidate-test]', { model_sha256: 'merged1' }, /candidate-test\] scored another model/],
  ['evaluate[baseline-test]', { count: 3 }, /one whole report for each/],
  ['evaluate[step1-dev]', { total: 4 }, /not made from the scores/],
  ['summary', { selected_step: 1 }, /summary differs/],
]) {
  test(`${JSON.stringify(change)} in ${stage} is a contradiction`, (t) => {
    const events = wholeRun();
    Object.assign(events.find(({ data }) => data.stage === stage).data.data, change);
    const problems = validateExperiment(historyOf(events));
    t.is(problems.length, 1);
    t.regex(problems[0], problem);
  });
}

test("only a pause at the gate is qualification_completed, and each attempt keeps its gym's Python", (t) => {
  const attempt = (number, name) => [
    event('attempt.started', { attempt: number, host: 'h' }),
    record('preflight', 'preflight', { gym_python: `python${number}` }),
    event('launch.started', { name }),
    event('attempt.ended', { outcome: 'paused' }),
  ];
  const { status, attempts } = experimentStatus(
    historyOf([...attempt(1, 'qualify[stopped]'), ...attempt(2, 'go-ahead')]),
  );
  t.is(status, 'qualification_completed');
  t.like(attempts, [{ status: 'paused', gym_python: 'python1' }, { gym_python: 'python2' }]);
});

test('the status of a failed attempt names the stage and the cause, and each sealed stage its files', (t) => {
  const status = experimentStatus(
    historyOf([
      event('attempt.started', { attempt: 1, host: 'h' }),
      event('evidence.recorded', { stage: 'merge[1]', path: 'merged/step1', digest: 'blake3:1' }),
      event('stage.sealed', { stage: 'merge[1]' }),
      event('launch.started', { role: 'stage', name: 'audit[1]' }),
      event('attempt.ended', { outcome: 'failed', failure: { kind: 'altered', message: 'a NaN' } }),
    ]),
  );
  t.like(status, { status: 'failed', stage: 'audit[1]', error: { type: 'altered', message: 'a NaN' } });
  t.deepEqual(status.completed, { 'merge[1]': { 'merged/step1': 'blake3:1' } });
});
