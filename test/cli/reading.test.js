/** The read-only commands. The tests share one ledger, whose daemon has exited. */
import test from 'ava';
import { packagePath } from '../../dist/platform/installation.js';
import { GATED, given, run, say, started } from '../support/plans.js';
import { until } from '../support/sandbox.js';

const PLAN = {
  name: 'tune',
  budget: '1h',
  stages: {
    train: {
      each: { step: [1, 2] },
      run: `echo out {{step}}; echo err >&2; ${say({ type: 'metric', loss: 0.25 })}; echo > model-{{step}}`,
      outputs: ['model-{{step}}'],
    },
    score: { run: 'exit 3' },
    report: { run: 'true' },
  },
};

let box;
const cleanUp = [];

test.before(async () => {
  box = given({ teardown: (remove) => cleanUp.push(remove) }, PLAN, {
    'other/plan.yaml': { stages: { a: { run: 'true' } } },
  });
  await run(box);
  await box.json('run', 'other/plan.yaml');
  await box.killDaemon('SIGTERM');
});

test.after.always(() => Promise.all(cleanUp.map((remove) => remove())));

const statesOf = ({ stages }) => stages.map(({ name, state }) => `${name} ${state}`);

test.serial('status --json keeps its contract, and starts no daemon', async (t) => {
  const { runs } = await box.json('status');

  t.like(runs, [
    { name: 'tune', state: 'failed', budget: { limit_seconds: 3600 }, attempts: [{ outcome: 'failed' }] },
    { name: 'other', state: 'completed', budget: { limit_seconds: null } },
  ]);
  t.regex(runs[0].id, /^[0-9a-f]{16}$/);
  t.true(runs[0].budget.spent_seconds > 0);
  t.deepEqual(statesOf(runs[0]), ['train[1] sealed', 'train[2] sealed', 'score failed', 'report pending']);
  t.deepEqual(box.processes(), []);
});

test.serial('status shows a table of runs, or one run with its stages and its failure', async (t) => {
  t.regex((await box.tritium('status')).stdout, /^RUN .*\n\w+ +tune +failed +2\/4 .* of 1h00m .*\n.*other/);
  t.regex(
    (await box.tritium('status', '.')).stdout,
    /train\[1\] +sealed .*loss 0\.25\n.*stage score exited with status 3/s,
  );
});

test.serial('status loads neither zod nor string-width to show ASCII text', async (t) => {
  const wide = given(t, { name: '模型', stages: { a: { run: 'true' } } });
  await run(wide);
  const librariesLoaded = async (sandbox) => {
    const args = ['NODE_DEBUG=esm,module', process.execPath, packagePath('bin/tritium.js'), 'status', '.'];
    const { stderr } = await sandbox.spawn('env', args).done;
    return ['zod', 'string-width'].filter((name) => stderr.includes(`/node_modules/${name}/`));
  };

  t.deepEqual(await librariesLoaded(box), []);
  t.deepEqual(await librariesLoaded(wide), ['string-width']);
});

test('a service that dies is the one whose log ends `run` and `status`', async (t) => {
  const served = given(t, {
    services: { gym: { run: 'echo no such port {{port}}; exit 1' } },
    stages: { train: { run: 'true', uses: ['gym'] } },
  });

  t.regex((await run(served)).stderr, /the log of gym ends:\n {2}\| no such port \d+\n/);
  t.regex(
    (await served.tritium('status')).stdout,
    /\| no such port \d+\n\nNext:\n {2}tritium logs work gym /,
  );
});

test('status says when no daemon follows a run, and has its forecast in JSON', async (t) => {
  const live = given(t, GATED);
  await started(live);
  await live.killDaemon();

  t.regex((await live.tritium('status')).stdout, /no daemon follows it.*Next:\n {2}tritium run plan\.yaml /s);
  t.like(await live.json('status'), { runs: [{ unattended: true, forecast: { fits: null, untimed: 1 } }] });
});

test.serial('status --at shows the past, and refuses the future', async (t) => {
  const { seq } = box.events('launch.started')[1];

  const { runs } = await box.json('status', '--at', String(seq));

  t.like(runs, [{ state: 'running' }]);
  t.deepEqual(statesOf(runs[0]), ['train[1] sealed', 'train[2] running', 'score pending', 'report pending']);
  t.like(await box.tritium('status', '--at', '9999'), { status: 2, stdout: '' });
});

test.serial("log prints one line per event, and one run's alone when it is named", async (t) => {
  const { id } = box.status('other');

  const plain = await box.tritium('log');
  const json = await box.tritium('log', id.slice(0, 6), '--json');

  t.is(plain.stdout.split('\n').length - 1, box.events().length);
  t.regex(plain.stdout, / stage\.sealed launch=1 stage=train\[1\]\n/);
  t.deepEqual(
    json.stdout.trim().split('\n').map(JSON.parse),
    box.events().filter((event) => event.run === id),
  );
});

test.serial('logs prints both streams of a stage, or of each in its group', async (t) => {
  t.is((await box.tritium('logs', 'tune', 'train[2]')).stdout, 'out 2\nerr\n');
  t.like(await box.json('logs', 'tune', 'train'), {
    launches: [
      { name: 'train[1]', text: 'out 1\nerr\n' },
      { name: 'train[2]', text: 'out 2\nerr\n' },
    ],
  });
  t.regex((await box.tritium('logs', 'tune', 'trian')).stderr, /no stage trian; did you mean train\?/);
});

test.serial('an unknown run is exit 2, with the error as JSON too', async (t) => {
  const { status, stdout, stderr } = await box.tritium('log', 'nothing', '--json');

  t.is(status, 2);
  t.regex(stderr, /no run has the id, name or folder "nothing"/);
  t.is(JSON.parse(stdout).error.kind, 'input');
});

test.serial("another job runner's verb is answered with the command for it", async (t) => {
  const { status, stderr } = await box.tritium('stop', 'tune');

  t.is(status, 2);
  t.regex(stderr, /^error: unknown command 'stop'; `tritium pause RUN`/);
  t.regex((await box.tritium('export', 'model.gguf')).stderr, /`tritium campaign export`/);
});

test.serial('a second corpus is refused, since it would replace the first', async (t) => {
  const { status, stderr } = await box.tritium('distill', '.', '--text', 'a.txt', '--text', 'b.txt');

  t.is(status, 2);
  t.regex(stderr, /It would replace a\.txt\. Put the files in one folder/);
});

test.serial('check prints the order of stages, and a bad plan is exit 2 for check and for run', async (t) => {
  box.write('bad.yaml', 'budget: 720\nstages:\n  a: {run: x}\n');

  t.regex((await box.tritium('check', 'plan.yaml')).stdout, /valid plan: 4 stages.*score +after train\[1\]/s);
  for (const command of ['check', 'run']) {
    const { status, stderr } = await box.tritium(command, 'bad.yaml');
    t.is(status, 2);
    t.regex(stderr, /^tritium: bad\.yaml:1:9: budget: 720 has no unit/);
  }
  t.deepEqual(box.processes(), []);
});

test.serial('status --watch prints each change, and returns when the run stops', async (t) => {
  const live = given(t, GATED);
  await started(live);
  const watching = live.start(['status', '--watch', '--json']);
  await until(() => watching.output.stdout.includes('\n'));

  live.write('go', '');

  const { status, stdout } = await watching.done;
  const states = stdout
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line).runs[0].state);
  t.is(status, 0);
  t.deepEqual([...new Set(states)], ['running', 'completed']);
});
