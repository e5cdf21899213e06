import { readdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { GATED, given, living, run, stageStates, started, stopped } from '../support/plans.js';
import { isAlive, until } from '../support/sandbox.js';

function recovered(box, name) {
  return readdirSync(box.path('recovery')).map((time) => box.read(join('recovery', time, name)));
}

test.serial('a restarted daemon adopts a living stage, which runs exactly once', async (t) => {
  const box = given(t, GATED);
  await started(box);
  await box.killDaemon();
  t.is(box.status().state, 'running', 'its guard lives, so the run is not shown as dead');

  const again = box.start(['run', 'plan.yaml']);
  await until(() => box.events('launch.adopted').length === 1);
  box.write('go', '');

  t.is((await again.done).status, 0);
  t.is(box.lines('starts').length, 1);
  t.is(box.read('model'), 'half\nrest\n');
  t.deepEqual(
    box.status().attempts.map(({ outcome }) => outcome),
    ['interrupted', 'completed'],
  );
});

test.serial('a stage that finished while the daemon was dead is sealed, not run again', async (t) => {
  const box = given(t, GATED);
  await started(box);
  await box.killDaemon();
  box.write('go', '');
  await until(() => living(box).length === 0);
  t.is(box.status().state, 'interrupted');

  await box.daemon();

  t.is((await stopped(box)).state, 'completed', 'a daemon that starts resumes what was interrupted');
  t.is(box.lines('starts').length, 1);
});

test.serial('a stage that failed while the daemon was dead is not given a free retry', async (t) => {
  const box = given(t, { stages: { train: { run: `${GATED.stages.train.run}; exit 9` } } });
  await started(box);
  await box.killDaemon();
  box.write('go', '');
  await until(() => living(box).length === 0);

  await box.daemon();

  t.regex((await stopped(box)).failure.message, /train exited with status 9/);
  t.is(box.lines('starts').length, 1);
});

test.serial('after a power cut the partial output goes to recovery/, with no unlock step', async (t) => {
  const box = given(t, GATED);
  await started(box);
  await box.killEverything();
  t.deepEqual(stageStates(box), { train: 'interrupted' });
  t.is((await box.tritium('verify')).status, 0);
  box.write('go', '');

  t.is((await run(box)).status, 0);

  t.deepEqual(recovered(box, 'model'), ['half\n']);
  t.is(box.read('model'), 'half\nrest\n');
  t.deepEqual(
    box.events('launch.ended').map(({ data }) => data.cause),
    ['lost', 'exit'],
  );
});

test.serial('a follower outlives a killed daemon, and sees the run complete', async (t) => {
  const box = given(t, GATED);
  const following = box.start(['run', 'plan.yaml']);
  await until(() => box.exists('starts'));

  await box.killDaemon();
  box.write('go', '');

  t.is((await following.done).status, 0);
  t.is(box.lines('starts').length, 1);
});

for (const daemonToo of [false, true]) {
  test.serial(
    `a killed guard's leftovers are ended before a retry${daemonToo ? ', with the daemon dead too' : ''}`,
    async (t) => {
      const first = `setsid sh -c 'echo $$ > writer; echo >> starts; while :; do echo old >> model; sleep 0.01; done' & wait`;
      const second = 'echo new > model; sleep 0.2';
      const box = given(t, {
        stages: { train: { run: `if [ -e writer ]; then ${second}; else ${first}; fi`, outputs: ['model'] } },
      });
      await started(box);
      const writer = Number(box.read('writer'));

      if (daemonToo) await box.killDaemon();
      await box.killGuards();

      t.is((await run(box)).status, 0);
      t.false(isAlive(writer));
      t.is(box.read('model'), 'new\n', 'there was never a second writer');
    },
  );
}

test.serial('a stage that kills its own guard each time fails rather than loops', async (t) => {
  const box = given(t, { stages: { train: { run: 'echo >> starts; kill -9 $PPID; sleep 5' } } });

  const { status, stderr } = await run(box);

  t.is(status, 1);
  t.regex(stderr, /cut off 3 times in a row/);
  t.is(box.lines('starts').length, 3);
});

test.serial('tritiumd exits cleanly on SIGTERM and spares the running stage', async (t) => {
  const box = given(t, GATED);
  const daemon = await box.daemon();
  t.is(box.read('../home/tritiumd.pid'), `${daemon.child.pid}\n`);
  await started(box);

  daemon.child.kill('SIGTERM');

  t.is((await daemon.done).status, 0);
  t.false(box.exists('../home/tritiumd.pid'));
  t.true(isAlive(Number(box.lines('starts')[0])));
  box.write('go', '');
  t.is((await run(box)).status, 0);
  t.is(box.lines('starts').length, 1);
});

test.serial(
  'without its saved environment a run stays interrupted, until it is submitted again',
  async (t) => {
    const box = given(t, GATED);
    const id = await started(box);
    await box.killEverything();
    rmSync(join(box.home, 'runs', `${id}.environment.json`));
    box.write('go', '');

    const daemon = await box.daemon();
    await until(() => daemon.output.stderr.includes('was not resumed'));

    t.is(box.status().state, 'interrupted');
    t.is((await run(box)).status, 0);
  },
);

test.serial('a daemon started by pause applies that before it resumes anything', async (t) => {
  const box = given(t, GATED);
  const id = await started(box);
  await box.killEverything();

  t.is((await box.json('pause', id)).state, 'paused');

  t.is(box.events('launch.started').length, 1);
});

test.serial('a daemon exits when its home is deleted, and stops its stages', async (t) => {
  const box = given(t, GATED);
  const daemon = await box.daemon();
  await started(box);

  rmSync(box.home, { recursive: true });

  await daemon.done;
  t.deepEqual(living(box), []);
  t.false(box.exists('../home'));
});

test.serial("a newer guard's record is refused, not guessed at", async (t) => {
  const box = given(t, GATED);
  const id = await started(box);
  await box.killEverything();
  box.write(`.tritium/${id}/1/exit.json`, { version: 2 });

  const { status, stderr } = await run(box);

  t.is(status, 6);
  t.regex(stderr, /written by a newer guard/);
  t.is(box.lines('starts').length, 1);
});

for (const [how, before] of Object.entries({
  'as it starts': '',
  'with its new home': 'fs.rmSync(process.env.TRITIUM_HOME, { recursive: true });',
})) {
  test.serial(`a command starts another daemon when its own is killed ${how}`, async (t) => {
    const box = given(t, { stages: { a: { run: 'true' } } });
    const killFirstDaemon = box.write(
      '../kill.cjs',
      `const fs = require('fs'), mark = __dirname + '/killed';
      if (/tritiumd/.test(process.argv[1]) && !fs.existsSync(mark)) {
        fs.writeFileSync(mark, '');
        ${before}
        process.kill(process.pid, 'SIGKILL');
      }`,
    );
    box.env.NODE_OPTIONS = `--require ${killFirstDaemon}`;

    const { status } = await run(box);

    t.true(box.exists('../killed'));
    t.is(status, 0);
  });
}

test.serial('clients that find no daemon at the same moment start one between them', async (t) => {
  const box = given(t, { stages: { a: { run: 'true' } } });
  const noteDaemon = box.write(
    '../note.cjs',
    `if (/tritiumd/.test(process.argv[1])) require('fs').appendFileSync(__dirname + '/daemons', 'started\\n');`,
  );
  box.env.NODE_OPTIONS = `--require ${noteDaemon}`;

  const results = await Promise.all([run(box), run(box), run(box), run(box)]);

  t.deepEqual(
    results.map(({ status }) => status),
    [0, 0, 0, 0],
  );
  t.deepEqual(box.lines('../daemons'), ['started']);
});
