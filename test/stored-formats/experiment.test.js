// An experiment that an earlier version left unfinished. test/slow/recipes/experiment/stored.test.js completes it.
import { appendFileSync } from 'node:fs';
import test from 'ava';
import { verifyHome } from '../../dist/audit/verify.js';
import { Home } from '../../dist/platform/home.js';
import { unpackStoredExperiment } from '../recipes/experiment/support.js';
import { Sandbox } from '../support/sandbox.js';

test('its ledger, its sealed outputs and its status file verify', async (t) => {
  const box = unpackStoredExperiment(new Sandbox(t));
  const verify = () => verifyHome(new Home(box.home, {}), { dir: box.path('exp') });

  t.like(await verify(), { ok: true, runs: [{ evidence: 'checked' }] });

  const status = 'exp/experiment-status.json';
  box.write(status, box.read(status).replace('"paused"', '"completed"'));
  t.regex((await verify()).problems[0].message, /experiment-status.json was altered/);
});

test('an edit to its frozen Python is refused as tampering', async (t) => {
  const box = unpackStoredExperiment(new Sandbox(t));
  appendFileSync(box.path('exp/sources/python/tritium_experiment/train.py'), '\n');

  const { status, stderr } = await box.tritium('experiment', 'run', '--plan', 'exp', '--resume');

  t.is(status, 3);
  t.regex(stderr, /train\.py is not as it was frozen/);
});
