/** When a stage whose jobs Slurm keeps ending is no longer submitted. */
import test from 'ava';
import { refuseStalled } from '../../../dist/executors/slurm/stalling.js';
import { SOME_DIGEST } from '../../plan/support.js';
import { JobHistory } from '../../scheduler/job-history.js';

const STOPPED = { cause: 'stopped', code: null, signal: 15 };
const progress = (done) => ['stage.progress', { done, total: null, unit: 'step' }];
const checkpoint = (step) => [
  'checkpoint.saved',
  { step, files: [{ path: `at-${step}`, digest: SOME_DIGEST }] },
];

class Evictions extends JobHistory {
  constructor(budget) {
    super({ budget, slurm: true, stages: { a: { run: 'x' } } });
  }

  add(type, data) {
    (this.events ??= []).push({ type, data });
    return super.add(type, data);
  }

  /** One job, which Slurm ends after it has said `line`. */
  job(state, [type, data] = []) {
    const { launch } = this.start('a').begins('a').follow().launch('a');
    if (type) this.add(type, { ...data, stage: 'a', launch, offset: 1 });
    return this.exits('a', 0, STOPPED).leaves('a', state).follow().attempt(null);
  }

  timeouts(...lines) {
    return lines.reduce((history, line) => history.job('TIMEOUT', line), this);
  }

  submit = () => refuseStalled(this.run, 'a', () => this.events);
}

const thrice = (line) => [line, line, line];

const STALLED = {
  'three timeouts': (h) => h.timeouts(...thrice()),
  'three timeouts around a preemption': (h) =>
    h.job('TIMEOUT').job('PREEMPTED').job('TIMEOUT').job('TIMEOUT'),
  'three more jobs that reach the same checkpoint': (h) =>
    h.timeouts(checkpoint(5), ...thrice(checkpoint(5))),
  'three jobs that get less far than the first': (h) => h.timeouts(...[9, 6, 7, 8].map(progress)),
};

for (const [what, history] of Object.entries(STALLED)) {
  test(`with no budget, a stage is not submitted after ${what}`, (t) => {
    t.like(t.throws(history(new Evictions()).submit, { message: /Slurm ended 3 jobs/ }), { kind: 'stage' });
  });
}

const GOING_ON = {
  preemptions: (h) => h.job('PREEMPTED').job('PREEMPTED').job('PREEMPTED'),
  'timeouts that each leave a later checkpoint': (h) => h.timeouts(...[1, 2, 3, 4].map(checkpoint)),
  'timeouts that each leave a checkpoint with no step': (h) => h.timeouts(...thrice(checkpoint(null))),
  'timeouts with progress between them': (h) => h.job('TIMEOUT').job('TIMEOUT').timeouts(progress(1), [], []),
  "three timeouts and a user's resume": (h) => h.timeouts(...thrice()).attempt('again'),
};

for (const [what, history] of Object.entries(GOING_ON)) {
  test(`a stage is submitted after ${what}`, (t) => t.notThrows(history(new Evictions()).submit));
}

test('a budget alone bounds the timeouts of a run that has one', (t) => {
  t.notThrows(new Evictions('1h').timeouts(...thrice()).submit);
});
