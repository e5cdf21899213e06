/** Chosen storms on the simulated machine. Playing a history holds it to every invariant, and then to its end. */
import { register } from 'node:module';
import test from 'ava';

register('../../simulation/hooks.js', import.meta.url);
const { History } = await import('../../simulation/history.js');

const plan = (stage) => ({
  budget: { wall: '600000ms' },
  inputs: ['data.txt'],
  stages: { a: { run: ['work', '1'], outputs: ['a.json'], ...stage } },
});
const PRUNING = { run: ['work', '1', 'kept'], keep: ['kept'], keep_checkpoints: 1, outputs: ['out/a'] };

/** Its stages behave, so that the storm's faults are the only ones. */
function given(...plans) {
  const history = new History(0, { plans });
  history.machine.isCalm = true;
  return history;
}

/** Plays one history for each call that the daemon makes on the disk, and gives the undisturbed one. */
async function atEveryCall(t, { strike, afterwards = () => {} }) {
  for (let call = 0; ; call++) {
    const history = given(plan(PRUNING));
    let hasStruck = false;
    history.machine.trap = { after: call, strike: () => ((hasStruck = true), strike(history)) };
    const storm = async () => {
      history.projects[0].submit();
      await history.until('the fault', () => hasStruck || !history.daemons.isBusy);
      if (hasStruck) await afterwards(history);
    };

    await t.notThrowsAsync(history.play(storm), `call ${call}`);

    if (!hasStruck) return history;
  }
}

const killDaemon = ({ machine, daemons }) => machine.kill(daemons.process);

test.serial(
  'what a killed daemon never synced is not built on, and nothing that it began stays half done',
  async (t) => {
    const { machine, projects } = await atEveryCall(t, {
      strike: killDaemon,
      async afterwards(history) {
        const next = history.daemons.start({ onDemand: false });
        await history.until('the next daemon', () => next.server);
        history.machine.cutPower({ survival: 0 });
      },
    });

    const kept = `${projects[0].folder}/kept`;
    t.deepEqual(machine.disk.filesAt(kept), [`${kept}/2`], 'the first checkpoint was pruned');
  },
);

test.serial('a run that began although its request failed is resumed after a power cut', async (t) => {
  await atEveryCall(t, {
    strike: () => 'EIO',
    async afterwards(history) {
      const { machine, daemons } = history;
      await history.until('the stage', () => machine.truth.living().length > 0 || !daemons.isBusy);
      machine.cutPower({ survival: 0 });
    },
  });
});

test.serial('a file or folder whose sync failed is synced before the ledger names it', async (t) => {
  await atEveryCall(t, { strike: () => 'EIO' });
});

test.serial('a stage that has finished is not run again because the disk was full', async (t) => {
  await atEveryCall(t, {
    strike: ({ machine }) => void (machine.diskIsFull = true),
    afterwards: (history) => history.wait(1000),
  });
});

test.serial('a gc that is cut short at any call is finished by the next daemon, unasked', async (t) => {
  for (let call = 0, hasStruck = true; hasStruck; call++) {
    const history = given(plan({ ...PRUNING, keep_checkpoints: undefined }));
    const [{ machine, daemons, invariants }, [project]] = [history, history.projects];
    const leftovers = ['kept/1', 'kept/2', 'recovery'].map((path) => `${project.folder}/${path}`);
    hasStruck = false;

    await history.play(async () => {
      for (const fresh of [false, true]) {
        project.submit({ fresh });
        await history.quiet();
      }
      machine.trap = {
        after: call,
        strike: () => ((hasStruck = true), machine.cutPower({ survival: call % 2 })),
      };
      machine.after(daemons.process, 0, () =>
        daemons.process.server
          .handle({ id: 'gc', verb: 'gc', run: project.run, keep_checkpoints: 0 })
          .catch(() => {}),
      );
      await history.wait(1000);
      machine.trap = undefined;
      daemons.start({ onDemand: false });
      await history.quiet();

      const [began, finished] = ['gc.started', 'gc.finished'].map(
        (type) => invariants.of(project.run, type).length,
      );
      t.is(finished, began, `call ${call}`);
      t.deepEqual(
        leftovers.filter((path) => machine.disk.filesAt(path).length > 0),
        began ? [] : leftovers,
        `call ${call}`,
      );
      t.true(hasStruck || began === 1);
    });
  }
});

test.serial('a --fresh that is repeated after another request starts no second run', async (t) => {
  const history = given(plan());
  const [{ daemons, invariants }, [project]] = [history, history.projects];
  let request;

  await history.play(async () => {
    project.submit({ fresh: true }, (_, sent) => (request = sent));
    await history.quiet();
    project.editPlan();
    project.amend();
    await history.quiet();
    daemons.ask('submit', request);
    await history.quiet();
  });

  const types = invariants.events.map(({ type }) => type).filter((type) => type.startsWith('run.'));
  t.deepEqual(types, ['run.created', 'run.amended']);
});

test.serial('a request that is repeated after its run was replaced leaves the new run alone', async (t) => {
  const history = given(plan());
  const [{ daemons }, [project]] = [history, history.projects];
  let request, answer;

  await history.play(async () => {
    project.submit({}, (_, sent) => (request = sent));
    await history.quiet();
    project.submit({ fresh: true });
    await history.quiet();
    daemons.ask('submit', request, (given) => (answer = given));
    await history.quiet();
  });

  t.regex(answer.failure?.message ?? '', /is closed \(its place was taken by run /);
});

test.serial('a run that cannot be recovered after a reboot keeps no GPU from another', async (t) => {
  const history = given(plan({ gpus: 1 }), plan({ gpus: 1 }));
  const [{ machine, daemons, invariants }, [stuck, other]] = [history, history.projects];

  await history.play(async () => {
    stuck.submit();
    await history.until('the stage', () => machine.truth.living().length > 0);
    machine.cutPower();
    machine.wallOffset -= 3_600_000;

    other.submit();
    await history.quiet();

    t.true(daemons.hasLetGo);
    t.like(invariants.of(other.run, 'attempt.ended')[0].data, { outcome: 'completed' });
    machine.wallOffset += 3_600_000;
  });
});

test.serial('a fresh start that is cut off at any call is found again after its folder moves', async (t) => {
  for (let call = 0, hasStruck = true; hasStruck; call++) {
    const history = given(plan());
    const [{ machine, daemons }, [project]] = [history, history.projects];
    hasStruck = false;
    const storm = async () => {
      project.submit();
      await history.quiet();
      const strike = () => ((hasStruck = true), machine.cutPower({ survival: 0 }));
      machine.trap = { after: call, strike };
      project.submit({ fresh: true });
      await history.until('the fault', () => hasStruck || !daemons.isBusy);
      machine.trap = undefined;
      if (!hasStruck) return;
      project.move();
      project.submit();
    };

    await t.notThrowsAsync(history.play(storm), `call ${call}`);
  }
});
