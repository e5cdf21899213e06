import { readdirSync, rmSync, symlinkSync } from 'node:fs';
import test from 'ava';
import { verifyHome } from '../../../dist/audit/verify.js';
import { Client, findGarbage, verifyBundle } from '../../../dist/index.js';
import { Home } from '../../../dist/platform/home.js';
import { played, submitted } from '../../daemon/upkeep.js';
import { given, say, sha256 } from '../../support/plans.js';
import { until } from '../../support/sandbox.js';

const state = (step) => `state ${step}`;
const save = (step, path = `kept/${step}/weights`) =>
  `mkdir -p $(dirname ${path}); printf '${state(step)}' > ${path}; ${say({ type: 'checkpoint', step, files: [{ path, digest: sha256(state(step)) }] })}`;
const training = (...commands) => ({
  stages: {
    train: { run: ['echo x >> starts', ...commands].join('\n'), keep: ['kept'], outputs: ['model'] },
  },
});

const collect = (box, { id }, options) => new Client({ home: box.home }).collectGarbage(id, options);
const reasons = ({ kept }) => Object.fromEntries(kept.map((item) => [item.step ?? item.path, item.why]));

test('gc shows what it would free, frees it only when told, and verify tells that from missing', async (t) => {
  const compile = 'printf 12345 > ${PYTHONPYCACHEPREFIX:?}/a.pyc';
  const plan = { inputs: ['a.py'], ...training(save(1), save(2), save(3), compile, 'echo new > model') };
  const box = given(t, plan, {
    'a.py': '',
    model: 'an old model',
    'recovery/notes/mine.txt': 'not put here by tritium',
    'recovery/20200101T000000Z/theirs': 'put here by another home',
  });
  await played(box);
  const events = box.events().length;

  const shown = await box.tritium('gc');

  t.regex(shown.stdout, /free +14 B +2 checkpoints of train \(steps 1, 2\)\n.* 5 B +Python's bytecode\n/);
  t.regex(
    shown.stdout,
    /keep .*with theirs: this ledger did not put it there.*\n +keep +12 B .*with model: no run wrote/,
  );
  t.regex(
    shown.stdout,
    /keep +7 B +1 checkpoint of train \(step 3\).*audit replay.*Add --delete to free 19 B/s,
  );
  t.deepEqual([box.events().length, readdirSync(box.path('kept'))], [events, ['1', '2', '3']]);

  t.like(await box.json('gc', '--delete'), { deleted: true, bytes: 19 });

  t.deepEqual(
    ['kept', '.tritium/pycache'].map((path) => readdirSync(box.path(path))),
    [['3'], []],
  );
  t.is(readdirSync(box.path('recovery')).length, 3);
  t.is(box.read(box.events('recovery.moved')[0].data.to), 'an old model');
  t.like(await played(box), { state: 'completed' });
  t.deepEqual([box.lines('starts'), box.read('model')], [['x'], 'new\n']);
  await box.json('audit', 'export', '.', '--evidence', '--output', 'run.bundle');
  const verdict = { ok: true, runs: [{ evidence: 'checked', files: 3, pruned: { checkpoints: 2 } }] };
  t.like(await verifyHome(new Home(box.home, {})), verdict);
  t.like(await verifyBundle(box.path('run.bundle'), {}), verdict);
  rmSync(box.path('kept/3/weights'));
  t.like(await verifyHome(new Home(box.home, {})), {
    ok: false,
    problems: [{ subject: 'checkpoint', kind: 'missing' }],
  });
});

test('gc takes no checkpoint that is named elsewhere, altered, missing or not under `keep`', async (t) => {
  const saves = [1, 2, 3, 4, 5, 6].map((step) => save(step));
  const box = given(
    t,
    training(...saves, save(7, 'loose'), save(8, 'model/last'), 'ln -s ../kept/1 model/best'),
    {
      'other/plan.yaml': { name: 'other', inputs: ['../kept/2', 'links'], stages: { use: { run: 'true' } } },
      'other/links/note': '',
    },
  );
  const status = await played(box);
  symlinkSync(box.path('kept/3/weights'), box.path('other/links/start'));
  await played(box, 'other/plan.yaml');
  box.write('kept/4/weights', 'state 0');
  rmSync(box.path('kept/5/weights'));

  const result = await collect(box, status, { keepCheckpoints: 0 });

  t.deepEqual(
    result.garbage.map(({ step }) => step),
    [6],
  );
  const expected = [
    /model\/best as an output/,
    /run other .* \.\.\/kept\/2 as an input/,
    /run other .* links as an input/,
    /altered/,
    /missing/,
    null,
    /not under `keep`/,
    /model as an output/,
  ];
  for (const [index, why] of expected.entries()) if (why) t.regex(reasons(result)[index + 1], why);
  t.deepEqual(readdirSync(box.path('kept')), ['1', '2', '3', '4', '5']);
  t.true(box.exists('loose') && box.exists('model/last'));
});

test('an unfinished run loses only its recovery/, and one with no output never its last checkpoint', async (t) => {
  const box = given(t, training(save(1), save(2), 'echo half > model; exit 1'), {
    'bare.yaml': { stages: { train: { run: `${save(1, 'bare/1')}; ${save(2, 'bare/2')}`, keep: ['bare'] } } },
  });
  const [failed, bare] = [await played(box), await played(box, 'bare.yaml')];

  t.like(await collect(box, bare, { keepCheckpoints: 0 }), { garbage: { length: 1, 0: { step: 1 } } });
  t.true(box.exists('recovery'));
  t.like(await collect(box, failed, { keepCheckpoints: 0 }), {
    garbage: { length: 1, 0: { kind: 'recovery', holds: ['model'] } },
  });

  t.deepEqual(
    ['kept', 'bare'].map((path) => readdirSync(box.path(path))),
    [['1', '2'], ['2']],
  );
  t.false(box.exists('recovery'));
  t.deepEqual(
    (await findGarbage({ home: box.home })).flatMap(({ garbage }) => garbage),
    [],
  );
});

test('gc frees what --fresh replaced', async (t) => {
  const box = given(t, training('echo new > model'));
  await played(box);
  await box.json('run', 'plan.yaml', '--fresh');

  t.like(await box.json('gc', '--delete'), { bytes: 4 });
  t.false(box.exists('recovery'));
});

const release = (path) => `echo '{"type": "release", "path": "'${path}'"}' >> "$TRITIUM_EVENTS"`;
const awaiting = (file) => `until [ -e ${file} ]; do sleep 0.02; done`;

test('a release spares what was written there since, and what another run has frozen', async (t) => {
  const box = given(
    t,
    training(
      save(1),
      save(2),
      save(3),
      save(4),
      awaiting('go'),
      'printf newer > kept/1/weights',
      ...['kept/1', 'kept/2', 'kept/3'].map(release),
      'touch model',
    ),
    { 'other/plan.yaml': { inputs: ['../kept/2'], stages: { use: { run: 'true' } } } },
  );
  const { status } = await submitted(box);
  await until(() => box.events('checkpoint.saved').length === 4);
  await played(box, 'other/plan.yaml');

  box.write('go', '');

  t.like(await new Client({ home: box.home }).follow(status.id), { stages: [{ checkpoints: [4] }] });
  t.deepEqual([readdirSync(box.path('kept')), box.read('kept/1/weights')], [['1', '2', '4'], 'newer']);
  t.like(await verifyHome(new Home(box.home, {})), { ok: true });
  t.regex(reasons(await collect(box, status))[4], /the stage chose to keep it/);
});

test('a stage may release a checkpoint, which is then pruned on the record', async (t) => {
  const box = given(
    t,
    training(
      save(1),
      save(10),
      save(2, 'kept/2/deep/weights'),
      release('kept/1'),
      release('$PWD/kept/2/'),
      release('../x'),
      'touch model',
    ),
  );

  t.like(await played(box), { state: 'completed', stages: [{ checkpoints: [10] }] });

  t.deepEqual(readdirSync(box.path('kept')), ['10']);
  t.regex(box.events('spool.rejected')[0].data.reason, /inside the run's folder/);
  t.like(await verifyHome(new Home(box.home, {})), { ok: true, runs: [{ pruned: { checkpoints: 2 } }] });
});
