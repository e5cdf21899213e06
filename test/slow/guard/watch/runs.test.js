/** Usage, `stall` and `memory` as a user meets them. */
import { appendFileSync } from 'node:fs';
import { once } from 'node:events';
import { createServer } from 'node:net';
import test from 'ava';
import { configure } from '../../../daemon/upkeep.js';
import { given, living, run, say, started, waitFor } from '../../../support/plans.js';
import { Sandbox, until } from '../../../support/sandbox.js';
import { FIND_SAMPLER, GIB, HOLD, MIB, mockNvml } from './support.js';

const causes = (box) => box.events('launch.ended').map(({ data }) => data.cause);

const GROUP = '/sys/fs/cgroup$(sed -n "s/^0:://p" /proc/self/cgroup)';
const counted = (count) =>
  `mkdir -p ${GROUP}; echo ${256 * MIB} > ${GROUP}/memory.max; echo oom_kill ${count} > ${GROUP}/memory.events`;

/** Starts a daemon that, like its launches, sees a mock in place of the cgroups' files. */
function mockCgroup(box) {
  const mocked = `mount -t tmpfs tmpfs /sys/fs/cgroup && ${counted(0)} && exec "$@"`;
  return box.daemon({ under: ['unshare', '-Urm', 'sh', '-c', mocked, 'sh'] });
}

async function freePort() {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address();
  await once(server.close(), 'close');
  return port;
}

test('with the daemon dead, a stall and a leak are stopped; then the stall is retried and tells the hook', async (t) => {
  const reporting = `until [ -e hang ]; do ${say({ type: 'progress', done: 1 })}; sleep 0.2; done; sleep 600`;
  const box = given(t, {
    parallel: 2,
    stages: {
      train: { run: `echo >> starts; [ -e hang ] && exit 0; ${reporting}`, stall: '3s', retries: 1 },
      hog: {
        needs: [],
        run: `echo >> starts; ${waitFor('hang')}; python3 ${HOLD} leak`,
        memory: '100M',
        optional: true,
      },
    },
  });
  configure(box, { hook: { run: `cat >> ${box.path('facts')}` } });
  const id = await started(box, 2);
  await until(() => box.events('launch.sampled').some(({ data }) => data.elapsed_ms > 4000));
  await box.killDaemon();
  t.is(living(box).filter(({ isGuard }) => isGuard).length, 2, 'its spool lines have kept it alive');

  box.write('hang', '');
  await until(() => living(box).length === 0);
  await box.daemon();
  await until(() => box.lines('facts').length === 2);

  t.deepEqual(causes(box).toSorted(), ['exit', 'memory', 'stall']);
  const [stall, end] = box.lines('facts').map((line) => JSON.parse(line));
  t.like(stall, { event: 'stall', failure: { kind: 'stage', log: 'train' } });
  t.regex(
    stall.text,
    /stage train stalled, and was stopped after 3s with no progress, metric or output; see .*raise `stall`/,
  );
  t.like(end.run, { state: 'completed', stages: [{ state: 'sealed', launches: 2 }, { state: 'failed' }] });
  t.regex(
    end.run.stages[1].failure.message,
    /^stage hog ran out of memory at a peak of 1\d\d MiB, and was stopped since its `memory` is 100 MiB; .*raise `memory`$/,
  );
  t.is((await box.tritium('verify', '--run', id)).status, 0);
});

test('samples reach the ledger once across a crash and a torn line, and show in status, Prometheus and the report', async (t) => {
  const box = given(t, {
    stages: { train: { run: `echo $$ | tee gpu-user >> starts; exec python3 ${HOLD} shared` } },
  });
  Object.assign(box.env, await mockNvml(box), { CUDA_VISIBLE_DEVICES: '0,1' });
  const port = await freePort();
  configure(box, { prometheus: { port } });
  const id = await started(box);
  const file = `.tritium/${id}/1/usage.jsonl`;
  await until(() => box.exists('up') && box.events('launch.sampled').length > 0);
  await box.killDaemon();
  appendFileSync(box.path(file), '{"elapsed_ms":9\n');
  const written = box.lines(file).length;
  await until(() => box.lines(file).length > written + 1);
  t.is(box.status().stages[0].usage.now, undefined, 'with no daemon the last sample is not current');

  await box.daemon();
  await until(() => box.events('launch.sampled').length > written);

  const { now } = box.status().stages[0].usage;
  t.like(now, { gpu_percent: 80, gpu_memory_bytes: 6 * GIB });
  t.true(now.memory_bytes > 60 * MIB && now.memory_bytes < 90 * MIB && now.cpu_cores < 0.5);
  t.regex(
    (await box.tritium('status', id)).stdout,
    /usage +CPU \d+%, memory [6-8]\d(\.\d)? MiB.*, GPU 80% with 6 GiB\n/,
  );
  const scraped = await (await fetch(`http://127.0.0.1:${port}/metrics`)).text();
  const gauge = (name) => Number(new RegExp(`^tritium_stage_${name}\\{.*\\} (.*)$`, 'm').exec(scraped)?.[1]);
  t.deepEqual(['gpu_busy_ratio', 'gpu_memory_bytes', 'peak_gpu_memory_bytes'].map(gauge), [
    0.8,
    6 * GIB,
    6 * GIB,
  ]);
  t.true(gauge('memory_bytes') > 60 * MIB && gauge('cpu_seconds') > 0.4 && gauge('cpu_cores') < 0.5);

  box.write('go', '');
  t.is((await run(box)).status, 0);

  t.deepEqual(
    box.events('launch.sampled').map(({ data }) => data.elapsed_ms),
    box.lines(file).flatMap((line) => (line.endsWith('}') ? JSON.parse(line).elapsed_ms : [])),
  );
  const { usage } = box.status().stages[0];
  t.is(usage.cpu_seconds, box.events('launch.ended')[0].data.usage.cpu_ms / 1000);
  t.like(usage, { now: undefined, gpu_percent: 80, peak_gpu_memory_bytes: 6 * GIB });
  await box.tritium('report', id, '--output', 'report.html');
  t.regex(box.read('report.html'), /CPU, in cores[^]*Memory, in GiB[^]*GPU busy[^]*Peak GPU memory[^]*6 GiB/);
});

test('a stage whose guard is suspended again and again does not outlive its budget', async (t) => {
  const freezing = 'trap "" TERM; while :; do kill -STOP $PPID; sleep 0.001; done';
  const script = `${FIND_SAMPLER}; kill -STOP $pid $PPID && touch suspended; ${freezing}`;
  const box = given(t, { budget: '8s', stages: { train: { run: ['sh', '-c', script], isolation: 'none' } } });

  await box.json('run', 'plan.yaml', '--detach');

  await until(() => box.status().state === 'exhausted');
  t.deepEqual([box.exists('suspended'), causes(box), living(box)], [true, ['deadline'], []]);
});

test('a suspended guard obeys a pause', async (t) => {
  const box = given(t, { stages: { train: { run: 'echo >> starts; sleep 600' } } });
  const id = await started(box);
  process.kill(living(box).find(({ isGuard }) => isGuard).pid, 'SIGSTOP');

  await box.tritium('pause', id);

  await until(() => box.status().state === 'paused');
  t.deepEqual(causes(box), ['stopped']);
});

test("a kill for lack of memory is named for its victim's stage only, also if the victim is a worker", async (t) => {
  const beside = (command) => ({ needs: [], optional: true, run: command });
  const box = given(t, {
    parallel: 4,
    stages: {
      loader: beside(
        `python3 ${HOLD} alone & ${waitFor('up')}; sleep 1; ${counted(1)}; kill -9 $!; touch go; wait; sleep 4; touch late; exit 1`,
      ),
      small: beside(`${waitFor('go')}; exit 1`),
      killed: beside(`until [ -e late ]; do read -t 0.1 <> <(:) || true; done; kill -9 $$`),
      cuda: beside('echo "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"; exit 1'),
    },
  });
  await mockCgroup(box);

  await run(box);

  const [loader, small, killed, cuda] = box.status().stages.map(({ failure }) => failure.brief);
  t.regex(
    loader,
    /^stage loader ran out of memory at a peak of [6-8]\d(\.\d)? MiB, and exited with status 1 after the kernel killed one of its processes; use a smaller batch/,
  );
  t.deepEqual([small, killed], ['stage small exited with status 1', 'stage killed was ended by SIGKILL']);
  t.regex(cuda, /^stage cuda ran out of GPU memory, and exited with status 1; use a smaller batch/);
});

test('a service that the kernel kills for lack of memory is named as the cause', async (t) => {
  const serve = `python3 -m http.server --bind 127.0.0.1 {{port}} & ${waitFor('up')}; ${counted(1)}; kill -9 $! $$`;
  const box = given(t, {
    services: { gym: { run: serve } },
    stages: { train: { uses: ['gym'], run: 'touch up; sleep 600' } },
  });
  await mockCgroup(box);

  t.regex((await run(box)).stderr, /stage train failed because service gym ran out of memory at a peak of/);
});

test('a one-line run that names its output lives while it writes other files', async (t) => {
  const box = new Sandbox(t);
  box.write('train.sh', 'for step in $(seq 25); do echo >> curve; sleep 0.2; done; touch model');

  const { status, stderr } = await box.tritium(
    'run',
    '--stall',
    '3s',
    '--output',
    'model',
    '--',
    'sh',
    'train.sh',
  );

  t.is(status, 0, stderr);
});
