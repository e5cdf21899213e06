/** Both units under a real systemd, through three boots of one guest. Each test goes on where the last one ended. */
import test from 'ava';
import { Account, SCORE } from './vm/account.js';
import { Machine } from './vm/machine.js';

/** Saving takes longer than the guest's systemd waits for a unit by default. */
const DEFAULT_TIMEOUT = '[Manager]\nDefaultTimeoutStopSec=10s\n';
const SAVE_SECONDS = 15;
/** As docs/systemd.md advises. On a busy host, the emulated shutdown outlasts the stock two minutes. */
const PATIENT_SHUTDOWN = '[Service]\nTimeoutStopSec=infinity\n';
const HIDDEN = ['key', 'key through /proc', 'holdout', 'socket', 'token', 'exit record'];

const machine = new Machine();
const accounts = [new Account(machine, 'userunit'), new Account(machine, 'template')];
const [userUnit, template] = accounts;

test.before(async () => {
  await machine.create(accounts.map(({ name }) => name));
  for (const manager of ['system', 'user'])
    await machine.write(`/etc/systemd/${manager}.conf.d/timeout.conf`, DEFAULT_TIMEOUT);
  await machine.write('/etc/systemd/system/user@.service.d/timeout.conf', PATIENT_SHUTDOWN);
  await userUnit.installUserUnit();
  await template.installTemplate();
  for (const account of accounts) {
    await account.writePlan({ saveSeconds: SAVE_SECONDS });
    await account.login('tritium run plan.yaml --detach');
    await account.noted('started');
  }
});

test.after.always(() => machine.remove());

test.serial('a restart of the service spares the stage, and adopts it', async (t) => {
  await userUnit.login('systemctl --user restart tritiumd');
  await machine.root('systemctl restart tritiumd@template');

  for (const account of accounts) {
    await account.logged('adopted launch 1, which kept running');
    await account.stillAlive();
    t.deepEqual(await account.story(), ['started'], account.name);
    t.notRegex(await account.journal(), /interrupted/, account.name);
  }
});

test.serial('a poweroff gives the stage one SIGTERM and time to save, and it resumes at boot', async (t) => {
  for (const account of accounts) await account.editSources();
  await machine.powerOff();
  await machine.boot({ hoursOff: 3 });

  const entry = await machine.root(
    'journalctl --boot -1 --output json --unit remote-fs.target --unit local-fs.target --grep Stopped | head -1',
  );
  const fileSystemsWent = JSON.parse(entry).__REALTIME_TIMESTAMP / 1e6;
  for (const account of accounts) {
    t.deepEqual((await account.story()).slice(0, 3), ['started', 'SIGTERM', 'saved'], account.name);
    const saved = (await account.trace()).find(({ what }) => what === 'saved');
    t.true(saved.wall < fileSystemsWent, `${account.name} saved before the file systems went`);
    await account.noted('resumed');
  }
});

test.serial(
  'after a power cut and 10 h the run resumes, is charged for its own time, and verifies',
  async (t) => {
    for (const account of accounts) await account.stillAlive();
    await machine.cutPower();
    await machine.boot({ hoursOff: 10 });

    for (const account of accounts) {
      await account.logged('started stage train\\|exhausted');
      t.notRegex(await account.journal(), /exhausted/, account.name);
      await account.noted('resumed', 2);
      t.is(await account.leftovers(), 1, account.name);
      await account.release();
    }
    for (const account of accounts) {
      await account.logged('completed');
      const [{ state, budget }] = JSON.parse(await account.tritium('status . --json')).runs;
      const [lived, spent] = [await account.livedSeconds(), budget.spent_seconds];
      const events = await account.events();
      const verdicts = events.filter(({ type }) => /^stage\.(interrupted|failed)/.test(type));
      const trainings = events.filter(({ type, data }) => type === 'launch.started' && data.name === 'train');

      t.log(`${account.name} lived ${lived.toFixed(1)} s, and was charged ${spent} s`);
      t.is(state, 'completed');
      t.true(lived <= spent && spent <= lived + 60, account.name);
      t.deepEqual(await account.story(), ['started', 'SIGTERM', 'saved', 'resumed', 'resumed', 'finished']);
      t.deepEqual(
        verdicts.map(({ data }) => data.by),
        ['shutdown', 'crash'],
      );
      t.deepEqual(
        trainings.map(({ data }) => [data.isolation, data.reads]),
        Array(3).fill([{ method: 'namespaces' }, 'copies']),
      );
      t.regex(await account.tritium('verify'), /Verified/);
    }
  },
);

test.serial(
  'the stage ran on its stored copies, though the working tree was edited before both boots',
  async (t) => {
    for (const account of accounts) {
      t.not(await account.read('src/score'), SCORE);
      t.is(await account.read('model.json'), SCORE, account.name);
    }
  },
);

test.serial(
  'the stage reached nothing that is hidden, and its guard ended what it left behind',
  async (t) => {
    for (const account of accounts) {
      t.deepEqual(JSON.parse(await account.read('reached')), ['source'], account.name);
      t.deepEqual(await account.reachedOutside(), ['source', ...HIDDEN], account.name);
      t.is(await account.leftovers(), 0, account.name);
    }
  },
);
