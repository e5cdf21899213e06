// No honest ledger is ever called altered.
import { once } from 'node:events';
import { existsSync, readdirSync, renameSync, rmSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import test from 'ava';
import { verifyHome } from '../../../dist/audit/verify.js';
import { verifyBundle } from '../../../dist/index.js';
import { backUp } from '../../../dist/ledger/backup.js';
import { Home } from '../../../dist/platform/home.js';
import { refused } from '../../audit/history.js';
import { GATED, given, living, run, say, sha256, started, stopped } from '../../support/plans.js';
import { until } from '../../support/sandbox.js';
import { witnessKey } from '../../support/witness-keys.js';

// It saves checkpoints, which the daemon prunes, as fast as it can.
const CHURN = `echo $$ >> starts; i=0; mkdir -p saved
until [ -e go ]; do
  i=$((i + 1)); echo $i > saved/$i
  echo '{"type":"checkpoint","step":'$i',"files":[{"path":"saved/'$i'","digest":"sha256:'$(sha256sum < saved/$i | cut -c-64)'"}]}' >> "$TRITIUM_EVENTS"
  sleep 0.01
done`;
const BUSY = { stages: { train: { run: CHURN, keep: ['saved'], keep_checkpoints: 2 } } };

async function problems(home, options) {
  return (await verifyHome(new Home(home, {}), options)).problems;
}

test('during a busy run, the ledger, its backups and its bundles all verify', async (t) => {
  const box = given(t, BUSY);
  await started(box);
  const dropped = () => box.events('checkpoint.dropped').length;
  await until(dropped);

  for (let round = 0, before = dropped(); round < 8 || dropped() < before + 20; round++) {
    t.deepEqual(await problems(box.home), []);
    if (round > 2) continue;
    const backup = join(box.root, `backup-${round}`);
    await backUp(new Home(box.home, {}), backup);
    // The run's own folder has gone on since, and its anchor rightly says so.
    t.deepEqual(await problems(backup, { run: 'work', dir: backup, evidence: false }), []);
  }
  await box.json('audit', 'export', 'work', '--output', 'bundle');

  t.like(await verifyBundle(box.path('bundle')), { ok: true, runs: [{ state: 'running' }] });
});

test('a run verifies after SIGKILL of everything, and again once it has resumed', async (t) => {
  const box = given(t, BUSY);
  await started(box);
  await until(() => box.events('checkpoint.dropped').length > 5);

  await box.killEverything();
  t.like(await box.tritium('verify'), { status: 0 });

  box.write('go', '');
  t.like(await run(box), { status: 0 });
  t.deepEqual(await problems(box.home), []);
});

test('a checkpoint that its running or killed stage overwrote without reporting it passes, but a later edit does not', async (t) => {
  const saved = say({ type: 'checkpoint', step: 1, files: [{ path: 'saved/last', digest: sha256('1') }] });
  const train = `mkdir saved; printf 1 > saved/last; ${saved}; printf 2 > saved/last; echo >> starts; sleep 600`;
  const box = given(t, { stages: { train: { run: train, keep: ['saved'] } } });
  await started(box);
  await until(() => box.events('checkpoint.saved').length);

  t.regex((await box.json('verify')).not_established.join(), /saved.last is not the one last reported/);
  await box.killEverything();
  t.deepEqual(await problems(box.home), []);
  await box.json('pause', 'work');
  t.deepEqual(await problems(box.home), []);

  box.write('saved/last', '3');
  t.like(await problems(box.home), [{ subject: 'checkpoint', kind: 'altered' }]);
});

test('after the newest state is restored from a backup, the run verifies and resumes with its spend', async (t) => {
  const box = given(t, { budget: '1h', ...GATED });
  await started(box);
  const { budget } = await box.json('pause', 'work');
  await box.json('backup', '--output', '../backup');
  refused(t, await box.tritium('backup', '--output', '../backup'), /exists/, 2);
  await box.killDaemon();
  rmSync(box.home, { recursive: true });

  renameSync(join(box.root, 'backup'), box.home);

  t.deepEqual(readdirSync(box.home), ['anchors', 'blobs', 'keys', 'ledger.db']);
  t.like(await box.tritium('verify'), { status: 0 });
  box.write('go', '');
  const resumed = await box.json('run', 'plan.yaml');
  t.like(resumed, {
    state: 'completed',
    attempts: [{ spent_seconds: budget.spent_seconds }, { attempt: 2 }],
  });
});

test("a backup holds no submitter's environment", async (t) => {
  const box = given(t, GATED);
  await started(box);
  t.true(readdirSync(join(box.home, 'runs')).some((name) => name.endsWith('.environment.json')));

  await backUp(new Home(box.home, {}), join(box.root, 'backup'));

  t.false(existsSync(join(box.root, 'backup/runs')));
});

test('a run whose folder has moved verifies, before and after the ledger records the move', async (t) => {
  const box = given(t, '', {
    'here/plan.yaml': { inputs: ['in'], stages: { copy: { run: 'cp in out', outputs: ['out'] } } },
    'here/in': 'x',
  });
  await box.json('run', 'here/plan.yaml');

  renameSync(box.path('here'), box.path('there'));

  const home = new Home(box.home, {});
  t.like(await verifyHome(home), { ok: true, runs: [{ evidence: 'not checked' }] });
  t.like(await verifyHome(home, { dir: box.path('there') }), { ok: true, runs: [{ files: 2 }] });
  await box.json('run', 'there/plan.yaml');
  t.like(await verifyHome(home), { ok: true, runs: [{ files: 2 }] });
});

test('after a recovery, the loss stays visible in the ledger and in bundles, and an old head is not established', async (t) => {
  const box = given(t, { budget: '1h', ...GATED });
  await started(box);
  const { budget, id } = await box.json('pause', 'work');
  const { note, ledger } = await box.json('audit', 'anchor');
  await box.killDaemon();
  for (const name of ['ledger.db', 'ledger.db-wal']) rmSync(join(box.home, name));

  await box.json('recover', '--reason', 'the disk failed');
  t.deepEqual(await problems(box.home), []);
  box.write('go', '');
  await box.json('run', 'plan.yaml');
  await box.json('audit', 'export', 'work', '--output', 'bundle');

  t.like(box.events('ledger.created')[0].data, { succeeds: { ledger, head: note } });
  for (const found of [await box.json('verify'), await verifyBundle(box.path('bundle'))]) {
    t.like(found, { ok: true, runs: [{ budget: { carried_seconds: budget.spent_seconds } }] });
    t.regex(
      found.not_established.join(),
      new RegExp(`opened to replace ${ledger} \\("the disk failed"\\).*that run ${id}`),
    );
  }
  refused(t, await box.tritium('verify', '--anchor', box.write('kept', note)), /was declared lost/, 6);
});

test("after an older backup is restored, a recovery opens a successor and ends the lost run's stage first", async (t) => {
  const box = given(t, { budget: '1h', ...GATED });
  const { ledger, key } = await box.json('audit', 'key');
  await backUp(new Home(box.home, {}), join(box.root, 'backup'));
  const id = await started(box);
  await box.killDaemon();
  rmSync(box.home, { recursive: true });
  renameSync(join(box.root, 'backup'), box.home);
  refused(t, await run(box, '--fresh'), /still runs in|another home|held/, 5);

  const recovery = await box.json('recover', '.', '--reason', 'a stale backup');

  t.deepEqual(living(box), []);
  t.like(recovery, { runs: [{ run: id, folder: box.work }] });
  t.false(recovery.key.startsWith(ledger));
  box.write('go', '');
  await box.json('run', 'plan.yaml');
  await box.json('audit', 'export', 'work', '--output', 'bundle');
  const found = await verifyBundle(box.path('bundle'), { key: recovery.key });
  t.true(found.ok);
  t.regex(
    found.not_established.join(),
    new RegExp(`Run ${id} of ledger ${ledger} was declared lost \\("a stale backup"\\)`),
  );
  refused(t, await box.tritium('verify', '--key', key), /which was declared lost/, 6);
});

test('witnesses that refuse connections or never answer hold up no run, and show in status', async (t) => {
  const box = given(t, GATED, { go: '' });
  const [silent, closed] = [createServer((socket) => socket.on('error', () => {})), createServer()];
  await Promise.all([silent, closed].map((server) => once(server.listen(0, '127.0.0.1'), 'listening')));
  const line = (name, server) =>
    `witness ${name} ${witnessKey(name)} http://127.0.0.1:${server.address().port}\n`;
  box.write(
    '../home/witnesses.policy',
    `${line('silent', silent)}${line('closed', closed)}group either any silent closed\nquorum either\n`,
  );
  closed.close();
  silent.unref();

  await box.json('run', 'plan.yaml', '--detach');

  t.is((await stopped(box)).state, 'completed');
  t.regex((await box.tritium('status')).stdout, /Witness closed is unreachable \(ECONNREFUSED\)/);
  t.like(await box.json('verify', '--offline'), { ok: true, witnessed: 0 });
  refused(
    t,
    await box.tritium('verify', '--offline', '--policy', '../home/witnesses.policy'),
    /covers 0 of/,
    6,
  );
});

test('a bad witness policy starts nothing, and names its line', async (t) => {
  const box = given(t, GATED, { '../home/witnesses.policy': '# ours\nquorum nobody\n' });

  refused(t, await run(box), /witnesses.policy:2: there is no witness or group nobody/, 2);
  t.false(box.exists('starts'));
});
