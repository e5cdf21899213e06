/**
 * The longer trials under a real systemd: the template's sandbox, weaker isolation, logouts, no unit, and lack of memory.
 * It needs `.ci/install-vm` and a build. The trials share one guest, and run in order.
 *   node scripts/systemd-matrix.js
 */
import assert from 'node:assert/strict';
import { after, before, test } from 'node:test';
import { Account } from '../test/slow/systemd/vm/account.js';
import { Machine } from '../test/slow/systemd/vm/machine.js';

const STOPPED_IN_ORDER = ['started', 'SIGTERM', 'saved'];
const DETACH = 'tritium run plan.yaml --detach';

const machine = new Machine();
const accounts = [
  'template',
  'userunit',
  'unlingering',
  'plain',
  'lingering',
  'pane',
  'refused',
  'patient',
].map((name) => new Account(machine, name));
const [template, userUnit, unlingering, plain, lingering, pane, refused, patient] = accounts;

/** Runs `tritium run --detach` in a login that ends once the stage has started. Gives what it printed. */
function detach(account, { wrapper = '' } = {}) {
  return account.login(`${wrapper} ${DETACH}; until [ -s trace ]; do sleep 1; done`);
}

/** logind stops a user's manager UserStopDelaySec after the last logout. */
function outwaitLogout() {
  return machine.root('sleep 15');
}

async function finish(account) {
  await machine.root(`touch ${account.folder}/go`);
  await account.noted('finished');
}

/** Runs the plan to its end, and returns how its stage was isolated and what it reached. */
async function trial(account) {
  await account.release();
  await account.login('rm -f reached; tritium run plan.yaml --fresh');
  const launches = (await account.events()).filter(({ type }) => type === 'launch.started');
  assert.equal(await account.leftovers(), 0);
  return { ...launches.at(-1).data.isolation, reached: JSON.parse(await account.read('reached')) };
}

async function doctorOnIsolation(account) {
  const { checks } = JSON.parse(await account.login('tritium doctor --json || true'));
  return checks.find(({ name }) => name === 'isolation');
}

before(async () => {
  await machine.create(accounts.map(({ name }) => name));
  const spared = accounts
    .filter((account) => account !== lingering && account !== refused)
    .map(({ name }) => name);
  await machine.write(
    '/etc/systemd/logind.conf.d/kill.conf',
    `[Login]\nKillUserProcesses=yes\nKillExcludeUsers=root ${spared.join(' ')}\n`,
  );
  await machine.root('systemctl restart systemd-logind');
  for (const account of accounts) await account.writePlan({ saveSeconds: account === patient ? 130 : 5 });
});

after(() => machine.remove());

test('the template takes over from a daemon that a command started', async () => {
  await detach(template);

  await template.installTemplate();

  await template.logged('adopted launch 1');
  await finish(template);
  assert.deepEqual(await template.story(), ['started', 'finished']);
});

test("the template's sandbox lets through what training needs, and keeps the user's manager out of reach", async () => {
  // Debian's kernel keeps perf from all but root by default.
  await machine.root('sysctl kernel.perf_event_paranoid=2');
  // A stage gets its submitter's limits, as far as the service's allow.
  await machine.write('/etc/security/limits.d/rdma.conf', 'template - memlock unlimited\n');
  await template.login(`mkdir probes; cd probes
    echo 'stages: {probe: {run: python3 /opt/guest/probes.py > found, outputs: [found]}}' > plan.yaml
    systemd-run --user --quiet --wait true
    tritium run plan.yaml`);

  assert.deepEqual(JSON.parse(await machine.root(`cat ${template.folder}/probes/found`)), {
    write_home: false,
    write_home_through_manager: false,
    mount_namespace: true,
    write_home_remounted: false,
    network_namespace: false,
    write_cache: true,
    write_triton_cache: true,
    copy_setgid_folder: true,
    lock_64_megabytes: true,
    perf_event_open: true,
    ptrace: true,
    pidfd_getfd: true,
    landlock: true,
  });
});

test('under a template from before isolation, stages run, and the ledger and doctor say what is missing', async () => {
  await machine.root(`cd /etc/systemd/system
    sed -Ei 's/^(RestrictNamespaces)=.*/\\1=yes/; /^SystemCallFilter=(mount|landlock)/d' tritiumd@.service
    systemctl daemon-reload; systemctl restart tritiumd@template`);

  const { method, reason, reached } = await trial(template);

  assert.equal(method, 'none');
  assert.match(reason, /seccomp filter forbids user namespaces.*Landlock is not available/);
  assert.ok(reached.includes('key'));
  const { state, remedy } = await doctorOnIsolation(template);
  assert.equal(state, 'note');
  assert.match(remedy.join(' '), /tritium units --system.*--force/);
  await template.installTemplate();
  await machine.root('systemctl restart tritiumd@template');
  assert.equal((await doctorOnIsolation(template)).state, 'ok');
});

test("where a sysctl forbids namespaces, Landlock hides the key under both units, and doctor's command allows them", async () => {
  await userUnit.installUserUnit();
  await detach(userUnit);
  await finish(userUnit);
  await userUnit.logged('completed');

  for (const [account, setting] of [
    [template, 'user.max_user_namespaces'],
    [userUnit, 'kernel.unprivileged_userns_clone'],
  ]) {
    await machine.root(`sysctl ${setting}=0`);
    const { method, reason, reached } = await trial(account);
    // The daemon takes no request on the socket without the token.
    assert.deepEqual([method, reached], ['landlock', ['source', 'socket']], reason);
    assert.ok(reason.includes(setting), reason);

    // The guest has no sudo.
    await machine.root((await doctorOnIsolation(account)).remedy.at(-1).replaceAll('sudo ', ''));

    assert.equal((await doctorOnIsolation(account)).state, 'ok');
  }
});

test("under the template, shared memory outlasts its user's last logout", async () => {
  await template.login('touch /dev/shm/batch');
  await outwaitLogout();

  await machine.root('test -e /dev/shm/batch');
});

test('under the user unit without linger, a logout is an orderly stop, and the next login resumes', async () => {
  await unlingering.installUserUnit({ linger: false });

  assert.match(await detach(unlingering), /sudo loginctl enable-linger unlingering/);

  await unlingering.noted('saved');
  await machine.until('! test -d /run/user/$(id -u unlingering)');
  assert.deepEqual(await unlingering.story(), STOPPED_IN_ORDER);
  await unlingering.login(`until grep -q resumed trace; do sleep 1; done
    grep -q 'NoNewPrivs:.0' /proc/$(tail -1 trace | cut -d' ' -f2)/status
    touch go; until grep -q finished trace; do sleep 1; done`);
});

test('with no unit and no linger, a run outlives its login', async () => {
  assert.doesNotMatch(await detach(plain), /linger/);

  await outwaitLogout();

  await plain.stillAlive();
  assert.deepEqual(await plain.story(), ['started']);
});

test("with no unit, a run outlives its pane's scope, and another stage's lack of memory", async () => {
  await machine.root('loginctl enable-linger pane');
  await detach(pane, { wrapper: 'systemd-run --user --scope --unit tmux-spawn-1 -p OOMPolicy=stop' });

  const output = await pane.login(`systemctl --user stop tmux-spawn-1.scope || true
    systemctl --user set-property --runtime tritiumd-$(cat ~/.local/state/tritium/tritiumd.pid).scope MemoryMax=300M
    mkdir hog; cd hog
    echo 'stages: {hog: {run: [python3, -c, "import mmap; mmap.mmap(-1, 2**30, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE)"]}}' > plan.yaml
    tritium run plan.yaml || test $? = 1`);

  assert.match(output, /ran out of memory/);
  await pane.stillAlive();
  await finish(pane);
  assert.deepEqual(await pane.story(), ['started', 'finished']);
});

test('a detached run turns linger on where that is needed and allowed', async () => {
  const root = new Account(machine, 'root');
  await root.writePlan({ saveSeconds: 5 });

  assert.match(
    await detach(root, { wrapper: 'systemd-run --user --scope --unit terminal' }),
    /turned on linger/,
  );

  await outwaitLogout();
  await finish(root);
  assert.deepEqual(await root.story(), ['started', 'finished']);
});

test('with KillUserProcesses, a run outlives the logout of a user who lingers', async () => {
  await machine.root('loginctl enable-linger lingering');
  assert.doesNotMatch(await detach(lingering), /linger /);

  await outwaitLogout();

  await finish(lingering);
  assert.deepEqual(await lingering.story(), ['started', 'finished']);
});

test('with KillUserProcesses and linger refused, the user is told, and the logout is an orderly stop', async () => {
  assert.match(await detach(refused), /sudo loginctl enable-linger refused/);

  await refused.noted('saved');

  assert.deepEqual(await refused.story(), STOPPED_IN_ORDER);
});

test("a poweroff stops a run with no unit in order, and waits past two minutes once doctor's advice is taken", async () => {
  await patient.installUserUnit();
  assert.match(await patient.login('tritium doctor || true'), /waits at most 2min.*TimeoutStopSec=infinity/);
  await machine.write(
    '/etc/systemd/system/user@.service.d/override.conf',
    '[Service]\nTimeoutStopSec=infinity\n',
  );
  await machine.root('systemctl daemon-reload');
  assert.match(await patient.login('tritium doctor || true'), /systemd +ok/);
  await detach(patient);
  assert.deepEqual(await plain.story(), ['started']);

  await machine.powerOff();
  await machine.boot({ hoursOff: 3 });

  for (const account of [plain, patient])
    assert.deepEqual((await account.story()).slice(0, 3), STOPPED_IN_ORDER, account.name);
});
