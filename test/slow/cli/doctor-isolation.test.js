/** What doctor says about isolation. scripts/systemd-matrix.js tries its advice for sysctls and old units. */
import test from 'ava';
import { namespacesRemedy } from '../../../dist/views/isolation-remedy.js';
import { Sandbox } from '../../support/sandbox.js';

const isolationChecks = ({ stdout }) => JSON.parse(stdout).checks.filter(({ name }) => name === 'isolation');

/** Spares each call from looking for PyTorch. */
const doctor = (box, ...flags) =>
  box.start(['doctor', ...flags], { env: { TRITIUM_ENGINE_PYTHON: '/bin/false' } }).done;

test('doctor names the method that works here, and weaker isolation is only a note', async (t) => {
  const box = new Sandbox(t);
  const allowed = await doctor(box, '--json');
  box.forbid = ['namespaces'];
  const landlock = await doctor(box, '--json');
  box.forbid = ['namespaces', 'landlock'];
  const none = await doctor(box);

  t.like(isolationChecks(allowed), [{ state: 'ok', detail: 'stages are isolated by namespaces' }]);
  t.like(isolationChecks(landlock), [{ state: 'note' }]);
  t.regex(isolationChecks(landlock)[0].detail, /Landlock alone.*: a seccomp filter forbids/);
  t.regex(none.stdout, /^isolation +note +stages are not isolated.*Landlock is not available$/m);
  t.regex(none.stdout, /^--security-opt seccomp=unconfined --security-opt apparmor=unconfined$/m);
  t.deepEqual([landlock.status, none.status], [allowed.status, allowed.status]);
  t.false(box.exists('../home'), 'it starts no daemon');
});

test("doctor reports a running daemon's isolation, not its own", async (t) => {
  const box = new Sandbox(t, { forbid: ['namespaces'] });
  await box.daemon();
  box.forbid = [];

  const [{ state, detail, remedy }] = isolationChecks(await doctor(box, '--json'));

  t.is(state, 'note');
  t.regex(detail, /Landlock alone/);
  t.regex(remedy.join(' '), /tritium units --system.*--force/);
  t.notRegex(remedy.join(' '), /Docker/);
});

test("the AppArmor commands, pasted into a shell, write and load a profile for the guard's exact path", async (t) => {
  const box = new Sandbox(t);
  const reason = 'AppArmor restricts user namespaces (kernel.apparmor_restrict_unprivileged_userns is 1)';
  const [, commands] = namespacesRemedy(reason, '/opt/my $tools [1]/tritium-guard').join('\n').split('\n\n');
  const sudo = 'sudo() { echo "$*"; [ "$1" != tee ] || cat > profile; }';

  const { stdout } = await box.spawn('sh', ['-ec', `${sudo}\n${commands}`]).done;

  const [, name] = /^tee \/etc\/apparmor\.d\/(\S+)\n/.exec(stdout);
  t.true(stdout.endsWith(`\napparmor_parser --replace /etc/apparmor.d/${name}\n`));
  t.deepEqual(box.lines('profile'), [
    'abi <abi/4.0>,',
    'include <tunables/global>',
    `profile ${name} "/opt/my $tools \\[1\\]/tritium-guard" flags=(unconfined) {`,
    '  userns,',
    '}',
  ]);
});
