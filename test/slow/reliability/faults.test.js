/** Disk faults, injected with strace into the real programs. */
import { join } from 'node:path';
import test from 'ava';
import { IS_LONG } from '../../support/long-form.js';
import { GATED, given, living, run, say, started, waitFor } from '../../support/plans.js';
import { Sandbox, TRITIUM, until } from '../../support/sandbox.js';

const noting = (name) => ({ run: `echo ${name} >> starts; echo ${name} > ${name}`, outputs: [name] });
const TWO_STAGES = { budget: '1h', stages: { a: noting('a'), b: noting('b') } };

function strace(box, ...flags) {
  return ['strace', '-qq', '-o', join(box.root, 'trace'), ...flags];
}

/** The daemon's calls on the ledger's write-ahead log, with one fault among them. */
function onLedger(box, call, fault) {
  const inject = fault ? ['-e', `inject=${call}:${fault}`] : [];
  return strace(box, '-P', join(box.home, 'ledger.db-wal'), '-e', `trace=${call}`, ...inject);
}

/** The first is the daemon's own, the second the new run's, and each next one names a launch's deadline. */
function failingAnchor(box, nth) {
  const anchors = ['-P', join(box.home, 'anchors'), '-e', 'trace=fsync'];
  return strace(box, ...anchors, '-e', `inject=fsync:error=EIO:when=${nth}`);
}

const traced = (box) => box.lines('../trace').filter((line) => /^(\d+ +)?\w+\(/.test(line));

/** How many such calls a daemon has made once it serves, and once it has run the plan. */
async function callsOfCleanRun(t, call) {
  const box = given(t, TWO_STAGES);
  await box.daemon({ under: onLedger(box, call) });
  const serving = traced(box).length;
  await box.json('run', 'plan.yaml');
  return { serving, done: traced(box).length };
}

async function assertCompletedOnce(t, box, when) {
  const { status, stderr } = await run(box);
  t.is(status, 0, `${when}: ${stderr}`);
  t.deepEqual(box.lines('starts'), ['a', 'b'], when);
  t.deepEqual(
    ['run.created', 'evidence.recorded', 'stage.sealed'].map((type) => box.events(type).length),
    [1, 2, 2],
    when,
  );
  t.is((await box.tritium('verify')).status, 0, when);
  await box.killEverything();
}

test.serial(
  'EIO on the sync of each commit in turn is exit 8, and a commit that survived is not doubled',
  async (t) => {
    const { serving, done } = await callsOfCleanRun(t, 'fsync');
    // The short form takes the last commits, from the second stage's end on.
    const first = IS_LONG ? serving + 1 : done - 6;
    let survivors = 0;

    for (let call = first; call <= done; call++) {
      const box = given(t, TWO_STAGES);
      // With every later sync failing too, the daemon cannot tidy the log, as if it had lost power.
      const daemon = await box.daemon({ under: onLedger(box, 'fsync', `error=EIO:when=${call}+`) });

      const { status, stdout, stderr } = await run(box);

      t.deepEqual([status, stdout, (await daemon.done).status], [8, '', 8], `sync ${call}: ${stderr}`);
      t.regex(stderr, /cannot write the ledger .*the work was stopped/);
      const acknowledged = daemon.output.stderr.match(/ sealed /g)?.length ?? 0;
      if (box.events('stage.sealed').length > acknowledged) survivors++;
      await assertCompletedOnce(t, box, `sync ${call}`);
    }

    t.log(
      `${done - first + 1} commits failed in turn; ${survivors} seals were stored though reported as failed`,
    );
    t.true(survivors > 0, 'the outcome of some commit really was unknown');
  },
);

test.serial('a disk that fills at the start, the middle or the last write of a run is exit 8', async (t) => {
  const { serving, done } = await callsOfCleanRun(t, 'pwrite64');

  for (const call of [serving + 1, (serving + done) >> 1, done]) {
    const box = given(t, TWO_STAGES);
    await box.daemon({ under: onLedger(box, 'pwrite64', `error=ENOSPC:when=${call}+`) });

    const { status, stderr } = await run(box);

    t.is(status, 8, `write ${call}: ${stderr}`);
    t.regex(stderr, /disk is full/);
    t.not(box.status()?.state, 'completed');
    await assertCompletedOnce(t, box, `write ${call}`);
  }
});

test.serial(
  'a ledger that cannot be written stops the running stage, and its lines still count once',
  async (t) => {
    const chatty = `echo >> starts; until [ -e go ]; do echo >> said; ${say({ type: 'metric', loss: 1 })}; sleep 0.05; done`;
    const box = given(t, { stages: { train: { run: chatty } } });
    await box.daemon({ under: onLedger(box, 'fsync', 'error=EIO:when=25+') });

    t.is((await run(box)).status, 8);

    t.deepEqual(living(box), []);
    t.is(box.lines('starts').length, 1);
    box.write('go', '');
    const { id } = await box.json('run', 'plan.yaml');
    t.is(box.events('stage.metric').length, box.lines(`.tritium/${id}/1/spool.v1.jsonl`).length);
  },
);

test.serial('an anchor that cannot be written keeps the stage from starting', async (t) => {
  const box = given(t, TWO_STAGES);
  await box.daemon({ under: failingAnchor(box, 3) });

  t.is((await run(box)).status, 8);

  t.is(box.events('launch.started').length, 1);
  t.deepEqual(box.lines('starts'), []);
  await assertCompletedOnce(t, box, 'afterwards');
});

test.serial('a command that is slow to follow its run still hears that the disk failed', async (t) => {
  const box = given(t, TWO_STAGES);
  await box.daemon({ under: failingAnchor(box, 4) });
  const lateToReconnect = ['-qq', '-o', '/dev/null', '-e', 'inject=connect:delay_enter=3s:when=2+'];

  const { status, stderr } = await box.spawn('strace', [
    ...lateToReconnect,
    process.execPath,
    TRITIUM,
    'run',
    'plan.yaml',
  ]).done;

  t.is(status, 8, stderr);
  t.deepEqual(box.lines('starts'), ['a']);
});

test.serial('an output that the guard cannot sync does not seal', async (t) => {
  const box = given(t, TWO_STAGES);
  await box.daemon({ under: strace(box, '-f', '-P', box.path('a'), '-e', 'inject=fsync:error=EIO') });

  const { status, stderr } = await run(box);

  t.is(status, 8);
  t.regex(stderr, /outputs of stage a could not be synced/);
  t.deepEqual(box.events('stage.sealed'), []);
});

test.serial('an output that the guard lacks the space to sync is synced and sealed later', async (t) => {
  const box = given(t, TWO_STAGES);
  await box.daemon({ under: strace(box, '-f', '-P', box.path('a'), '-e', 'inject=fsync:error=ENOSPC') });

  t.is((await run(box)).status, 8);

  t.deepEqual(box.events('stage.sealed'), []);
  await box.killEverything();
  await assertCompletedOnce(t, box, 'with space');
});

test.serial('a stage that exits 0 on a full disk does not run again', async (t) => {
  const box = new Sandbox(t);
  const fill = 'echo >> ../../starts; echo whole > model; cat /dev/zero > filler || true';
  box.write('plan.yaml', { stages: { train: { run: fill, outputs: ['model'] } } });
  const script = `
    mkdir small && mount -t tmpfs -o size=1m tmpfs small && mkdir small/run && cp plan.yaml small/run || exit
    cd small/run
    "$@"; echo "full: $?"
    rm filler
    "$@"; echo "freed: $?"; cat model`;
  const command = [process.execPath, TRITIUM, 'run', 'plan.yaml'];

  const { stdout, stderr } = await box.spawn('unshare', ['-Urm', 'sh', '-c', script, 'sh', ...command]).done;

  t.regex(stdout, /full: 8\n[^]*freed: 0\nwhole\n$/, stderr);
  t.is(box.lines('starts').length, 1);
});

test.serial('a kill that the cgroup counts as one for lack of memory is named, and no other', async (t) => {
  const events = '/sys/fs/cgroup$(sed -n "s/^0:://p" /proc/self/cgroup)/memory.events';
  const counted = `mkdir -p $(dirname ${events}); printf 'oom 1\\noom_kill 1\\n' > ${events}; kill -9 $$`;
  const other = { stages: { other: { run: 'kill -9 $$' } } };
  const box = given(t, { stages: { hog: { run: counted } } }, { 'other.yaml': other });
  // The daemon and its stages see a mock in place of the cgroups' files.
  const mocked = 'mount -t tmpfs tmpfs /sys/fs/cgroup && exec "$@"';
  const daemon = await box.daemon({ under: ['unshare', '-Urm', 'sh', '-c', mocked, 'sh'] });
  if (daemon.child.exitCode !== null) throw new Error(daemon.output.stderr);

  t.regex((await run(box)).stderr, /stage hog ran out of memory/);
  t.regex((await box.tritium('run', 'other.yaml')).stderr, /stage other was ended by SIGKILL/);
});

test.serial('where inotify is not to be had, spools are still read while the stage runs', async (t) => {
  const late = `echo >> starts; ${waitFor('speak')}; ${say({ type: 'metric', loss: 1 })}; ${GATED.stages.train.run}`;
  const box = given(t, { stages: { train: { run: late, outputs: ['model'] } } });
  const noWatches = ['-e', 'trace=inotify_add_watch', '-e', 'inject=inotify_add_watch:error=ENOSPC'];
  await box.daemon({ under: strace(box, ...noWatches) });
  await started(box);
  await until(() => traced(box).length > 0);

  box.write('speak', '');

  await until(() => box.events('stage.metric').length === 1);
  box.write('go', '');
  t.is((await run(box)).status, 0);
});
