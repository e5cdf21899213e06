import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { verifyHome } from '../../../dist/audit/verify.js';
import { Client, verifyBundle } from '../../../dist/index.js';
import { given, run } from '../../support/plans.js';
import { Forger, signedHead } from '../../audit/forgery.js';
import { refused } from '../../audit/history.js';

const PLAN = { stages: { make: { run: 'echo made > out', outputs: ['out'] } } };

test('a rotation is recorded and destroys the old key, and that key still verifies the ledger', async (t) => {
  const box = given(t, PLAN);
  const { key: old } = await box.json('audit', 'key');
  await run(box);
  const anchor = [box.write('kept', (await box.tritium('audit', 'anchor')).stdout)];
  const client = new Client({ home: box.home });

  const { key } = await box.json('audit', 'rotate', '--reason', 'yearly');

  t.not(key, old);
  t.is(await client.rotateKey(old, 'the same request again'), key);
  t.like(box.events('key.rotated'), {
    length: 1,
    0: { run: null, data: { public_key: key, reason: 'yearly' } },
  });
  t.is(readdirSync(join(box.home, 'keys')).length, 1);
  await box.killDaemon();
  await box.json('audit', 'export', 'work', '--output', 'bundle');
  for (const pinned of [old, key]) {
    t.like(await verifyHome(client.home, { key: pinned, anchor }), { ok: true, key, key_pinned: true });
    t.like(await verifyBundle(box.path('bundle'), { key: pinned, anchor }), {
      ok: true,
      key,
      key_pinned: true,
    });
  }
  t.like(await run(box), { status: 0 });
});

test('a key signs only its own range: the old one nothing after the rotation, the new one nothing before', async (t) => {
  const box = given(t, PLAN);
  await run(box);
  const forger = new Forger(box.home);
  const [old, before] = [forger.key(), forger.bodies()];
  await box.json('audit', 'rotate', '--reason', 'it leaked');
  await box.killDaemon('SIGTERM');
  const genuine = readFileSync(forger.anchorPath);

  forger.anchor(old);
  refused(
    t,
    await box.tritium('verify'),
    /it names another key for event \d+ than the one that signed the anchor/,
  );
  refused(t, await run(box), /it names another key/);

  writeFileSync(forger.anchorPath, genuine);
  box.write('backdated', signedHead(before, forger.key()));
  refused(t, await box.tritium('verify', '--anchor', 'backdated'), /is not signed by the key for event/);
});

test('a carry that the old key signed is still accepted after a rotation', async (t) => {
  const box = given(t, { budget: '1h', ...PLAN }, { 'next/plan.yaml': PLAN });
  await run(box);
  await box.json('carry', 'work', '--output', 'carry');
  await box.json('audit', 'rotate', '--reason', 'yearly');

  const { budget } = await box.json('run', 'next/plan.yaml', '--budget-carry', 'carry');

  t.like(budget, { limit_seconds: 3600, carried_seconds: box.status('work').budget.spent_seconds });
  t.like(await box.tritium('verify'), { status: 0 });
});
