import test from 'ava';
import { identify } from '../../../dist/scheduler/requests/identify.js';
import { decideResume, decideSubmit } from '../../../dist/scheduler/requests/submit.js';
import { History, SOME_DIGEST } from '../../plan/support.js';

const PLAN = { stages: { a: { run: 'x' } } };
const ID = 'a'.repeat(16);
const LOST = 'b'.repeat(16);
const TERMS = { limit_ms: 9000, deadline: null, grace_ms: 0 };

const refusal = (kind, message) => ({ do: 'refuse', failure: { kind, message } });
const end = (h, outcome, failure = null) => h.add('attempt.ended', { attempt: 1, outcome, failure });
const paused = (h) => end(h, 'paused');
const closed = (h, as = 'cancelled') => paused(h).add('run.closed', { as, reason: 'why' });
const checkpoint = (h, step) =>
  h.add('checkpoint.saved', {
    ...{ stage: 'a', launch: 1, offset: step, step },
    files: [{ path: `ck/${step}`, digest: SOME_DIGEST }],
  });

const CARRIED = {
  carry: { id: LOST, ledger: 'other', run: LOST, spent_ms: 5, note: SOME_DIGEST },
  budget: TERMS,
};
const MISMATCH = { kind: 'altered', message: 'the ledger is behind' };
const HERE = { folderId: 'f', runsHere: new Set([ID]) };
const ELSEWHERE = { folderId: 'g', runsHere: new Set() };
const anchoredAt = (folder, anchor) => ({ ...folder, anchor: { marks: { run: ID }, ...anchor } });
const FOREIGN = anchoredAt(ELSEWHERE, { marks: { run: LOST, spent_ms: 5 }, mismatch: MISMATCH });

function recovered(h, spent_ms = 5) {
  h.state.superseded.set(LOST, { anchor: SOME_DIGEST, ledger: 'other', marks: { spent_ms, budget: TERMS } });
  return h;
}

const resume = (run) => ({ do: 'resume', run });
const create = (fields) => ({
  ...{ do: 'create', previous: undefined, inheritance: undefined, hasForeignAnchor: false },
  ...fields,
});

/** Each rule: what has happened, what the folder shows, the request, and the decision. */
const SUBMISSIONS = {
  'the same folder resumes its run': [paused, anchoredAt(HERE), {}, resume],
  'so does one whose anchor was deleted': [paused, HERE, {}, resume],
  'another folder gets a new run': [paused, ELSEWHERE, {}, () => create()],
  'a folder that was made anew replaces its run': [
    paused,
    { ...HERE, folderId: 'g' },
    {},
    (previous) => create({ previous }),
  ],
  '--fresh replaces the run': [paused, HERE, { fresh: true }, (previous) => create({ previous })],
  'a repeated --fresh does not start over again': [paused, HERE, { fresh: true, request: 'first' }, resume],
  'a move is recorded, even before --fresh': [
    paused,
    anchoredAt(ELSEWHERE),
    { fresh: true },
    (run) => ({ do: 'move', run }),
  ],
  'a copy is refused': [
    paused,
    anchoredAt(ELSEWHERE, { isAlsoAtOldPath: true }),
    {},
    () =>
      refusal(
        'input',
        `/here is a copy of /work, the folder of run ${ID}; use --fresh to start a run of its own here`,
      ),
  ],
  "a superseded run's copy is not taken for a move": [
    (h) => closed(h, 'superseded'),
    anchoredAt(ELSEWHERE),
    { fresh: true },
    () => create({ hasForeignAnchor: true }),
  ],
  "a lost ledger's anchor is refused": [paused, FOREIGN, {}, () => ({ do: 'refuse', failure: MISMATCH })],
  'a recovered run has a successor, which inherits its spend': [
    recovered,
    FOREIGN,
    {},
    () => create({ inheritance: CARRIED, hasForeignAnchor: true }),
  ],
  'a recovery of less than the anchored spend is not enough': [
    (h) => recovered(h, 4),
    FOREIGN,
    {},
    () => ({ do: 'refuse', failure: MISMATCH }),
  ],
  '--fresh inherits nothing from a recovered run': [
    recovered,
    FOREIGN,
    { fresh: true },
    () => create({ hasForeignAnchor: true }),
  ],
  'a carry cannot join a run that began without it': [
    paused,
    HERE,
    { carried: CARRIED },
    () =>
      refusal(
        'input',
        `run ${ID} has already begun here without this carry; leave the carry out, or add --fresh`,
      ),
  ],
  'a carry succeeds a closed run': [
    closed,
    HERE,
    { carried: CARRIED },
    (previous) => create({ previous, inheritance: CARRIED }),
  ],
};

for (const [rule, [given, folder, request, expected]] of Object.entries(SUBMISSIONS)) {
  test(rule, (t) => {
    const { state, run } = given(new History(PLAN));
    const identity = identify(state, { folder: '/here', key: 'k' }, folder);

    t.deepEqual(decideSubmit(state, { request: 'next', fresh: false, identity, ...request }), expected(run));
  });
}

/** The steps that a request takes, up to one that ends it or would change the run. */
function stepsOf({ run, plan }, facts) {
  const steps = [];
  do {
    const done = new Set(steps.map((step) => step.do));
    const submission = { plan, source: 'plan.yaml' };
    const defaults = { request: 'next', submission, isDriven: false, hasLiveLaunch: false, done };
    steps.push(decideResume(run, plan, { ...defaults, ...facts }));
  } while (['amend', 'rewind', 'restore', 'check', 'report'].includes(steps.at(-1).do) && steps.length < 9);
  return steps;
}

const steps = (...names) => names.map((name) => ({ do: name }));
const STOP = [{ do: 'stop', before: 'resuming it' }];
const LIVE = { isDriven: true, hasLiveLaunch: true };
const failing = (h) => h.start('a').halt('failed');
const twoCheckpoints = (h) =>
  paused(
    checkpoint(checkpoint(h.start('a'), 1), 2)
      .end('a', { cause: 'stopped' })
      .settle('a'),
  );

/** Each rule: what has happened, what else the daemon sees, and the steps. */
const RESUMES = {
  'a running run is attached to': [(h) => h.start('a'), LIVE, steps('attach')],
  'a pause that is under way is finished first': [(h) => h.start('a').halt('paused'), LIVE, STOP],
  'a failing run is watched while its stages finish': [failing, LIVE, steps('attach')],
  'a failing run with nothing alive is stopped': [failing, { isDriven: true }, STOP],
  'a run that is writing its report is waited for': [paused, { isDriven: true }, steps('wait')],
  'a paused run is checked, then started': [paused, {}, steps('check', 'start')],
  'a repeated request starts no second attempt': [paused, { request: 'first' }, steps('check', 'answer')],
  'an exhausted run is not started': [(h) => end(h, 'exhausted'), {}, steps('check', 'answer')],
  "a completed run's report is checked": [
    (h) => end(h.ran('a'), 'completed'),
    {},
    steps('check', 'report', 'answer'),
  ],
  'an amended run gets its voided work back before it is checked': [
    (h) =>
      end(h, 'exhausted').add('run.amended', {
        ...{ reason: 'r', changes: [], request: 'amend', budget: TERMS },
        ...{ plan: SOME_DIGEST, source: 'plan.yaml', source_digest: SOME_DIGEST },
      }),
    {},
    steps('restore', 'check', 'start'),
  ],
  'a closed run is refused': [
    closed,
    {},
    [refusal('stopped', `run ${ID} is closed (why); start again with --fresh`)],
  ],
  'a running run is not rewound before it is stopped': [
    (h) => h.start('a'),
    { ...LIVE, rewind: 0 },
    [{ do: 'stop', before: 'rewinding it' }],
  ],
  'a rewind needs a checkpoint at its step': [
    twoCheckpoints,
    { rewind: 3 },
    [refusal('input', 'no unfinished stage has a checkpoint at step 3; rewind to one of 0, 1, 2')],
  ],
  'a repeated request does not rewind again': [
    twoCheckpoints,
    { rewind: 1, request: 'first' },
    steps('check', 'answer'),
  ],
};

for (const [rule, [given, facts, expected]] of Object.entries(RESUMES))
  test(rule, (t) => t.deepEqual(stepsOf(given(new History(PLAN)), facts), expected));

test('a rewind discards only the later checkpoints', (t) => {
  const h = twoCheckpoints(new History(PLAN));
  const stage = h.run.stages.get('a');

  t.deepEqual(stepsOf(h, { rewind: 1 }), [
    { do: 'rewind', discards: [{ stage, checkpoints: [stage.checkpoints[1]] }] },
    ...steps('check', 'start'),
  ]);
});

test('a changed plan is refused even while the run is under way, but another name is no change', (t) => {
  const h = new History(PLAN).start('a');
  const submitting = (change) => stepsOf(h, { submission: { source: 'p', plan: { ...h.plan, ...change } } });

  t.deepEqual(submitting({ name: 'renamed' }), steps('attach'));
  t.deepEqual(submitting({ parallel: 7 }), [
    refusal(
      'altered',
      `p is not the plan that run ${ID} froze: \`parallel\` changed; put it back, resume on the stored copies with --frozen, accept it with \`tritium amend ${ID} --reason TEXT\`, or start a new run with --as NAME or --fresh`,
    ),
  ]);
});

test("only a recipe's refused inputs are amended automatically", (t) => {
  const h = end(new History(PLAN), 'failed', { kind: 'input', message: 'bad row' });

  t.deepEqual(stepsOf(h), steps('check', 'start'));
  t.deepEqual(stepsOf({ ...h, plan: { ...h.plan, recipe: 'toy' } }), steps('amend', 'check', 'start'));
});
