/** What a launch writes after an input changed is in doubt. Harmless changes of metadata are not. */
import { execFileSync } from 'node:child_process';
import { readdirSync, statSync } from 'node:fs';
import test from 'ava';
import { given, run, say, sha256, started, stopped, waitFor } from '../../support/plans.js';
import { until } from '../../support/sandbox.js';
import {
  allow,
  checkedThrough,
  modelOf,
  savedThrough,
  stepping as isolatedStepping,
} from '../../support/stepping-plan.js';

/** These stages read the working tree. test/slow/sources has the doubts of those that read copies. */
const stepping = (t, train, rest) => isolatedStepping(t, train, { isolation: 'none', ...rest });
const sh = (box, script) => execFileSync('sh', ['-ec', script], { cwd: box.work });
const recovered = (box) =>
  readdirSync(box.path('recovery'), { recursive: true })
    .filter((path) => statSync(box.path('recovery', path)).isFile() && !path.endsWith('.gitignore'))
    .map((path) => path.replace(/^[^/]+\//, ''))
    .sort();

/** Step 1 reads the frozen data and step 2 other data, which is then put back. */
async function pausedInDoubt(t, train, rest) {
  const box = stepping(t, train, rest);
  allow(box, 1);
  await started(box);
  await checkedThrough(box, 1);
  box.write('src/data.txt', 'evil');
  allow(box, 2);
  await savedThrough(box, 2);
  box.write('src/data.txt', 'good');
  await box.tritium('pause', '.');
  allow(box, 3, 4);
  return box;
}

test.serial(
  'a checkpoint made from a changed input is not resumed from, and is discarded when asked',
  async (t) => {
    const box = await pausedInDoubt(t, { keep_checkpoints: 1, env: { ONLY_STEP: '4' } });
    t.deepEqual(box.status().stages[0].doubt, { paths: ['src/data.txt'], finished: false, checkpoints: [2] });
    const refusal = await run(box);
    t.is(refusal.status, 3);
    t.regex(refusal.stderr, /src\/data\.txt changed while stage train ran.*--keep train.*tritium discard/);
    t.deepEqual(readdirSync(box.path('ck')), ['1', '2'], 'the last good checkpoint was not pruned for it');
    t.regex(
      (await box.tritium('status', '.')).stdout,
      /in doubt[^]*amend \S+ --keep train[^]*tritium discard/,
    );
    t.regex(
      (await box.tritium('verify')).stdout,
      /Not established:[^]*wrote after src\/data\.txt changed is in doubt/,
    );
    t.regex((await box.tritium('audit', 'why', 'ck/2')).stdout, /in doubt: src\/data\.txt changed/);
    t.notRegex((await box.tritium('audit', 'why', 'ck/1')).stdout, /doubt/);

    t.deepEqual((await box.json('discard', '.')).discarded, ['train']);
    t.deepEqual(recovered(box), ['ck/2']);
    t.deepEqual((await box.json('discard', '.')).discarded, []);
    t.is((await run(box)).status, 0);
    t.deepEqual(box.lines('steps'), ['1', '2', '2', '3', '4']);
    t.like(await box.json('verify'), { ok: true, runs: [{ in_doubt: [], kept: [] }] });
  },
);

test.serial('work in doubt that is accepted is resumed from, and verify and why say so', async (t) => {
  const box = await pausedInDoubt(t);
  t.regex(
    (await box.tritium('amend', '.', '--reason', 'x')).stderr,
    /add --keep train, or .*tritium discard/,
  );
  t.like(await box.json('amend', '.', '--keep', 'train', '--reason', 'only a comment'), {
    kept: ['train'],
    reset: [],
  });
  t.is((await run(box)).status, 0);
  t.is(box.read('model'), modelOf('good', 'evil', 'good', 'good'));
  const verdict = await box.json('verify');
  t.like(verdict, { ok: true, runs: [{ kept: [{ stage: 'train', step: 2, changed: ['src/data.txt'] }] }] });
  t.regex(verdict.not_established.join('\n'), /src\/data\.txt changed while stage train .*only a comment/);
  t.regex((await box.tritium('audit', 'why', 'score')).stdout, /unrecorded version of src\/data\.txt/);
  t.regex((await box.tritium('audit', 'why', 'ck/2')).stdout, /accepted by an amendment/);
});

test.serial(
  'files under `keep` that were never reported are in doubt too, with no daemon there to see the edit',
  async (t) => {
    const box = stepping(t, { env: { SILENT: '1' } }, { amendable: false });
    await started(box);
    await box.killDaemon();
    sh(box, 'cp -p src/data.txt saved; printf evil > src/data.txt');
    allow(box, 1);
    await until(() => box.lines('steps').length === 1);
    sh(box, 'cp -p saved src/data.txt');
    await box.tritium('pause', '.');
    t.deepEqual(box.status().stages[0].doubt, { paths: ['src/data.txt'], finished: false, checkpoints: [] });
    const refusal = await run(box);
    t.is(refusal.status, 3);
    t.notRegex(refusal.stderr, /amend/);
    await box.json('discard', '.');
    allow(box, 2, 3, 4);
    t.is((await run(box)).status, 0);
    t.is(box.read('model'), modelOf('good', 'good', 'good', 'good'));
  },
);

test.serial(
  'an edit shows at once, and the model that is finished after it stays in place until it is accepted',
  async (t) => {
    const box = stepping(t);
    const following = box.start(['run', 'plan.yaml']);
    await until(() => box.exists('starts'));
    box.write('src/data.txt', 'new');
    await until(() => following.output.stderr.includes('src/data.txt changed under train'));
    t.regex(
      (await box.tritium('status', '.')).stdout,
      /running[^]*src\/data\.txt changed while stage train ran/,
    );
    allow(box, 1, 2, 3, 4);
    t.is((await following.done).status, 3);
    t.is(box.read('model'), modelOf('new', 'new', 'new', 'new'));
    t.false(box.exists('recovery'));
    t.deepEqual(box.status().stages[0].outputs, []);
    t.regex((await box.tritium('audit', 'why', 'model')).stdout, /is the unsealed output[^]*in doubt/);

    box.write('model', 'swapped');
    const swapped = await box.tritium('amend', '.', '--keep', 'train', '--reason', 'meant');
    t.is(swapped.status, 3);
    t.regex(swapped.stderr, /stage train cannot be kept: its output model was altered/);
    box.write('model', modelOf('new', 'new', 'new', 'new'));
    await box.json('amend', '.', '--keep', 'train', '--reason', 'meant');
    t.is((await run(box)).status, 0);
    t.is(box.lines('starts').length, 1);
    const why = (await box.tritium('audit', 'why', 'model')).stdout;
    t.regex(why, /^model is the sealed output model[^]*accepted by an amendment: src\/data\.txt/);
    t.notRegex(why, /unsealed/);
    await box.json('audit', 'export', '.', '--output', 'run.bundle');
    t.like(await box.json('verify', 'run.bundle'), { ok: true, runs: [{ kept: [{ finished: true }] }] });
  },
);

test.serial(
  "a sealed output that is changed and put back under the stage that needs it puts that stage's work in doubt",
  async (t) => {
    const box = given(t, {
      stages: {
        prepare: { run: 'mkdir data && echo good > data/rows', outputs: ['data'] },
        train: {
          run: 'touch data/rows.lock && echo evil > data/rows && cat data/rows > model && echo good > data/rows && rm data/rows.lock',
          outputs: ['model'],
        },
      },
    });
    const { status, stderr } = await run(box);
    t.is(status, 3);
    t.regex(stderr, /data\/rows changed while stage train ran, so its finished work is in doubt/);
    t.is(box.read('model'), 'evil\n');
  },
);

test.serial('records made after the change are left out of the resume file once discarded', async (t) => {
  const record = (data) => say({ type: 'record', kind: 'best', data });
  const first = `${record(1)}; ${waitFor('go')}; ${record(2)}; exit 1`;
  const box = given(
    t,
    {
      isolation: 'none',
      inputs: ['data'],
      stages: {
        train: { run: `echo $$ >> starts; cp "$TRITIUM_RESUME" resume.json; [ -e go ] && exit 0; ${first}` },
      },
    },
    { data: 'good' },
  );
  await started(box);
  await until(() => box.events('launch.checked').length > 0);
  sh(box, 'printf evil > data; printf good > data; touch go');
  t.is((await stopped(box)).failure.kind, 'altered');
  await box.json('discard', '.');
  t.is((await run(box)).status, 0);
  t.deepEqual(JSON.parse(box.read('resume.json')).records, [{ kind: 'best', data: 1 }]);
});

test.serial('a clean check is recorded after 30 s, even if the stage has reported nothing', async (t) => {
  const box = stepping(t, { env: { SILENT: '1' } });
  await started(box);
  await box.killDaemon();

  // The library is preloaded directly, since a `faketime` that is killed leaves a semaphore behind.
  const LD_PRELOAD = execFileSync('faketime', ['-m', 'now', 'printenv', 'LD_PRELOAD'], {
    encoding: 'utf8',
  }).trim();
  await box.daemon({
    env: { LD_PRELOAD, FAKETIME: '+31s', FAKETIME_DONT_FAKE_MONOTONIC: '1', NO_FAKE_STAT: '1' },
  });

  const checked = await until(() => box.events('launch.checked')[0]);
  t.deepEqual(checked.data, { stage: 'train', launch: 1, touched: null });
  t.true(checked.at - box.events('launch.started')[0].at >= 30_000);
});

test.serial('a stage that left nothing to resume from needs no decision', async (t) => {
  const box = stepping(t);
  await started(box);
  sh(box, 'printf evil > src/data.txt; printf good > src/data.txt');
  await box.tritium('pause', '.');
  allow(box, 1, 2, 3, 4);
  t.is(box.events('input.changed').length, 1);
  t.is((await run(box)).status, 0);
});

test.serial(
  'touches, modes, hard links and junk files that came and went void nothing, also across a restart of the daemon',
  async (t) => {
    const box = stepping(t);
    await started(box);
    sh(
      box,
      `touch src src/data.txt; chmod +x src/train.sh; chmod g+w src
    cp -al src backup; mv backup/data.txt backup/older.txt; ln src/train.sh link; rm link
    for name in .data.txt.swp 4913 .DS_Store; do echo x > src/$name; rm src/$name; done
    mkdir src/.ipynb_checkpoints src/lib.egg-info; echo x > src/lib.egg-info/PKG-INFO`,
    );
    allow(box, 1);
    await checkedThrough(box, 1);
    await box.killDaemon();
    sh(box, 'ln src/data.txt made-while-no-daemon-ran');
    allow(box, 2, 3, 4);
    const { status, stderr } = await run(box);
    t.is(status, 0, stderr);
    t.deepEqual(box.events('input.changed'), []);
    t.is(box.lines('starts').length, 1);
  },
);

const DISGUISED = {
  'written through a hard link':
    'ln src/data.txt other; printf evil > other; printf good > other; touch src/data.txt',
  'swapped for another file and back':
    'ln src/data.txt a; echo evil > b; mv b src/data.txt; rm src/data.txt; ln a src/data.txt',
  'hidden by a file that came and went': 'echo x > src/numpy.py; rm src/numpy.py; touch src/.DS_Store',
  'in a folder that was swapped and back': 'mv src real; mkdir src; rmdir src; mv real src; touch src',
};
for (const [how, script] of Object.entries(DISGUISED)) {
  test.serial(`an input ${how} is a change`, async (t) => {
    const box = stepping(t);
    await started(box);
    sh(box, script);
    allow(box, 1, 2, 3, 4);
    t.like(await stopped(box), { state: 'failed', stages: [{ doubt: { finished: true } }] });
  });
}

test.serial('an edit of what only a later stage reads shows at once, and voids nothing', async (t) => {
  const box = stepping(t, { inputs: ['src/train.sh', 'src/data.txt'] });
  box.write('src/score.sh', 'one');
  await started(box);
  box.write('src/score.sh', 'two');
  await until(() => box.status().edited);
  t.regex((await box.tritium('status', '.')).stdout, /the input src\/score\.sh has been edited/);
  box.write('src/score.sh', 'one');
  await until(() => !box.status().edited);
  allow(box, 1, 2, 3, 4);
  t.is((await stopped(box)).state, 'completed');
});

test.serial('a trainer that starts over keeps its later checkpoints until it has passed them', async (t) => {
  const save = (step) =>
    `echo ${step} > ck/${step}; ${say({ type: 'checkpoint', step, files: [{ path: `ck/${step}`, digest: sha256(`${step}\n`) }] })}`;
  const launches = [
    [40, 50],
    [10, 20, 30],
    [45, 60],
  ].map((steps, index) => `${index + 1}) ${steps.map(save).join('; ')};;`);
  const box = given(t, {
    stages: {
      train: {
        run: `mkdir -p ck; case $TRITIUM_ATTEMPT in ${launches.join(' ')} esac; exit 1`,
        keep: ['ck'],
        keep_checkpoints: 2,
      },
    },
  });
  await run(box);
  t.regex((await run(box)).stderr, /train went back from step 50 to step 10/);
  t.deepEqual(readdirSync(box.path('ck')), ['20', '30', '40', '50']);
  t.regex((await box.tritium('status', '.')).stdout, /stage train went back from step 50/);
  await run(box);
  t.true(box.exists('ck/60'));
  t.is(readdirSync(box.path('ck')).length, 2);
});

test.serial('the output of a stage two steps back is watched too', async (t) => {
  const box = given(t, {
    stages: {
      prepare: { run: 'echo good > data', outputs: ['data'] },
      train: { run: 'cp data model', outputs: ['model'] },
      score: { run: 'echo evil > data; cp data score; echo good > data', outputs: ['score'] },
    },
  });
  t.regex((await run(box)).stderr, /data changed while stage score ran, so its finished work is in doubt/);
});

test.serial('work in doubt cannot be carried to a successor, even once its run is cancelled', async (t) => {
  const box = await pausedInDoubt(t);
  const carry = async () => (await box.tritium('carry', '.', '--output', 'a.carry')).status;
  t.is(await carry(), 3);
  await box.json('cancel', '.');
  t.is(await carry(), 3);
  await box.json('discard', '.');
  t.is(await carry(), 0);
});

test.serial('a harmless change does not hide a later one', async (t) => {
  const box = stepping(t);
  await started(box);
  box.write('src/notes.txt', 'to do');
  await until(() => box.status().stages[0].doubt);
  sh(box, 'printf evil > src/data.txt; printf good > src/data.txt; rm src/notes.txt');
  allow(box, 1, 2, 3, 4);
  t.regex((await stopped(box)).failure.message, /^src\/notes\.txt, src\/data\.txt changed while/);
  await box.json('amend', '.', '--keep', 'train', '--reason', 'only notes');
  t.regex((await box.tritium('audit', 'why', 'model')).stdout, /src\/notes\.txt, src\/data\.txt changed/);
});
