/** Runs the Python package's own tests against both of the gym's servers. */
import { fileURLToPath } from 'node:url';
import test from 'ava';
import { freePort } from '../../../../dist/daemon/run/probe.js';
import { defaultPython } from '../../../../dist/recipes/experiment/python/environments.js';
import { Sandbox, until } from '../../../support/sandbox.js';

const here = (path) => fileURLToPath(new URL(path, import.meta.url));
const env = { PYTHONPATH: here('../../../../python') };

async function serve(box, front) {
  const port = await freePort();
  // Without site-packages, the plain server shows that it needs only the standard library.
  const flags = front === 'plain' ? ['-B', '-S'] : ['-B'];
  const gym = box.spawn(defaultPython('gym'), [...flags, '-m', `tritium_experiment.gym.${front}`, port], {
    env,
  });
  const url = `http://127.0.0.1:${port}`;
  await until(
    () => {
      if (gym.child.exitCode !== null) throw new Error(gym.output.stderr);
      return fetch(`${url}/identity`).catch(() => undefined);
    },
    `the ${front} gym`,
    180_000,
  );
  return url;
}

test('doctor finds both environments as they are pinned', async (t) => {
  const { checks } = await new Sandbox(t).json('doctor');
  t.like(checks, [{ state: 'ok' }, { name: 'trainer', state: 'ok' }, { name: 'gym', state: 'ok' }]);
});

test('tasks, answers, rewards and the tool loop hold on both servers', async (t) => {
  const box = new Sandbox(t);
  const GYMS = [await serve(box, 'nemo'), await serve(box, 'plain')].join(' ');
  const tests = here('../../../recipes/experiment/python_test.py');
  const { status, stderr } = await box.spawn(defaultPython('trainer'), ['-B', tests], {
    env: { ...env, GYMS },
  }).done;
  t.is(status, 0, stderr);
  t.regex(stderr, /Ran [1-9]\d* tests/);
});
