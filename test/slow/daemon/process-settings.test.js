// A launch's umask, limits, niceness and CPUs. It needs util-linux's prlimit, taskset and setpriv.
import { chmodSync, mkdirSync, readdirSync, readFileSync, statSync } from 'node:fs';
import { getPriority } from 'node:os';
import { join } from 'node:path';
import test from 'ava';
import { GATED, given, stopped, waitFor } from '../../support/plans.js';
import { TRITIUM, until } from '../../support/sandbox.js';

/** Without these capabilities root is bound as a user is. */
const AS_USER = process.getuid() === 0 ? ['setpriv', '--bounding-set=-sys_nice,-sys_resource'] : [];
const SHOW = 'umask; nice; ulimit -Sn; ulimit -Hn; ulimit -Ss; grep Cpus_allowed_list /proc/self/status';
const SHOWING = { stages: { show: { run: `(${SHOW}) > seen` } } };
const LAST_CPU = /Cpus_allowed_list:.*\b(\d+)$/m.exec(readFileSync('/proc/self/status', 'utf8'))[1];

const umask = (mask) => ['sh', '-c', `umask ${mask}; exec "$@"`, 'sh'];
const USUAL = [...AS_USER, ...umask('022')];
const CONFINED = [
  ...[...AS_USER, ...umask('077'), 'nice', '-n', '3'],
  ...['prlimit', '--nofile=700', '--stack=4194304:', 'taskset', '-c', LAST_CPU],
];

function under(box, [program, ...args], ...command) {
  return box.spawn(program, [...args, ...command]).done;
}

const tritium = (box, shell, ...args) => under(box, shell, process.execPath, TRITIUM, ...args);
const seenBy = async (box, shell) => (await under(box, shell, 'sh', '-c', SHOW)).stdout;
const modeOf = (path) => (statSync(path).mode & 0o777).toString(8);
/** Node raises its own soft limit of open files to the hard one, before tritium can read it. */
const ROOMY = [...USUAL, 'sh', '-c', 'ulimit -Sn $(ulimit -Hn); exec "$@"', 'sh'];

test("each run gets its own submitter's settings, whoever started the daemon", async (t) => {
  const box = given(t, SHOWING, { 'second/plan.yaml': SHOWING, 'third/plan.yaml': SHOWING });

  for (const [folder, shell] of Object.entries({ '.': CONFINED, second: ROOMY, third: CONFINED })) {
    const { status, stderr } = await tritium(box, shell, 'run', `${folder}/plan.yaml`);

    t.is(status, 0, stderr);
    t.is(box.read(`${folder}/seen`), await seenBy(box, shell), folder);
    t.notRegex(stderr, /the daemon can give/);
  }
});

test('a busy daemon stays, gives what it can, and says what it cannot', async (t) => {
  const box = given(t, GATED, { 'second/plan.yaml': SHOWING });
  await tritium(box, CONFINED, 'run', 'plan.yaml', '--detach');

  const { stderr } = await tritium(box, ROOMY, 'run', 'second/plan.yaml');

  const [niceness, cpus] = [getPriority(), (await seenBy(box, ROOMY)).split('\n')[5]];
  t.regex(stderr, new RegExp(`niceness ${niceness + 3}, not ${niceness}, and a limit of 700 on nofile`));
  t.like(box.lines('second/seen'), ['0022', String(niceness + 3), '700', '700']);
  t.is(box.lines('second/seen')[5], cpus);
  t.is(box.events('attempt.started').length, 2);
});

test("a service's own bounds stay in force, even where it has the privilege to lift them", async (t) => {
  const box = given(t, SHOWING);
  await box.daemon({ under: CONFINED.slice(AS_USER.length) });

  const { stderr } = await tritium(box, ROOMY, 'run', 'plan.yaml');

  t.regex(stderr, /the daemon can give stages niceness .* change its unit/);
  t.like(box.lines('seen'), ['0022', String(getPriority() + 3), '700', '700']);
  t.is(box.lines('seen')[5], `Cpus_allowed_list:\t${LAST_CPU}`);
});

test("a run that resumes after a power cut has its submitter's settings still", async (t) => {
  const box = given(t, { stages: { show: { run: `touch starts; ${waitFor('go')}; (${SHOW}) > seen` } } });
  await tritium(box, CONFINED, 'run', 'plan.yaml', '--detach');
  await until(() => box.exists('starts'));
  await box.killEverything();
  box.write('go', '');

  await box.daemon({ under: USUAL });

  t.like(await stopped(box), { state: 'completed' });
  t.is(box.read('seen'), await seenBy(box, CONFINED));
});

test("sbatch runs with the submitter's settings, which Slurm passes on", async (t) => {
  const box = given(t, { slurm: { cpus: 1 }, stages: { train: { run: 'true' } } });
  chmodSync(box.write('bin/sbatch', `#!/bin/sh\n(${SHOW}) > ${box.path('seen')}\nexit 1\n`), 0o755);
  box.env.PATH = `${box.path('bin')}:${box.env.PATH}`;
  await box.daemon({ under: USUAL });

  await tritium(box, CONFINED, 'run', 'plan.yaml');

  t.is(box.read('seen'), await seenBy(box, CONFINED));
});

test("what the daemon makes in a run's folder follows the submitter's umask", async (t) => {
  const plan = {
    stages: {
      dev: { each: { n: [1] }, run: `echo '{"score": 1}' > out/{{n}}.json`, outputs: ['out/{{n}}.json'] },
      choose: { select: { among: 'dev', highest: 'out/{{n}}.json#score' }, outputs: ['choice.json'] },
    },
  };
  const box = given(t, plan);
  await box.daemon({ under: umask('000') });

  for (const [mask, file, folder] of [
    ['077', '600', '700'],
    ['002', '664', '775'],
  ]) {
    box.write(`${mask}/plan.yaml`, plan);
    box.write(`${mask}/choice.json`, 'in the way');
    const { id } = JSON.parse((await tritium(box, umask(mask), 'run', `${mask}/plan.yaml`, '--json')).stdout);

    for (const path of [
      'out/1.json',
      'choice.json',
      `.tritium/${id}/1/output.log`,
      '.tritium/plan.yaml.anchor',
    ])
      t.is(modeOf(box.path(mask, path)), file, path);
    for (const path of ['out', 'recovery', '.tritium', `.tritium/${id}/1`])
      t.is(modeOf(box.path(mask, path)), folder, path);
  }
});

test('a ledger is private in a home that the user made, and one that was not becomes so', async (t) => {
  const box = given(t, SHOWING);
  mkdirSync(box.home);
  chmodSync(box.home, 0o755);
  const open = (home) =>
    readdirSync(home).filter(
      (name) => !/\.(lock|pid)$/.test(name) && !modeOf(join(home, name)).endsWith('00'),
    );

  await tritium(box, umask('000'), 'run', 'plan.yaml');
  t.deepEqual(open(box.home), []);
  t.true(readdirSync(box.home).includes('ledger.db-wal'));

  await box.killEverything();
  await under(box, ['chmod'], 'go+r', ...readdirSync(box.home).map((name) => join(box.home, name)));
  await tritium(box, umask('000'), 'backup', '--output', 'backup');
  t.deepEqual(open(box.path('backup')), []);
  await tritium(box, umask('000'), 'run', 'plan.yaml');
  t.deepEqual(open(box.home), []);
  t.is(modeOf(box.home), '755');
});
