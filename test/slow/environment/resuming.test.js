// A run that goes on under another Python, with real virtual environments.
import { readFileSync, renameSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { given, run, stageStates, stopped, waitFor } from '../../support/plans.js';
import { until } from '../../support/sandbox.js';
import { describe, git, Venv } from './support.js';

const SHOW = `python -c 'import torch; print(torch.version)'`;
const PLAN = {
  stages: {
    train: {
      run: `${SHOW} >> ck; echo >> starts; ${waitFor('go')}; cp ck model`,
      keep: ['ck'],
      outputs: ['model'],
    },
    score: { run: `${SHOW} > score`, outputs: ['score'] },
  },
};

const runIn = (box, { env }, ...flags) => box.start(['run', 'plan.yaml', ...flags], { env }).done;
const changesOf = (box) =>
  box.status().environment.changes.map(({ changes, during, accepted }) => ({ changes, during, accepted }));

async function start(t, box, venv) {
  const starts = box.lines('starts').length;
  const { status, stderr } = await runIn(box, venv, '--detach');
  t.is(status, 0, stderr);
  await until(() => box.lines('starts').length > starts);
}

async function pause(box) {
  await box.json('pause', box.status().id);
}

test('a paused run resumes under another Python only once that is accepted, and the record shows it', async (t) => {
  const box = given(t, { ...PLAN, amendable: false });
  const [first, second] = [
    new Venv(join(box.root, 'first'), { torch: '1.0', six: '1' }),
    new Venv(join(box.root, 'second'), { torch: '2.0' }),
  ];
  git(box.work, 'init', '--initial-branch=trunk');
  git(box.work, 'remote', 'add', 'origin', 'https://ada:hunter2@example.org/code');
  git(box.work, 'add', '.');
  git(box.work, 'commit', '-m', 'one');
  await start(t, box, first);
  await pause(box);
  const { version } = describe(first.python);
  const { git: recorded, pythons } = box.status().environment;
  t.deepEqual(recorded, { commit: git(box.work, 'rev-parse', 'HEAD'), branch: 'trunk', dirty: false });
  t.deepEqual(pythons, [{ prefix: first.folder, version, packages: 2 }]);
  const events = box.events().length;
  box.write('go', '');

  const refused = await runIn(box, second);

  const changes = [
    `Python ${version} in ${first.folder} → Python ${version} in ${second.folder}`,
    'six 1 removed',
    'torch 1.0 → 2.0',
  ];
  t.is(refused.status, 3);
  t.true(
    refused.stderr.includes(changes.join(', ')) && refused.stderr.includes('--accept-environment'),
    refused.stderr,
  );
  t.is(box.events().length, events);

  const accepted = await runIn(box, second, '--accept-environment', 'it fixes the NaN');

  t.is(accepted.status, 0, accepted.stderr);
  t.is(box.read('model'), '1.0\n2.0\n');
  t.deepEqual(changesOf(box), [{ changes, during: [], accepted: 'it fixes the NaN' }]);
  t.deepEqual(
    box.status().attempts.map(({ environment }) => environment.pythons[0].prefix),
    [first.folder, second.folder],
  );
  t.is((await runIn(box, first)).status, 0, 'a completed run needs no acceptance');

  const { id, environment } = box.status();
  await box.json('audit', 'export', id, '--output', 'run.bundle');
  await box.json('report', id, '--output', 'run.html');
  const key = (await box.tritium('audit', 'key')).stdout.trim();
  const bundled = await box.tritium('verify', 'run.bundle', '--key', key);
  for (const shown of [bundled.stdout, box.read('run.html'), (await box.tritium('status', id)).stdout])
    t.regex(shown.replace(/\s+/g, ' '), /torch 1\.0 → 2\.0.*it fixes the NaN/);
  const why = (await box.tritium('audit', 'why', 'model')).stdout;
  t.true(why.includes(`Python ${version} in ${second.folder}`) && why.includes('it fixes the NaN'), why);
  const blob = join(box.home, 'blobs', environment.digest.replace(':', '-'));
  t.deepEqual(JSON.parse(readFileSync(blob)).pythons[0].packages, { torch: '2.0' });
  t.notRegex(readFileSync(blob, 'utf8') + JSON.stringify(box.events()), /hunter2/);
  rmSync(blob);
  t.is((await box.tritium('verify')).status, 3);
});

test('a daemon does not resume under a package that came while it was down', async (t) => {
  const box = given(t, PLAN);
  const venv = new Venv(box.path('.venv'), { torch: '1.0' });
  await start(t, box, venv);
  await box.killEverything();
  venv.put('xformers', '0.1');
  box.write('go', '');

  await box.daemon();

  const { id, state, failure, environment } = await stopped(box);
  t.deepEqual([state, failure.kind, environment.pending], ['failed', 'altered', true]);
  t.regex(failure.message, /xformers 0\.1 added/);
  t.is(box.lines('starts').length, 1);
  t.regex((await box.tritium('status', id)).stdout, /^ +tritium run plan\.yaml --accept-environment REASON/m);
  t.is((await runIn(box, venv)).status, 3);
  rmSync(join(venv.site, 'xformers-0.1.dist-info'), { recursive: true });
  t.is((await runIn(box, venv)).status, 0, 'putting it back needs no acceptance');
});

test("attaching from another shell changes the later stages' Python only once that is accepted", async (t) => {
  const box = given(t, {
    stages: { ...PLAN.stages, last: { run: `${waitFor('go2')}; echo` }, again: { run: `${SHOW} > again` } },
  });
  const [first, second] = ['1.0', '2.0'].map((torch) => new Venv(join(box.root, torch), { torch }));
  await start(t, box, first);

  const refused = await runIn(box, second, '--detach');
  box.write('go', '');
  await until(() => stageStates(box).last === 'running');
  const accepted = await runIn(box, second, '--detach', '--accept-environment', 'newer');
  box.write('go2', '');

  t.deepEqual([refused.status, accepted.status, (await stopped(box)).state], [3, 0, 'completed']);
  t.regex(refused.stderr, /torch 1\.0 → 2\.0.*status \w+ --watch/);
  t.deepEqual([box.read('score'), box.read('again')], ['1.0\n', '2.0\n']);
  t.deepEqual(
    changesOf(box).map(({ accepted: reason }) => reason),
    ['newer'],
  );
});

test('an upgrade under a running stage is shown and stops nothing, until that stage would resume', async (t) => {
  const box = given(t, PLAN);
  const venv = new Venv(box.path('.venv'), { torch: '1.0' });
  await start(t, box, venv);
  venv.put('torch', '2.0');
  t.is((await runIn(box, venv, '--detach')).status, 0, 'the same shell may attach');
  await pause(box);
  t.is((await runIn(box, venv)).status, 3);

  venv.put('torch', '1.0');
  await start(t, box, venv);
  venv.put('torch', '3.0.0');
  const following = box.start(['run', 'plan.yaml'], { env: venv.env });
  await until(() => following.output.stderr.includes('is running'));
  box.write('go', '');
  const { status, stderr } = await following.done;

  t.is(status, 0, stderr);
  t.regex(stderr, /while train ran: torch 1\.0 → 3\.0\.0/);
  t.is(box.read('score'), '3.0.0\n');
  t.deepEqual(changesOf(box).at(-1), { changes: ['torch 1.0 → 3.0.0'], during: ['train'], accepted: null });
});

test("a stage's own install, an editable version, a commit and a move are recorded without a refusal", async (t) => {
  const box = given(t, {});
  const venv = new Venv(box.path('.venv'), { torch: '1.0' });
  const editable = { url: 'file:///mine', dir_info: { editable: true } };
  venv.put('mine', '0.1+gaaa', editable);
  const install = venv.pipCommand('torch', '2.0').join(' ');
  const upgrade = `[ -e ck ] || { rm -r .venv/lib/*/*/torch-1*; ${install}; }`;
  box.write('plan.yaml', {
    stages: {
      train: { run: `${upgrade}; .venv/bin/python -V >> ck; echo >> starts; ${waitFor('go')}`, keep: ['ck'] },
    },
  });
  git(box.work, 'init', '--initial-branch=trunk');
  git(box.work, 'commit', '--allow-empty', '-m', 'one');
  await start(t, box, {});
  await pause(box);
  git(box.work, 'switch', '-c', 'idea');
  git(box.work, 'commit', '--allow-empty', '-m', 'two');
  venv.put('mine', '0.2+gbbb', editable);
  box.write('go', '');
  renameSync(box.work, (box.work += '-moved'));

  const { status, stderr } = await run(box);

  t.is(status, 0, stderr);
  const [own, later] = changesOf(box);
  t.deepEqual(own, { changes: ['torch 1.0 → 2.0'], during: ['train'], accepted: null });
  t.regex(
    later.changes.join(),
    /work\/\.venv → .*work-moved\/\.venv,mine 0\.1\+gaaa .* → 0\.2\+gbbb .*,commit \w+ → \w+,branch trunk → idea$/,
  );
});

test('a run that lacked a module goes on once it has it, but not under another version of what it used', async (t) => {
  const box = given(t, {
    stages: {
      fetch: { run: 'echo > data', outputs: ['data'] },
      prepare: { run: SHOW },
      train: { run: 'python -c "import peft"' },
    },
  });
  const [bare, venv] = [new Venv(join(box.root, 'bare')), new Venv(join(box.root, 'full'), { torch: '1.0' })];

  t.is((await runIn(box, bare)).status, 1);
  t.is((await runIn(box, venv)).status, 1);
  t.deepEqual(stageStates(box), { fetch: 'sealed', prepare: 'sealed', train: 'failed' });
  venv.put('peft', '0.1');
  venv.put('torch', '2.0');
  t.is((await runIn(box, venv)).status, 3);
  venv.put('torch', '1.0');
  t.is((await runIn(box, venv)).status, 0);
  t.deepEqual(changesOf(box).at(-1).changes, ['peft 0.1 added']);
});

test('a replay that differs under other packages proves nothing', async (t) => {
  const box = given(t, { stages: { make: { run: `${SHOW} > out`, outputs: ['out'], deterministic: true } } });
  const venv = new Venv(join(box.root, 'venv'), { torch: '1.0' });
  await runIn(box, venv);
  venv.put('torch', '2.0.0');

  const { status, stdout } = await box.start(['audit', 'replay', box.status().id, '--scratch', box.root], {
    env: venv.env,
  }).done;

  t.is(status, 6);
  t.regex(stdout, /not established, since its environment has changed: torch 1\.0 → 2\.0\.0/);
});

test("a run in its own folder is held to the project's virtual environment", async (t) => {
  const box = given(t, {
    stages: { train: { run: `.venv/bin/${SHOW} >> ck; ${waitFor('"$GO"')}`, keep: ['ck'] } },
  });
  const venv = new Venv(box.path('.venv'), { torch: '1.0' });
  const shell = { env: { GO: join(box.root, 'go') } };
  await runIn(box, shell, '--as', 'a', '--detach');
  await until(() => box.lines('runs/a/ck').length > 0);
  await pause(box);
  t.like(box.status().environment, { pythons: [{ prefix: venv.folder }], changes: [] });
  venv.put('torch', '2.0');

  const { status, stderr } = await runIn(box, shell, '--as', 'a', '--detach');

  t.is(status, 3);
  t.regex(stderr, /another Python: torch 1\.0 → 2\.0;/);
});
