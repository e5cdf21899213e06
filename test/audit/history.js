/** A home with some history: a run that failed once, was amended and completed, with another run in between. */
import { Client, planSubmission } from '../../dist/index.js';
import { say } from '../support/plans.js';

const STUDY = {
  budget: '1h',
  inputs: ['data', '../outside.txt'],
  stages: {
    train: {
      run: `${say({ type: 'metric', step: 1, loss: 2.5 })}; cat data/* ../outside.txt > model; grep -q good model`,
      outputs: ['model'],
    },
    report: {
      run: 'mkdir figures; wc -c < model > figures/size; rev model > figures/mirror',
      outputs: ['figures'],
    },
  },
};

export async function complete(box, plan) {
  const client = new Client({ home: box.home });
  const { status } = await client.submit(planSubmission(box.path(plan)), { environment: box.env });
  return client.follow(status.id);
}

export async function buildHistory(box) {
  await box.daemon();
  box.write('outside.txt', 'from outside the folder\n');
  box.write('study/data/rows', 'bad\n');
  box.write('study/plan.yaml', STUDY);
  box.write('secret/plan.yaml', { stages: { hidden: { run: 'echo > out', outputs: ['out'] } } });
  const client = new Client({ home: box.home });

  const { id } = await complete(box, 'study/plan.yaml');
  const other = (await complete(box, 'secret/plan.yaml')).id;
  box.write('study/data/rows', 'good\n');
  await client.amend(id, planSubmission(box.path('study/plan.yaml')), 'the rows were mislabelled');
  await complete(box, 'study/plan.yaml');

  const [{ data }] = box.events('ledger.created');
  const kept = box.write('kept.head', (await client.signHead(null)).head);
  return { id, other, key: data.public_key, kept };
}

export function first(events, type) {
  return events.find((event) => event.type === type);
}

/** Asserts an exit status, and that standard error gives the cause. */
export function refused(t, { status, stderr }, cause, expected = 3) {
  t.is(status, expected, stderr);
  t.regex(stderr, cause);
}
