import assert from 'node:assert/strict';
import { on } from 'node:events';
import { createInterface } from 'node:readline';
import test from 'ava';
import fc from 'fast-check';
import { planSubmission } from '../../dist/plan/load.js';
import { given, stopped } from '../support/plans.js';
import { changed, changes, holds } from './fuzzing.js';
import { requestsFor } from './samples.js';

const PLAN = {
  budget: '1h',
  inputs: ['rows'],
  stages: {
    a: { run: ['true'], env: { SEED: '1' }, keep: ['state'] },
    b: { run: 'touch out', outputs: ['out'] },
  },
};

test('requests: a daemon answers each odd one, meets no defect, and keeps a ledger that verifies', async (t) => {
  const box = given(t, PLAN, { rows: '' });
  const daemon = await box.daemon({ args: ['--folder', box.work] });
  const socket = box.connection();
  const replies = on(createInterface({ input: socket }), 'line', { close: ['close'] });
  async function ask(line) {
    socket.write(`${line}\n`);
    for (;;) {
      const { value, done } = await replies.next();
      assert.ok(!done, daemon.output.stderr.slice(-2000));
      const reply = JSON.parse(value[0]);
      if ('result' in reply || 'error' in reply) return reply;
    }
  }
  const submission = planSubmission(box.path('plan.yaml'));
  let sent = 0;
  const send = (request) => ask(JSON.stringify({ ...request, id: `request-${sent++}` }));
  let run = (await send(requestsFor(submission)[0])).result.status.id;
  const deep = `{"id":"deep","verb":"submit","submission":{"plan":{"params":${'['.repeat(50_000)}${']'.repeat(50_000)}}}}`;
  t.like(await ask(deep), { id: 'deep', error: { kind: 'input' } });

  await holds(t, 30, [fc.nat(7), changes()], async (index, picks) => {
    await stopped(box, run);
    const logged = daemon.output.stderr.length;

    const { result, error } = await send(changed(requestsFor(submission, run)[index], picks));
    run = result?.status?.id ?? run;
    const { failure } = await stopped(box, run);

    assert.doesNotMatch(
      `${error?.message} ${failure?.message}`,
      /defect/,
      daemon.output.stderr.slice(logged, logged + 2000),
    );
  });

  socket.destroy();
  t.like(await box.json('verify', '--no-evidence'), { ok: true });
});
