import test from 'ava';
import { Client, planSubmission } from 'tritium';
import { flipByte, given, run, stageStates } from '../../support/plans.js';

function planWith({ select, holdout = 'test/', ...stages } = {}) {
  return {
    inputs: ['scores/'],
    holdout: [holdout],
    stages: {
      dev: {
        each: { rate: ['slow', "it's fast", 'wild'] },
        run: 'cp scores/{{rate}} dev/{{rate}}.json',
        outputs: ['dev/{{rate}}.json'],
      },
      choose: { select: { among: 'dev', lowest: 'loss', ...select }, outputs: ['choice.json'] },
      score: { run: `echo {{choose}} / {{choose.rate}} >> tested`, inputs: [holdout] },
      summary: { run: 'cp "$TRITIUM_RESUME" resume.json' },
      ...stages,
    },
  };
}

const FILES = {
  'scores/slow': '{"loss": 2, "math": 0.8}',
  "scores/it's fast": '\ufeff{"loss": 1.5e0, "math": 0.7}\r\n',
  'scores/wild': '{"loss": NaN, "math": 0.9}',
  'test/de.tsv': 'Frage\n',
  'test/en.tsv': 'question\n',
  'test/empty': '',
};
const WITHIN = (margin) => ({
  provided: { figure: 'math', baseline: 'dev[slow]', at_most_below: margin },
});

const choiceOf = (box) => JSON.parse(box.read('choice.json'));
const countsOf = (box, folder = '.') => {
  const { looks, runs, selections } = JSON.parse(box.read(`${folder}/resume.json`)).holdouts[0];
  return [looks, runs, selections];
};

test.serial(
  'a choice is sealed and used, and neither an amendment nor --fresh takes a look back',
  async (t) => {
    const box = given(t, planWith({ select: WITHIN(0.1) }), FILES);

    await box.json('run', 'plan.yaml');

    t.deepEqual(box.lines('tested'), ["dev[it's fast] / it's fast"]);
    t.like(choiceOf(box), {
      values: { rate: "it's fast" },
      score: 1.5,
      accepted: true,
      prior_looks: 0,
      candidates: [{ qualifies: true }, { qualifies: true }, { score: null, second: 0.9, qualifies: false }],
      evidence: box
        .status()
        .stages.slice(0, 3)
        .map(({ outputs }) => outputs[0]),
    });
    t.deepEqual(countsOf(box), [1, 1, 1]);

    box.write('plan.yaml', planWith({ select: WITHIN(0.05) }));
    t.is((await run(box)).status, 3, 'another rule is no longer the frozen plan');
    const { changes, reset } = await box.json('amend', '.', '--reason', 'the test score was poor');
    const { stderr } = await run(box);

    t.deepEqual(reset, ['choose', 'score', 'summary']);
    t.is(changes[0], 'the selection choose is undone after this run has seen the holdout test');
    t.regex(stderr, /choose chose dev\[slow\], after 1 earlier look at the holdout/);
    t.deepEqual(countsOf(box), [2, 1, 2]);

    await box.json('run', 'plan.yaml', '--fresh');

    t.is(choiceOf(box).prior_looks, 2);
    t.deepEqual(countsOf(box), [3, 2, 3]);
    t.is((await box.tritium('verify')).status, 0);
  },
);

test.serial('looks are found by content: renamed, inside a folder, or as an ordinary input', async (t) => {
  const box = given(t, planWith(), {
    ...FILES,
    ...Object.fromEntries(Object.entries(FILES).map(([name, text]) => [`second/${name}`, text])),
    'second/plan.yaml': planWith({ holdout: 'renamed.txt' }),
    'second/renamed.txt': FILES['test/de.tsv'],
    'third/plan.yaml': { inputs: ['data/'], stages: { peek: { run: 'true' } } },
    'third/data/train.tsv': FILES['test/de.tsv'],
    'unseen/empty': '',
    'unseen/fr.tsv': 'la question\n',
  });
  const ids = [];
  for (const folder of ['.', 'second', 'third']) ids.push((await box.json('run', `${folder}/plan.yaml`)).id);

  const { seen, ...counts } = await box.json('audit', 'looks', 'test/de.tsv');

  t.deepEqual(
    seen.map(({ run: id, stage, as, path }) => [id, stage, as, path]),
    [
      [ids[0], 'score', 'holdout', 'test/de.tsv'],
      [ids[1], 'score', 'holdout', 'renamed.txt'],
      [ids[2], 'peek', 'input', 'data/train.tsv'],
    ],
  );
  t.like(counts, { looks: 2, runs: 2, selections: 2 });
  t.deepEqual(countsOf(box, 'second'), [2, 2, 2]);
  t.regex((await box.tritium('audit', 'looks', 'test/en.tsv')).stdout, /score +holdout.*1 look by 1 run/s);
  t.like(await box.json('audit', 'looks', 'unseen'), { looks: 0, seen: [] });
});

test.serial('a retry is a look, and a swapped model is refused before the next', async (t) => {
  const score = { run: 'false', inputs: ['test/'], retries: 1 };
  const swap = { run: '[ ! -e swap ] || echo >> dev/slow.json', every_attempt: true, needs: [] };
  const box = given(t, planWith({ score: { ...score, needs: ['choose', 'swap'] }, swap }), FILES);
  t.is((await run(box)).status, 1);
  t.is(box.events('holdout.used').length, 2);

  box.write('swap', '');
  const { status, stderr } = await run(box);

  t.is(status, 3);
  t.regex(stderr, /dev\/slow\.json was altered/);
  t.is(box.events('holdout.used').length, 2);
});

test.serial(
  'a metric that is missing or not a number fails the selection, and the holdout stays unseen',
  async (t) => {
    const box = given(t, planWith(), FILES);
    const faults = {
      '{"Loss": 1}': /dev\/slow\.json has no loss \(did you mean Loss\?\)/,
      '{"loss": "1"}': /loss in dev\/slow\.json is not a number/,
      '{"loss": 1,\n"loss": 2}': /dev\/slow\.json:2: the key "loss" has two values/,
    };

    for (const [text, message] of Object.entries(faults)) {
      box.write('scores/slow', text);
      const { status, stderr } = await run(box, '--fresh');
      t.is(status, 1);
      t.regex(stderr, message);
    }

    t.like(stageStates(box), { choose: 'failed', score: 'pending' });
    t.deepEqual(box.events('holdout.used'), []);
  },
);

test.serial("the daemon refuses a program's early use of a holdout, and an edited holdout", async (t) => {
  const box = given(t, planWith(), FILES);
  await box.json('run', 'plan.yaml');
  const submission = planSubmission(box.path('plan.yaml'));
  submission.plan.stages[0].inputs.push('test');

  await t.throwsAsync(new Client({ home: box.home }).submit(submission, { fresh: true }), {
    message: /names the holdout test before the selection/,
  });
  flipByte(box.path('test/en.tsv'));
  t.is((await run(box)).status, 3);
});
