import test from 'ava';
import { Sandbox } from '../support/sandbox.js';

test('an empty word names no run, though the present folder has one', async (t) => {
  const box = new Sandbox(t);
  box.write('plan.yaml', 'stages: {a: {run: "false"}}');
  await box.tritium('run', 'plan.yaml');

  const { status, stderr } = await box.tritium('cancel', '');

  t.is(status, 2);
  t.regex(stderr, /empty word/);
  t.like(box.status(box.work), { state: 'failed', closed: null });
});
