/** Changing one's mind keeps what was paid for: `amend --keep`, the question on a terminal, and amending back. */
import { rmSync } from 'node:fs';
import test from 'ava';
import { given, run, stageStates, started } from '../../support/plans.js';
import { until } from '../../support/sandbox.js';
import {
  allow,
  checkedThrough,
  modelOf,
  stepping,
  steppingPlan,
  TRAINER,
} from '../../support/stepping-plan.js';
import { Terminal } from '../cli/terminal.js';

const amend = (box, ...flags) => box.json('amend', '.', '--reason', 'a change of mind', ...flags);

async function completed(t, train) {
  const box = stepping(t, train);
  allow(box, 1, 2, 3, 4);
  t.is((await run(box)).status, 0);
  return box;
}

async function statementOf(box, path) {
  await box.json('audit', 'export', '.', '--output', `${box.events().length}.bundle`);
  const { envelope } = box.events('run.attested').findLast(({ data }) => data.path === path).data;
  const { payload } = JSON.parse(box.reading((reader) => reader.blob(envelope)));
  return JSON.parse(Buffer.from(payload, 'base64')).predicate.buildDefinition;
}

test.serial(
  'a typo in the last line costs no step, and the record says which code made which part',
  async (t) => {
    const box = stepping(t);
    box.write('src/train.sh', TRAINER.replace('cat ck/', 'caat ck/'));
    allow(box, 1, 2, 3, 4);
    t.is((await run(box)).status, 1);
    box.write('src/train.sh', TRAINER);
    t.regex((await box.tritium('amend', '.', '--dry-run')).stdout, /add --keep train/);
    t.like(await amend(box, '--keep', 'train'), { kept: ['train'], reset: [] });
    t.is((await run(box)).status, 0);
    t.deepEqual(box.lines('steps'), ['1', '2', '3', '4']);

    const [withTypo, without] = box.events('input.frozen').map(({ data }) => data.digest);
    const part = new RegExp(`stage train kept its work up to step 4 .*a change of mind[^]*src ${withTypo}`);
    t.regex((await box.tritium('verify')).stdout, part);
    const why = (await box.tritium('audit', 'why', 'score')).stdout;
    t.regex(why, part);
    t.true(why.includes(without));
    await box.json('report', '.', '--output', 'report.html');
    t.regex(box.read('report.html'), part);
    const { resolvedDependencies } = await statementOf(box, 'score');
    t.deepEqual(
      resolvedDependencies
        .filter(({ name }) => name === 'src')
        .map(({ digest }) => `blake3:${digest.tritiumFolder}`),
      [withTypo, without],
    );
    t.true((await box.json('verify')).ok);
  },
);

test.serial(
  'a sealed stage that is kept keeps what it was made from, and is credited to its old command',
  async (t) => {
    const plan = (word) => ({
      inputs: ['notes'],
      stages: {
        prepare: { run: 'echo rows > data; echo prepare >> ran', outputs: ['data'] },
        train: {
          each: { seed: [1, 2] },
          run: `echo ${word} > model{{seed}}; echo train >> ran`,
          outputs: ['model{{seed}}'],
          deterministic: true,
        },
        score: { run: 'cat model1 notes > score; echo score >> ran', outputs: ['score'] },
      },
    });
    const box = given(t, plan('old'), { notes: 'one' });
    await run(box);
    box.write('plan.yaml', plan('new'));
    box.write('notes', 'two');
    t.like(await amend(box, '--keep', 'train'), {
      kept: ['prepare', 'train[1]', 'train[2]'],
      reset: ['score'],
    });
    await run(box);
    t.is(box.read('score'), 'old\ntwo');
    const { externalParameters, resolvedDependencies } = await statementOf(box, 'model1');
    t.regex(externalParameters.run, /^echo old/);
    t.deepEqual(
      resolvedDependencies
        .filter(({ name }) => name === 'notes')
        .map(({ digest }) => `blake3:${digest.blake3}`),
      [box.events('input.frozen')[0].data.digest],
    );
    t.is((await box.tritium('audit', 'replay', '.')).status, 6);

    box.write('plan.yaml', plan('old'));
    box.write('notes', 'one');
    t.like(await amend(box), { reset: ['score'], restored: ['score'] }, 'undoing the change needs no --keep');
    t.is((await run(box)).status, 0);
    t.is(box.read('score'), 'old\none');
    t.deepEqual(box.lines('ran'), ['prepare', 'train', 'train', 'score', 'score']);
    t.true((await box.json('verify')).ok);
  },
);

test.serial('what cannot be kept is refused, and nothing is recorded', async (t) => {
  const box = await completed(t);
  const refusal = async (...keep) => {
    const { status, stderr } = await box.tritium('amend', '.', '--reason', 'x', '--keep', ...keep);
    t.is(status, 2);
    return stderr;
  };
  t.regex(await refusal('train'), /make the change first/);
  box.write('plan.yaml', steppingPlan({ outputs: ['model', 'extra'] }));
  t.regex(await refusal('trian'), /has no stage trian; .*train/);
  t.regex(await refusal('train'), /stage train cannot be kept: it has finished, and its `outputs` changed/);
  t.regex(await refusal('score'), /stage train cannot be kept/);
  t.deepEqual(box.events('run.amended'), []);
});

test.serial(
  'amending back restores seals from recovery/, to and fro, unless they were altered there',
  async (t) => {
    const box = await completed(t);
    const switchTo = (data) => (box.write('src/data.txt', data), amend(box));
    await switchTo('other');
    await run(box);
    box.write('src/data.txt', 'good');
    t.deepEqual((await box.json('amend', '.', '--dry-run')).restored, ['train', 'score']);
    for (const data of ['good', 'other', 'good']) {
      t.deepEqual((await switchTo(data)).restored, ['train', 'score']);
      t.is(box.read('model'), modelOf(data, data, data, data));
      t.is(box.read('ck/4'), `4 ${data}\n`);
    }
    t.is((await run(box)).status, 0);
    t.is(box.lines('starts').length, 2);
    t.deepEqual(box.status().stages[0].checkpoints, [1, 2, 3, 4]);
    t.true((await box.json('verify')).ok);
    const [first] = box.events('stage.sealed');
    t.regex(
      (await box.tritium('audit', 'why', 'model')).stdout,
      new RegExp(`stage train .* event ${first.seq},`),
    );

    box.write(box.events('recovery.moved').findLast(({ data }) => data.path === 'model').data.to, 'altered');
    t.deepEqual((await switchTo('other')).restored, []);
    t.deepEqual(stageStates(box), { train: 'pending', score: 'pending' });
    t.is((await run(box)).status, 0);
    t.is(box.read('model'), modelOf('other', 'other', 'other', 'other'));
  },
);

test.serial(
  'amending back restores the checkpoints of an unfinished stage, less any that are gone',
  async (t) => {
    const box = stepping(t);
    allow(box, 1, 2);
    await started(box);
    await checkedThrough(box, 2);
    await box.tritium('pause', '.');
    box.write('src/data.txt', 'other');
    await amend(box);
    await started(box, 2);
    await box.tritium('pause', '.');
    rmSync(box.path(box.events('recovery.moved')[0].data.to, '2'));
    box.write('src/data.txt', 'good');
    t.deepEqual((await amend(box)).restored, ['train']);
    t.deepEqual(box.status().stages[0].checkpoints, [1]);
    const before = box.lines('steps').length;
    allow(box, 3, 4);
    t.is((await run(box)).status, 0);
    t.deepEqual(box.lines('steps').slice(before), ['2', '3', '4']);
    t.is(box.read('model'), modelOf('good', 'good', 'good', 'good'));
  },
);

test.serial('on a terminal, an amendment asks before it voids sealed work, and only then', async (t) => {
  const box = await completed(t);
  const terminal = new Terminal(box, ['bash', '--norc'], { columns: 200, rows: 40 });
  await terminal.shows(/^\$$/);
  box.write('plan.yaml', steppingPlan({}, { budget: '1h' }));
  t.regex(await terminal.enter('tritium amend . --reason time'), /was amended/);

  box.write('src/data.txt', 'other');
  terminal.type('clear; tritium amend . --reason data; echo status $?', 'Enter');
  await terminal.shows(/voids the seals or checkpoints of train, score[^]*Amend it\? \[y\/N\]$/);
  terminal.type('', 'Enter');
  await terminal.shows(/nothing was amended\nstatus 7/);
  t.is(box.events('run.amended').length, 1);
  terminal.type('clear; tritium amend . --reason data; echo status $?', 'Enter');
  await terminal.shows(/\[y\/N\]$/);
  terminal.type('y', 'Enter');
  await terminal.shows(/was amended[^]*status 0/);
  t.deepEqual(stageStates(box), { train: 'pending', score: 'pending' });
});

/** `tune` goes on from its own checkpoint if it finds one, and then fails unless `fixed` exists. */
function sharingKeep({ pre = 'a', rate = '1' } = {}) {
  return {
    inputs: ['notes'],
    stages: {
      pre: {
        run: `mkdir -p ck base; echo ${pre} > ck/pre; cp notes base/notes`,
        keep: ['ck'],
        outputs: ['base'],
      },
      tune: {
        run: `mkdir -p ck; [ -e ck/tune ] || echo ${rate} $(cat notes) > ck/tune; [ -e fixed ]; cp ck/tune model`,
        keep: ['ck'],
        outputs: ['model'],
      },
    },
  };
}

test.serial('a shared `keep` does not come back while it holds work that stays void', async (t) => {
  const box = given(t, sharingKeep(), { notes: 'one', fixed: '' });
  await run(box);
  box.write('plan.yaml', sharingKeep({ pre: 'b', rate: '2' }));
  await amend(box);
  box.write('plan.yaml', sharingKeep({ rate: '2' }));
  t.deepEqual((await amend(box)).restored, ['pre']);
  t.is((await run(box)).status, 0);
  t.is(box.read('model'), '2 one\n');
});

test.serial(
  'an unfinished stage is kept with those that share its `keep`, and its needed outputs are on record',
  async (t) => {
    const box = given(t, sharingKeep(), { notes: 'one' });
    t.is((await run(box)).status, 1);
    box.write('notes', 'two');
    box.write('fixed', '');
    t.deepEqual((await amend(box, '--keep', 'tune')).kept, ['pre', 'tune']);
    t.is((await run(box)).status, 0);
    t.is(box.read('model'), '1 one\n');
    const { path, digest } = box.events('evidence.recorded')[0].data;
    t.deepEqual((await box.json('verify')).runs[0].kept[1].needed, [{ path, digest }]);
  },
);

test.serial("clearing a reset stage's `keep` leaves what a standing seal links to", async (t) => {
  const plan = (rate) => {
    const { stages } = sharingKeep({ rate });
    return {
      stages: { ...stages, pre: { ...stages.pre, run: `${stages.pre.run}; ln -s ../ck/pre base/w` } },
    };
  };
  const box = given(t, plan('1'), { notes: 'one', fixed: '' });
  await run(box);
  box.write('plan.yaml', plan('2'));
  await amend(box);
  t.is((await run(box)).status, 0);
  t.deepEqual([box.read('model'), box.read('base/w')], ['2 one\n', 'a\n']);
});

test.serial(
  '--keep is refused where there is nothing to keep, and kept work that was then voided comes back',
  async (t) => {
    const plan = (last) => ({
      stages: { train: { run: `echo $$ >> starts; echo w > model; ${last}`, outputs: ['model'] } },
    });
    const box = given(t, plan('exit 1'));
    const change = (last, ...flags) => (
      box.write('plan.yaml', plan(last)),
      box.tritium('amend', '.', '--reason', 'x', ...flags)
    );
    await run(box);
    t.regex((await change(': 1', '--keep', 'train')).stderr, /it has no seal, checkpoint or file.*recovery/);
    await change(': 1');
    await run(box);
    await change(': 2', '--keep', 'train');
    await change(': 3');
    t.regex(
      (await change(': 4', '--keep', 'train')).stderr,
      /an amendment has voided its work; put the plan and inputs back/,
    );
    await change(': 1');
    t.is((await run(box)).status, 0);
    t.is(box.lines('starts').length, 2);
    t.true((await box.json('verify')).ok);
  },
);

test.serial(
  'keeping regretted work says that the finished model can still come back, and it does',
  async (t) => {
    const box = await completed(t);
    rmSync(box.path('go3'));
    box.write('src/data.txt', 'other');
    await amend(box);
    await started(box, 2);
    await until(() => box.lines('steps').length === 6);
    await box.tritium('pause', '.');
    box.write('src/data.txt', 'good');
    const preview = (await box.tritium('amend', '.', '--dry-run')).stdout;
    t.regex(preview, /would get back the work .*: train, score\nThe newer work of train would move/);
    t.notRegex(preview, /--keep/);

    const kept = await box.tritium('amend', '.', '--keep', 'train', '--reason', 'undo');
    t.regex(kept.stdout, /Finished work of train, score .* amend again without --keep/);
    t.deepEqual((await amend(box)).restored, ['train', 'score']);
    t.is(box.read('model'), modelOf('good', 'good', 'good', 'good'));
    t.true((await box.json('verify')).ok);
  },
);
