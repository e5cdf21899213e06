import test from 'ava';
import { decideAmendment } from '../../../dist/scheduler/requests/amend.js';
import { History, SOME_DIGEST } from '../../plan/support.js';

const PLAN = {
  stages: { a: { run: 'a', inputs: ['x'] }, b: { run: 'b', inputs: ['y'] }, c: { run: 'c', inputs: ['y'] } },
};
const input = (path, digest = SOME_DIGEST) => ({ path, digest, kind: 'file', bytes: 1 });
const NEW_X = input('x', `blake3:${'1'.repeat(64)}`);

/** Stages a and b are sealed, and c was never launched. */
function decide(facts, recipe = null) {
  const { run, plan } = new History(PLAN, { x: '', y: '' }).ran('a').ran('b');
  const unchanged = { plan, inputs: [input('x'), input('y')], differences: [], returning: [] };
  const all = { ...unchanged, altered: new Set(), keep: new Set(), ...facts(plan) };
  return decideAmendment(run, all, () => ({ ...plan, recipe }));
}

const event = (type, data) => ({ type, data });
const reset = (stage) => event('stage.reset', { stage });
const editedX = { inputs: [NEW_X, input('y')], differences: ['x changed'] };

/** Each rule: the facts that differ from the ledger, and what is decided. */
const RULES = {
  'with no difference there is nothing to record': [() => ({}), {}],
  'a changed input resets its stage and the launched stages after it': [
    () => editedX,
    {
      changes: ['x changed'],
      reset: ['a', 'b'],
      events: [reset('a'), reset('b'), event('input.frozen', NEW_X)],
    },
  ],
  'a stage that is kept affects no other': [
    () => ({ ...editedX, keep: new Set(['a']) }),
    {
      changes: ['x changed'],
      kept: ['a'],
      events: [event('stage.kept', { stage: 'a' }), event('input.frozen', NEW_X)],
    },
  ],
  'an altered output resets its stage, even under --keep': [
    () => ({ altered: new Set(['b']), keep: new Set(['b']), differences: ['altered'] }),
    { changes: ['altered'], reset: ['b'], events: [reset('b')] },
  ],
  'an input that the plan no longer has is released': [
    (plan) => ({
      plan: { ...plan, inputs: ['x'], stages: plan.stages.slice(0, 1) },
      inputs: [input('x')],
      differences: ['shorter'],
    }),
    { changes: ['shorter'], reset: ['b'], events: [reset('b'), event('input.released', { path: 'y' })] },
  ],
  'a stage that can go back to finished work is reset': [
    () => ({ returning: ['b'] }),
    {
      changes: ['stage b goes back to the work that it once finished for this plan and these inputs'],
      reset: ['b'],
      events: [reset('b')],
    },
  ],
};

for (const [rule, [facts, expected]] of Object.entries(RULES))
  test(rule, (t) =>
    t.deepEqual(decide(facts), { changes: [], reset: [], kept: [], events: [], ...expected }),
  );

test("a recipe's stage cannot be kept through a change", (t) => {
  t.throws(() => decide(() => ({ ...editedX, keep: new Set(['a']) }), 'toy'), {
    message: /^stage a cannot be kept: the toy recipe/,
  });
});
