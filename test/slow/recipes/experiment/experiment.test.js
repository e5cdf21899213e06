/** The whole protocol on a tiny model, with the real trainer and gyms. It needs `tritium setup`. */
import { appendFileSync, cpSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import test from 'ava';
import { Client } from '../../../../dist/index.js';
import { readExperiment } from '../../../../dist/recipes/experiment/frozen.js';
import { defaultPython } from '../../../../dist/recipes/experiment/python/environments.js';
import { experimentSubmission } from '../../../../dist/recipes/experiment/submission.js';
import {
  fixture,
  preloadedPython,
  prepareCommand,
  wrappedPython,
} from '../../../recipes/experiment/support.js';
import { Customer } from '../../../support/customer.js';
import { inLongForm, IS_LONG } from '../../../support/long-form.js';
import { Sandbox, until } from '../../../support/sandbox.js';
import { sectionOf, textOf } from '../../../views/report/pages.js';

const SCHEDULE =
  `--device cpu --checkpoints 6,12 --checkpoint-interval 2 --learning-rate 2e-3 --beta 0.01 --lora-rank 8
  --train-tasks 16 --dev-tasks 32 --test-tasks 32 --dev-seeds 1,2 --test-seeds 3,4 --max-tokens 192 --math-max-tokens 8
  --math-margin 0.25`.split(/\s+/);
const RUN = ['experiment', 'run', '--plan', 'exp/experiment-plan.json'];
const PLAIN = [...RUN, '--gym', 'plain'];
const TIMEOUT_MS = 540_000;

const json = (box, name) => JSON.parse(box.read(`exp/${name}`));
const launches = (box) => box.events('launch.started').map(({ data }) => data.name);

let undisturbed;

function withOneThread(box) {
  box.env.OMP_NUM_THREADS = '1';
  return box;
}

/** A copy of the experiment as it was prepared, in a home of its own. */
function givenPrepared(t) {
  const box = withOneThread(new Sandbox(t));
  cpSync(undisturbed.path('prepared'), box.path('exp'), { recursive: true });
  return box;
}

test.before(async () => {
  undisturbed = withOneThread(new Sandbox({ teardown: () => undefined }));
  await undisturbed.json(...prepareCommand(undisturbed), ...SCHEDULE);
  cpSync(undisturbed.path('exp'), undisturbed.path('prepared'), { recursive: true });
});
test.after.always(() => undisturbed.remove());

test.serial('--qualification-only proves resuming on NeMo Gym, and leaves the run paused', async (t) => {
  const box = undisturbed;
  const { status, attempts } = await box.json(
    ...RUN,
    '--qualification-only',
    '--gym-python',
    defaultPython('gym'),
  );
  t.is(status, 'qualification_completed');
  t.like(attempts, [{ gym_python: defaultPython('gym'), gym: { front: 'nemo' } }]);
  t.is(box.status().state, 'paused');
  t.is(launches(box).at(-1), 'go-ahead');
  const proof = json(box, 'resume-qualification/proof.json');
  t.like(proof, { status: 'passed', adapter_changed_after_resume: true });
  t.like(proof.checkpoints, [{ resumed_from_step: 0 }, { resumed_from_step: 2 }]);
  t.is((await box.tritium(...RUN)).status, 2);
});

test.serial(
  'DEV reward rises with training, and only the baseline and the selected model see TEST',
  async (t) => {
    const box = undisturbed;
    t.like(await box.json(...RUN, '--resume'), { status: 'completed', release_eligible: false });
    const summary = json(box, 'summary/summary.json');
    t.log(box.read('exp/summary/summary.md'));
    t.true(summary.dev.candidates.at(-1).agent > summary.dev.baseline.agent + 0.05);
    t.true(summary.test.agent.interval[0] > 0);
    t.like(summary, {
      release_eligible: false,
      holdout: { prior_looks: 0, files: [{ looks: 2 }, { looks: 2 }] },
    });

    const tested = (label) =>
      json(box, `evaluation-plan/evaluations/${label}/test/agent-3/report.json`).model;
    t.is(tested('baseline').path, box.path('base'));
    t.deepEqual(tested('candidate'), summary.selected);
    t.true((await box.tritium('audit', 'looks', 'test.tsv')).stdout.includes(summary.experiment.run));
    const audit = await box.json(
      'audit',
      'merge',
      'base',
      `exp/${summary.selected.path}`,
      `exp/adapters/step${summary.selected_step}`,
    );
    t.is(audit.merged_sha256, summary.selected.sha256);
    t.like(await box.json('report', 'exp'), { runs: [{ verified: true }] });
    const { baseline, candidate, interval } = summary.test.agent;
    const [before, after, low, high] = [baseline, candidate, ...interval].map((each) => each.toFixed(3));
    t.regex(
      textOf(sectionOf(box.read('report.html'), 'results')),
      new RegExp(`Agent reward ${before} ${after} \\S+ \\+?${low} to \\+${high} `),
    );
    t.like((await box.json('verify')).runs[0].enforced, {
      key: 'hidden',
      holdouts: [{ protection: 'kept' }, { protection: 'kept' }],
    });
    t.like(json(box, 'selection/selection.json'), {
      selected: summary.selected,
      selected_step: summary.selected_step,
      dev_acceptance: summary.dev_acceptance,
    });
    const customer = await Customer.of(box, 'exp');
    const weights = { weights: 'model.safetensors', other: box.path('base/model.safetensors') };
    const verdict = await customer.checks(t, box.path('exp', summary.selected.path), weights);
    t.log(verdict);
    t.regex(
      verdict,
      /it is the candidate that was chosen[^]*base model +\S*base \(blake3:[^]*test data +2 looks/,
    );
    customer.receive(box.path(`exp/merged/step${summary.selected_step === 6 ? 12 : 6}`), 'runner-up');
    const runnerUp = await customer.verify('runner-up');
    t.is(runnerUp.status, 3);
    t.regex(runnerUp.stdout, /^Intact, but not what was chosen[^]*NOT the candidate that was chosen/);
    const submission = experimentSubmission(await readExperiment(box.path('exp')));
    await t.throwsAsync(
      new Client({ home: box.home }).amend(summary.experiment.run, submission, 'hindsight'),
      {
        message: /its plan forbids amendments/,
      },
    );
  },
);

/** Resumes the experiment until a stage has reached the point that `after` names, and holds it there. */
async function reach(box, stage, after) {
  const mark = box.path(`held-${stage}-${launches(box).length}`);
  const env = {
    NODE_OPTIONS: `--import ${fixture('hold-stage.js')}`,
    HOLD: JSON.stringify({ stage, after }),
    HOLD_MARK: mark,
  };
  const driver = box.start([...PLAIN, ...(box.exists('exp/.tritium') ? ['--resume'] : [])], { env });
  await until(
    () => {
      if (driver.child.exitCode !== null)
        throw new Error(`${stage} was not reached: ${driver.output.stderr}`);
      return box.exists(mark.slice(box.work.length));
    },
    stage,
    TIMEOUT_MS,
  );
  return driver;
}

/** A power cut, after which the run stays down until the test resumes it. */
async function cut(box) {
  await box.killEverything();
  await box.json('pause', 'exp');
  await box.killDaemon('SIGTERM');
}

async function expectRefusal(t, box, message, { env, upTo } = {}) {
  const before = launches(box).length;
  const metrics = box.events('stage.metric').length;
  const { status, stderr } = await box.start([...PLAIN, '--resume'], { env }).done;
  t.is(status, 3, stderr);
  t.regex(stderr, message);
  t.is(launches(box).slice(before).at(-1), upTo);
  t.is(box.events('stage.metric').length, metrics);
}

async function whileEdited(path, check) {
  const bytes = readFileSync(path);
  appendFileSync(path, ' ');
  await check();
  writeFileSync(path, bytes);
}

async function whileSwapped(path, other, check) {
  renameSync(path, `${path}.aside`);
  cpSync(other, path, { recursive: true });
  await check();
  rmSync(path, { recursive: true });
  renameSync(`${path}.aside`, path);
}

test.serial(
  `killed in ${IS_LONG ? 'every kind of stage' : 'its long stages'} and tampered with between, it ends as the undisturbed run did`,
  async (t) => {
    t.timeout(3 * TIMEOUT_MS);
    const box = givenPrepared(t);
    // The undisturbed run started a new Python for each stage, so a fork that differed from one would show.
    box.env.TRITIUM_PYTHON = wrappedPython(box, `${await preloadedPython(t)} -m tritium_experiment "$5"`);
    const at = (name) => box.path('exp', name);
    const killIn = async (stage, after) => {
      await reach(box, stage, after);
      await cut(box);
    };
    const killInShort = async (...stages) => {
      for (const stage of IS_LONG ? stages : []) await killIn(stage);
    };
    await killInShort('preflight');
    await killIn('qualify[resumed]', '"step":3');
    await killInShort('qualify[proof]', 'go-ahead', 'specify[baseline-dev]');
    await killIn('evaluate[baseline-dev]', '"kind":"report"');
    await whileEdited(at('evaluation-plan/evaluations/baseline/dev/agent-1/report.json'), () =>
      expectRefusal(t, box, /agent-1\/report\.json was changed/, { upTo: 'evaluate[baseline-dev]' }),
    );
    await expectRefusal(t, box, /device threads is 2, not 1/, {
      env: { OMP_NUM_THREADS: '2' },
      upTo: 'evaluate[baseline-dev]',
    });
    await killIn('train[6]', '"type":"checkpoint","step":4');
    await whileSwapped(
      at('training/interim/checkpoint-4'),
      at('resume-qualification/resumed/checkpoint-4'),
      () => expectRefusal(t, box, /checkpoint-4 is not the checkpoint that was sealed/, { upTo: 'train[6]' }),
    );
    await expectRefusal(t, box, /device threads is 2, not 1/, {
      env: { OMP_NUM_THREADS: '2' },
      upTo: 'train[6]',
    });
    await killInShort('merge[6]', 'audit[6]');

    const driver = await reach(box, 'train[12]', '"step":7');
    await box.kill(({ command, isGuard }) => !isGuard && command.includes('tritium_experiment.gym'));
    await until(() => box.events('launch.stopping').at(-1)?.data.launch === launches(box).length);
    await box.killStages();
    const { status, stderr } = await driver.done;
    t.is(status, 1);
    t.regex(stderr, /service gym died/);

    await whileSwapped(at('training/checkpoint-6'), at('training/interim/checkpoint-4'), () =>
      expectRefusal(t, box, /training\/checkpoint-6/),
    );
    for (const name of [
      'evaluation-plan/specifications/step6/dev/math-1.json',
      'evaluation-plan/evaluations/step6/dev/agent-2/report.json',
      'sources/python/tritium_experiment/train.py',
    ])
      await whileEdited(at(name), () => expectRefusal(t, box, new RegExp(name.split('/').at(-1))));

    await box.killDaemon('SIGTERM');
    await killInShort('selection', 'decision');
    await killIn('evaluate[candidate-test]', '"kind":"report"');
    await killInShort('summary');
    t.like(await box.json(...PLAIN, '--resume'), { status: 'completed' });

    const outcome = (of) => {
      const {
        selected,
        selected_step,
        dev_acceptance,
        dev,
        test: onTest,
        evidence,
      } = json(of, 'summary/summary.json');
      return { selected, selected_step, dev_acceptance, dev, onTest, onDev: evidence['step12-dev'] };
    };
    t.deepEqual(outcome(box), outcome(undisturbed));
    t.is(json(box, 'training/checkpoint-6/seal.json').resumed_from_step, 4);
    t.like(json(box, 'summary/summary.json').holdout.files, [{ looks: 3 }, { looks: 3 }]);
    t.is((await box.tritium('verify')).status, 0);
  },
);

inLongForm(test.serial)(
  'qualification fails on a trainer that saves no RNG state, starts again, or restores none',
  async (t) => {
    const box = givenPrepared(t);
    const python = wrappedPython(box, `${await preloadedPython(t)} '${fixture('faulty_trainer.py')}' "$5"`);
    const failureWith = async (FAULT, ...flags) => {
      const { status, stderr } = await box.start([...PLAIN, '--python', python, ...flags], { env: { FAULT } })
        .done;
      t.is(status, 1);
      return stderr;
    };
    t.regex(await failureWith('saves-no-rng'), /cannot be sealed: it lacks rng_state\.pth/);
    t.regex(await failureWith('starts-again', '--resume'), /the trainer was at step 2, but took step 1/);
    t.regex(
      await failureWith('restores-no-rng', '--resume'),
      /at step 4 the two runs differ in .*RNG state, rollout evidence/,
    );
    t.false(launches(box).includes('go-ahead'));
  },
);
