import { once } from 'node:events';
import { readdirSync, readFileSync, readlinkSync } from 'node:fs';
import { createServer } from 'node:net';
import test from 'ava';
import { given, say, waitFor } from '../support/plans.js';
import { until } from '../support/sandbox.js';
import { configure, submitted } from './upkeep.js';

/** The local addresses of a process's listening TCP sockets, as the kernel writes them. */
function listeners(pid) {
  const own = readdirSync(`/proc/${pid}/fd`).map((fd) => {
    try {
      return readlinkSync(`/proc/${pid}/fd/${fd}`);
    } catch {
      return 'closed since';
    }
  });
  return ['tcp', 'tcp6']
    .flatMap((table) => readFileSync(`/proc/${pid}/net/${table}`, 'utf8').split('\n'))
    .map((line) => line.trim().split(/\s+/))
    .filter((fields) => fields[3] === '0A' && own.includes(`socket:[${fields[9]}]`))
    .map((fields) => fields[1]);
}

test('metrics are off until asked for, wait for a port that is taken, and are on loopback', async (t) => {
  const reports = [say({ type: 'progress', done: 3, total: 12 }), say({ type: 'metric', loss: 2.5 })];
  const box = given(t, {
    name: 'tune',
    budget: '1h',
    stages: { train: { run: [...reports, waitFor('go')].join(';') } },
  });
  const { pid } = (await box.daemon()).child;
  const squatter = createServer().listen(0, '127.0.0.1');
  await once(squatter, 'listening');
  const { port } = squatter.address();
  t.deepEqual(listeners(pid), []);

  configure(box, { prometheus: { port } });
  const { status, notices } = await submitted(box);
  t.regex(notices[0], /cannot offer metrics .*EADDRINUSE/);
  squatter.close();
  await until(() => listeners(pid).length > 0 && box.status().stages[0].metrics.loss);
  const lines = (await (await fetch(`http://127.0.0.1:${port}/metrics`)).text()).split('\n');

  t.deepEqual(listeners(pid), [`0100007F:${port.toString(16).toUpperCase().padStart(4, '0')}`]);
  const run = `run="${status.id}",name="tune"`;
  const expected = [
    'tritium_runs{state="running"} 1',
    'tritium_runs{state="failed"} 0',
    `tritium_run_budget_limit_seconds{${run}} 3600`,
    `tritium_stage_progress_ratio{${run},stage="train"} 0.25`,
    `tritium_stage_metric{${run},stage="train",metric="loss"} 2.5`,
  ];
  t.deepEqual(
    expected.filter((line) => !lines.includes(line)),
    [],
  );
  t.is((await fetch(`http://127.0.0.1:${port}/`)).status, 404);
  configure(box, {});
  await until(() => listeners(pid).length === 0);
});
