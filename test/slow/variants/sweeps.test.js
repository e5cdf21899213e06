import test from 'ava';
import { given, run, stageStates } from '../../support/plans.js';

/** A member notes its start, fails while `broken-X` exists, and scores its own value. */
const MEMBER = 'echo {{x}} >> starts; [ ! -e broken-{{x}} ]; echo \'{"score": {{x}}}\' > {{x}}.json';

function sweep(values, keys = {}, more = {}) {
  return {
    stages: {
      train: { each: { x: values }, run: MEMBER, outputs: ['{{x}}.json'], ...keys },
      choose: { select: { among: 'train', highest: 'score' }, outputs: ['best.json'] },
      final: { run: 'echo final >> starts; echo {{choose.x}} > final', outputs: ['final'] },
    },
    ...more,
  };
}

/** Runs the plan, and returns its result with the stages that this command started. */
async function runNoting(box) {
  box.write('starts', '');
  return { ...(await run(box)), started: box.lines('starts') };
}

test.serial(
  'a sweep chooses among its survivors, retries only what failed, and grows by a value',
  async (t) => {
    const optional = { optional: true };
    const box = given(t, sweep([1, 3], optional), { 'broken-1': '', 'broken-3': '' });

    const none = await runNoting(box);
    t.like(none, { status: 1, started: ['1', '3'] });
    t.regex(none.stderr, /^choose failed: cannot select: every candidate failed/m);

    box.write('plan.yaml', sweep([1, 2, 3], optional));
    const first = await runNoting(box);
    t.like(first, { status: 0, started: ['1', '2', '3', 'final'] }, first.stderr);
    t.regex(first.stdout, /completed without train\[1\], train\[3\]/);
    t.like(stageStates(box), { 'train[1]': 'failed', 'train[2]': 'sealed', final: 'sealed' });
    const scores = JSON.parse(box.read('best.json')).candidates.map(({ score }) => score);
    t.deepEqual(scores, [null, 2, null]);
    const { stdout: screen } = await box.tritium('status', 'work');
    t.regex(screen, /train\[3\] +failed .*exited with status 1/);
    t.regex(screen, /tritium run plan.yaml +# retry/);
    t.is((await box.tritium('audit', 'attest', 'work')).status, 0);

    t.like(await runNoting(box), { status: 0, started: ['1', '3'] });

    await box.spawn('rm', ['broken-3']).done;
    t.like(await runNoting(box), { status: 0, started: ['1', '3', 'final'] });
    t.is(box.read('final'), '3\n');
    const moved = box.events('recovery.moved').findLast(({ data }) => data.path === 'final');
    t.is(box.read(moved.data.to), '2\n');

    const exported = await box.tritium('audit', 'export', 'work', '--output', '../run.bundle');
    t.is(exported.status, 0, exported.stderr);
    for (const subject of [[], ['../run.bundle', '--key', (await box.json('audit', 'key')).key]]) {
      const verified = await box.tritium('verify', ...subject);
      t.is(verified.status, 0, verified.stdout + verified.stderr);
      t.regex(verified.stdout, /it did without train\[1\]$/m);
    }
  },
);

test.serial(
  'members that ran in order keep their seals when the sweep gains a value or becomes optional',
  async (t) => {
    const plan = (values, keys) => sweep(values, keys, { inputs: ['code'] });
    const box = given(t, plan([1, 3, 4, 5]), { 'broken-4': '', code: 'a' });
    t.like(await runNoting(box), { status: 1, started: ['1', '3', '4'] });

    box.write('plan.yaml', plan([1, 2, 3, 4, 5]));
    box.write('code', 'b');
    t.like(await runNoting(box), { status: 3, started: [] }, 'an edit does not slip in beside a value');
    t.deepEqual(box.events('run.amended'), []);
    box.write('code', 'a');
    t.like(await runNoting(box), { status: 1, started: ['2', '4'] });
    t.is(box.events('run.amended')[0].data.reason, 'values were added to `each`: train[2]');

    box.write('plan.yaml', plan([1, 2, 3, 4, 5], { optional: true }));
    t.like(await box.json('amend', 'work', '--reason', 'go on'), { reset: ['train[4]'] });
    t.like(await runNoting(box), { status: 0, started: ['4', '5', 'final'] });

    await box.json('gc', 'work', '--delete', '--copies', 'all');
    const stored = box.events('sources.stored').length;
    t.like(await runNoting(box), { status: 0, started: ['4'] });
    t.is(box.events('sources.stored').length, stored + 1, 'a retry stores the sources that were given up');

    box.write('code', 'b');
    await box.json('amend', 'work', '--keep', 'train', '--reason', 'a fix');
    t.like(await runNoting(box), { status: 0, started: ['4', 'final'] });
    t.is((await box.tritium('verify')).status, 0);
  },
);

test.serial('after a look at the holdout, only an amendment retries a candidate or adds one', async (t) => {
  const plan = (values) => {
    const written = sweep(values, { optional: true }, { holdout: ['test.txt'] });
    written.stages.final.inputs = ['test.txt'];
    return written;
  };
  const box = given(t, plan([1, 2]), { 'broken-2': '', 'test.txt': 'secret' });
  t.like(await runNoting(box), { status: 0, started: ['1', '2', 'final'] });
  await box.spawn('rm', ['broken-2']).done;

  const held = await runNoting(box);
  t.like(held, { status: 0, started: [] });
  t.regex(held.stderr, /does not retry train\[2\], since .* after the holdout test.txt was seen/);
  box.write('plan.yaml', plan([1, 2, 3]));
  t.like(await runNoting(box), { status: 3, started: [] });

  box.write('plan.yaml', plan([1, 2]));
  const { changes } = await box.json('amend', 'work', '--reason', 'a bad node');
  t.regex(changes[0], /retries train\[2\].*although this run has seen the holdout test.txt/);
  t.like(await runNoting(box), { status: 0, started: ['2', 'final'] });
  t.like(JSON.parse(box.read('best.json')), { chosen: 'train[2]', prior_looks: 1 });
  t.is((await box.tritium('verify')).status, 0);
});
