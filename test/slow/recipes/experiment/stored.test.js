/** An experiment that an earlier version left in training, completed with its own frozen Python. It needs `tritium setup`. */
import test from 'ava';
import {
  portablePython,
  preloadedPython,
  unpackStoredExperiment,
} from '../../../recipes/experiment/support.js';
import { Sandbox } from '../../../support/sandbox.js';

test('it resumes from its checkpoint, completes and verifies, and its summary names both versions', async (t) => {
  const box = unpackStoredExperiment(new Sandbox(t));
  Object.assign(box.env, {
    OMP_NUM_THREADS: '1',
    TRITIUM_PYTHON: portablePython(box, await preloadedPython(t)),
  });

  const { status } = await box.json('experiment', 'run', '--plan', 'exp', '--gym', 'plain', '--resume');

  t.is(status, 'completed');
  t.is(JSON.parse(box.read('exp/training/checkpoint-3/seal.json')).resumed_from_step, 2);
  const { attempts } = JSON.parse(box.read('exp/summary/summary.json')).experiment;
  const { version } = box.events('attempt.started').at(-1).data;
  t.not(version, '0.1.0');
  t.deepEqual(attempts, [
    { attempt: 1, version: '0.1.0' },
    { attempt: 2, version },
  ]);
  t.true(box.read('exp/summary/summary.md').includes(`| 1 | 0.1.0 |\n| 2 | ${version} |`));
  t.like(await box.json('verify'), { ok: true, runs: [{ evidence: 'checked' }] });
});
