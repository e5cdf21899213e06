// Under `ulimit -v`, as on login nodes.
import { once } from 'node:events';
import { createServer } from 'node:http';
import test from 'ava';
import { TEACHER, TEXT } from '../../recipes/campaign/tiny-example.js';
import { given } from '../../support/plans.js';
import { TRITIUM, until } from '../../support/sandbox.js';
import { witnessKey } from '../../support/witness-keys.js';

const LIBRARY = new URL('../../../dist/index.js', import.meta.url);
const GB = 2 ** 30;

async function limited(t, box, bytes, args, env) {
  const words = [`--as=${bytes}`, process.execPath, ...args];
  const { status, stdout, stderr } = await box.spawn('prlimit', words, { env }).done;
  t.is(status, 0, stderr);
  return stdout;
}

async function serving(t, listener) {
  const server = createServer(listener).listen(0, '127.0.0.1');
  await once(server, 'listening');
  t.teardown(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}

test('in 2 GB a run seals files that threads hash, and what it recorded verifies with no limit too', async (t) => {
  const run = 'mkdir model; truncate -s 130M model/a model/b';
  const box = given(t, { stages: { train: { run, outputs: ['model'] } } });
  const tritium = (...args) => limited(t, box, 2 * GB, [TRITIUM, ...args]);

  await tritium('run', 'plan.yaml');

  t.regex(await tritium('status'), /completed/);
  await tritium('audit', 'export', '.', '--output', 'bundle');
  t.regex(await tritium('verify'), /Verified/);
  t.like(await box.json('verify'), { ok: true });
  const script = `import { verifyBundle } from '${LIBRARY}'; console.log((await verifyBundle('bundle', {})).ok)`;
  t.is(await limited(t, box, 2 * GB, [box.write('check.mjs', script)]), 'true\n');
});

test('a limit that would just hold one WebAssembly module is not spent on it', async (t) => {
  const size = 'grep VmSize /proc/$(cat "$TRITIUM_HOME/tritiumd.pid")/status > size';
  const box = given(t, { isolation: 'none', stages: { look: { run: size } } });

  await limited(t, box, 12 * GB, [TRITIUM, 'run', 'plan.yaml']);

  t.true(Number(/\d+/.exec(box.read('size'))) * 1024 < 2 * GB);
});

test('in 4 GB the daemon reaches its witness', async (t) => {
  const box = given(t, { stages: { train: { run: 'true' } } });
  const asked = [];
  const url = await serving(t, (request, response) => {
    asked.push(request.url);
    response.writeHead(404).end();
  });
  box.write('../home/witnesses.policy', `witness alpha ${witnessKey('alpha.example')} ${url}\nquorum alpha`);

  await limited(t, box, 4 * GB, [TRITIUM, 'run', 'plan.yaml']);

  await until(() => asked.length > 0);
  t.is(asked[0], '/add-checkpoint');
});

test('in 4 GB a campaign runs', async (t) => {
  const box = given(t, {});
  const small = ['--engine', 'native', '--steps', '2', '--held-out-tokens', '256', '--json'];

  const report = await limited(t, box, 4 * GB, [
    TRITIUM,
    'distill',
    TEACHER,
    '--text',
    TEXT,
    '--output',
    'out',
    ...small,
  ]);

  t.true(JSON.parse(report).evaluation.perplexity > 1);
});
