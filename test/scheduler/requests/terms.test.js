import test from 'ava';
import { amendedTerms, carriedTermChanges, moreTimeRemedy } from '../../../dist/scheduler/requests/terms.js';

const HOUR = 3_600_000;
const planWith = (wall_ms, deadline) => ({ amendable: true, budget: { wall_ms, deadline, grace_ms: 0 } });
/** A run that is held to one hour of running time, and to 10:00 on the first day of the epoch. */
const runHavingSpent = (spentMs) => ({
  id: 'r',
  budget: { spentMs, terms: { limit_ms: HOUR, deadline: 10 * HOUR, grace_ms: 0 } },
});
const OWN = planWith(HOUR, 10 * HOUR);
const CARRIED = planWith(5 * HOUR, 20 * HOUR);

/** The old plan, the new plan, the limit and deadline that result, and what the record says of them. */
const AMENDMENTS = {
  'an edit elsewhere keeps both carried terms': [CARRIED, CARRIED, [HOUR, 10 * HOUR], []],
  'a new wall keeps the carried deadline': [
    CARRIED,
    planWith(4 * HOUR, 20 * HOUR),
    [4 * HOUR, 10 * HOUR],
    ['the carried limit of 3600s is replaced by 14400s'],
  ],
  'removing the deadline lifts the carried one, and keeps the carried limit': [
    CARRIED,
    planWith(5 * HOUR, null),
    [HOUR, null],
    ['the carried deadline 1970-01-01T10:00:00.000Z is lifted'],
  ],
  "the plan's own terms are not called carried": [OWN, planWith(null, null), [null, null], []],
};

for (const [title, [before, after, [limit_ms, deadline], changes]] of Object.entries(AMENDMENTS)) {
  test(title, (t) => {
    t.deepEqual(amendedTerms(runHavingSpent(0), before, after, 0), { limit_ms, deadline, grace_ms: 0 });
    t.deepEqual(carriedTermChanges(runHavingSpent(0), before, after), changes);
  });
}

/** The plan, what stopped the run, its spend, the time, and the edit that the user is told to make. */
const REMEDIES = {
  'its own limit': [OWN, 'budget', HOUR, 0, 'raise `budget`'],
  'its own deadline': [OWN, 'deadline', 0, 10 * HOUR, 'set a later `budget.deadline`'],
  'a reserve inside the limit': [OWN, 'reserve', 0, 0, 'raise `budget`'],
  'a reserve before the deadline': [OWN, 'reserve', 0, 9.5 * HOUR, 'set a later `budget.deadline`'],
  'both carried terms': [
    CARRIED,
    'deadline',
    HOUR,
    11 * HOUR,
    'replace the carried limit by setting a new `budget.wall` and replace the carried deadline by setting a new `budget.deadline`',
  ],
};

for (const [cause, [plan, bound, spentMs, wall, edit]] of Object.entries(REMEDIES)) {
  test(`a run stopped by ${cause} is told which key to change`, (t) => {
    t.is(
      moreTimeRemedy(runHavingSpent(spentMs), plan, bound, wall),
      `${edit}, then run \`tritium amend r --reason TEXT\``,
    );
  });
}
