import test from 'ava';
import { given, living, run, stageStates, started, waitFor } from '../support/plans.js';
import { until } from '../support/sandbox.js';

const FILES = {
  'gym.cjs': `
    const fs = require('node:fs');
    fs.appendFileSync('gyms', process.pid + '\\n');
    console.log('gym is starting');
    const { SECRET, PASSED, OWN } = process.env;
    let asked = 0;
    require('node:http').createServer((request, response) => {
      response.statusCode = ++asked < 3 ? 503 : 200;
      response.end(JSON.stringify({ path: request.url, SECRET, PASSED, OWN }));
    }).listen(process.argv[2], '127.0.0.1');`,
  'ask.cjs': `fetch(process.argv[2]).then((response) => response.text()).then(console.log);`,
};
const gym = { run: [process.execPath, 'gym.cjs', '{{port}}'], ready: '/identity' };
const ask = `'${process.execPath}' ask.cjs {{gym}}/task`;
const GATED_USER = {
  services: { gym },
  stages: {
    train: { run: `echo >> starts; ${waitFor('go')}; ${ask} > out`, uses: ['gym'], outputs: ['out'] },
  },
};

test.serial(
  'a service gets a port and a scrubbed environment, and its answer is kept as evidence',
  async (t) => {
    const stage = { run: `${ask} >> answers`, uses: ['gym'] };
    const services = { gym: { ...gym, env: { OWN: 'own' }, inherit: ['PASSED'] } };
    const box = given(t, { services, stages: { a: stage, b: stage } }, FILES);

    const { status } = await box.start(['run', 'plan.yaml'], { env: { SECRET: 'secret', PASSED: 'passed' } })
      .done;

    t.is(status, 0);
    t.deepEqual(
      box
        .lines('answers')
        .map(JSON.parse)
        .map(({ path }) => path),
      ['/task', '/task'],
    );
    t.is(box.lines('gyms').length, 1, 'one service serves both stages');
    const [{ data }] = box.events('service.ready');
    t.deepEqual(JSON.parse(box.reading((reader) => reader.blob(data.answer))), {
      path: '/identity',
      PASSED: 'passed',
      OWN: 'own',
    });
    t.is((await box.tritium('logs', 'work', 'gym')).stdout, 'gym is starting\n');
    t.deepEqual(living(box), []);
  },
);

const NEVER_READY = {
  'exits at once': [{ run: 'exit 4' }, /service gym exited with status 4 before it was ready/],
  'ignores SIGTERM and never listens': [
    { run: `trap '' TERM; sleep 600`, timeout: '300ms' },
    /service gym was not ready within 0.3s/,
  ],
};

for (const [fault, [service, message]] of Object.entries(NEVER_READY)) {
  test.serial(`a service that ${fault} fails the run before its stage starts`, async (t) => {
    const box = given(t, { ...GATED_USER, budget: { grace: '100ms' }, services: { gym: service } });

    const { status, stderr } = await run(box);

    t.is(status, 1);
    t.regex(stderr, message);
    t.deepEqual(stageStates(box), { train: 'pending' });
    t.deepEqual(living(box), []);
  });
}

for (const daemonIs of ['up', 'dead']) {
  test.serial(`a service that dies with the daemon ${daemonIs} fails the stage that uses it`, async (t) => {
    const box = given(
      t,
      { ...GATED_USER, stages: { train: { run: `echo >> starts; ${waitFor('go')}`, uses: ['gym'] } } },
      FILES,
    );
    await started(box);
    if (daemonIs === 'dead') await box.killDaemon();

    await box.kill(({ pid }) => pid === Number(box.read('gyms')));
    if (daemonIs === 'dead') {
      await until(() => box.processes().filter(({ isGuard }) => isGuard).length === 1);
      box.write('go', '');
      await until(() => living(box).length === 0);
      await box.daemon();
    }

    await until(() => box.status().state === 'failed');
    t.regex(box.status().failure.message, /train failed because service gym died/);
  });
}

test.serial('with the daemon dead, a service lives as long as its stage and no longer', async (t) => {
  const box = given(t, GATED_USER, FILES);
  await started(box);
  await box.killDaemon();

  box.write('go', '');
  await until(() => living(box).length === 0);

  t.is((await run(box)).status, 0);
  t.is(JSON.parse(box.read('out')).path, '/task');
  t.deepEqual(
    box.events('launch.ended').map(({ data }) => data.cause),
    ['exit', 'unneeded'],
  );
});

test.serial('a restarted daemon adopts a service with its stage', async (t) => {
  const box = given(
    t,
    { ...GATED_USER, stages: { ...GATED_USER.stages, score: { run: ask, uses: ['gym'] } } },
    FILES,
  );
  await started(box);
  await box.killDaemon();
  const again = box.start(['run', 'plan.yaml']);
  await until(() => box.events('launch.adopted').length === 2);

  box.write('go', '');

  t.is((await again.done).status, 0);
  t.is(box.lines('gyms').length, 1);
});
