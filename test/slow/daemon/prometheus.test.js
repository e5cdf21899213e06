import { spawnSync } from 'node:child_process';
import test from 'ava';
import { freePort } from '../../../dist/daemon/run/probe.js';
import { configure, played } from '../../daemon/upkeep.js';
import { given, say, waitFor } from '../../support/plans.js';
import { until } from '../../support/sandbox.js';

test("promtool accepts what a command's own daemon serves, whatever the names, and the series are bounded", async (t) => {
  const values = {
    'a "b"\\\nc': 'NaN',
    up: 'Infinity',
    ...Object.fromEntries(Array.from({ length: 100 }, (_, index) => [`m${index}`, index])),
  };
  const box = given(
    t,
    {
      name: 'größe "1"',
      budget: { wall: '1h', deadline: '2100-01-01T00:00:00Z' },
      stages: {
        train: {
          run: `cat line >> "$TRITIUM_EVENTS"; ${say({ type: 'progress', done: 1 })}; ${waitFor('go')}`,
        },
      },
    },
    { line: `${JSON.stringify({ type: 'metric', values })}\n` },
  );
  const port = await freePort();
  configure(box, { prometheus: { port } });
  const { id } = await box.json('run', 'plan.yaml', '--detach');
  for (let index = 0; index < 35; index++) {
    box.write(`${index}.yaml`, { stages: { train: { run: 'true' } } });
    await played(box, `${index}.yaml`);
  }
  await until(() => box.status(id).stages[0].progress);

  const text = await (await fetch(`http://127.0.0.1:${port}/metrics`)).text();

  t.like(spawnSync('promtool', ['check', 'metrics'], { input: text, encoding: 'utf8' }), {
    status: 0,
    stderr: '',
  });
  const series = (name) => text.split('\n').filter((line) => new RegExp(`^${name}[{ ]`).test(line));
  t.true(series('tritium_runs').includes('tritium_runs{state="completed"} 35'));
  t.is(series('tritium_run_attempts').length, 32);
  t.is(series('tritium_stage_metric').length, 64);
  t.regex(series('tritium_stage_metric')[0], /metric="a \\"b\\"\\\\\\nc"\} nan$/i);
  t.true(Number(series('tritium_ledger_commit_duration_seconds_count')[0].split(' ')[1]) > 35);
});
