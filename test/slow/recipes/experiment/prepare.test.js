import { execFileSync } from 'node:child_process';
import { appendFileSync, cpSync, rmSync } from 'node:fs';
import test from 'ava';
import { Client } from '../../../../dist/client/client.js';
import { runStage } from '../../../../dist/recipes/experiment/commands/stage.js';
import { readExperiment } from '../../../../dist/recipes/experiment/frozen.js';
import { checkpointSteps } from '../../../../dist/recipes/experiment/prepare/inputs.js';
import { ExperimentWorker } from '../../../../dist/recipes/experiment/stages/worker.js';
import { experimentSubmission } from '../../../../dist/recipes/experiment/submission.js';
import { sha256 } from '../../../support/plans.js';
import { Sandbox, until } from '../../../support/sandbox.js';
import { prepareCommand, script, standInPython } from '../../../recipes/experiment/support.js';

const PLAN = 'exp/experiment-plan.json';
let original;

test.before(async () => {
  original = new Sandbox({ teardown: () => undefined });
  await original.json(...prepareCommand(original), '--python', standInPython(original));
});
test.after.always(() => original.remove());

/** A copy of one prepared experiment, whose baseline stays where it was. */
function givenPrepared(t) {
  const box = new Sandbox(t);
  cpSync(original.path('exp'), box.path('exp'), { recursive: true });
  box.env.TRITIUM_PYTHON = standInPython(box);
  return box;
}

test('the defaults are 8 hours, 256 steps, three checkpoints, a rate of 5e-6 and a beta of 0.1', async (t) => {
  const { plan, training } = (await readExperiment(original.path(PLAN))).params;
  t.like(plan, {
    max_gpu_wall_seconds: 28_800,
    checkpoint_steps: [64, 128, 256],
    checkpoint_interval: 64,
    resume_qualification: { steps: 4, stop_step: 2, seed: 43 },
    release_eligible: false,
  });
  t.like(training, {
    seed: 20261020,
    device: 'cuda',
    training: { max_steps: 256, learning_rate: 5e-6, beta: 0.1 },
  });
});

test('sha256sum agrees with every digest in the plan', (t) => {
  const plan = JSON.parse(original.read(PLAN));
  const lines = [
    original.read('exp/experiment-plan.sha256').trim(),
    `${plan.training_config_sha256}  ${plan.training_config}`,
    `${plan.evaluation_plan_sha256}  ${plan.evaluation_plan}`,
    `${plan.train_sha256}  train.jsonl`,
    ...Object.entries(plan.source_sha256).map(([path, digest]) => `${digest}  sources/${path}`),
  ];
  const said = execFileSync('sha256sum', ['--check'], { cwd: original.path('exp'), input: lines.join('\n') });
  t.is(said.toString().match(/: OK$/gm).length, lines.length);
});

test("the Python is frozen, and none of tritium's JavaScript", (t) => {
  const paths = Object.keys(JSON.parse(original.read(PLAN)).source_sha256);
  t.true(paths.includes('python/tritium_experiment/train.py'));
  t.deepEqual(
    paths.filter((path) => !path.startsWith('python/')),
    [],
  );
});

test('candidates follow the steps, and the two may not disagree', (t) => {
  t.deepEqual(checkpointSteps({ steps: 10 }), [3, 5, 10]);
  t.deepEqual(checkpointSteps({ steps: 1 }), [1]);
  t.deepEqual(checkpointSteps({ checkpoints: [10, 9] }), [9, 10]);
  t.throws(() => checkpointSteps({ steps: 8, checkpoints: [4] }), { message: /make them equal/ });
});

for (const name of [
  'experiment-plan.json',
  'training.json',
  'train.jsonl',
  'resume-qualification/train.jsonl',
  'evaluation-plan/plan.json',
  'evaluation-plan/agent-dev.jsonl',
  'evaluation-plan/math-test.tsv',
  'sources/python/tritium_experiment/gym/rules.py',
  'sources/python/sitecustomize.py',
]) {
  test(`an edited ${name} is refused`, async (t) => {
    const box = givenPrepared(t);
    appendFileSync(box.path('exp', name), '\n');
    const error = await t.throwsAsync(readExperiment(box.path(PLAN)));
    t.is(error.kind, 'altered');
    t.true(error.message.includes(box.path('exp', name)));
  });
}

test('bytecode beside the frozen sources is refused', async (t) => {
  const box = givenPrepared(t);
  box.write('exp/sources/python/tritium_experiment/__pycache__/train.cpython-312.pyc', '');
  await t.throwsAsync(readExperiment(box.path(PLAN)), { message: /__pycache__ could stand in/ });
});

/** Runs a stage in this process, as if the daemon had launched it. */
async function runStageByHand(box, stage, params) {
  const resume = { stage, params, needs: {}, records: [] };
  const cwd = process.cwd();
  process.chdir(box.path('exp'));
  await runStage(stage, new ExperimentWorker({ resume, spool: box.path('spool') })).finally(() =>
    process.chdir(cwd),
  );
}

for (const [what, change] of [
  ['the selection rule', (plan) => plan.selection.rule_version++],
  ['the protocol between tritium and its Python', (plan) => plan.python_protocol++],
]) {
  test.serial(`another version of ${what} is refused as bad input, by run and by a stage`, async (t) => {
    const box = givenPrepared(t);
    const { params } = await readExperiment(box.path(PLAN));
    change(params.plan);
    box.write(PLAN, { ...params.plan, prepared_by: '9.0.0', key_of_a_later_version: true });
    box.write('exp/experiment-plan.sha256', sha256(box.read(PLAN)).slice('sha256:'.length));

    const { status, stderr } = await box.tritium('experiment', 'run', '--plan', PLAN);
    t.is(status, 2);
    t.regex(stderr, RegExp(`froze version 2 of ${what}, but .* has version 1; run it with tritium 9.0.0`));
    await t.throwsAsync(runStageByHand(box, 'preflight', params), { message: /froze version 2/ });
    t.like(JSON.parse(box.read('spool')), { type: 'refusal', kind: 'input' });
  });
}

test('prepare refuses a used folder and a TEST set that overlaps DEV, and writes nothing', async (t) => {
  const box = givenPrepared(t);
  t.like(await box.tritium(...prepareCommand(box)), { status: 2 });
  const command = prepareCommand(box, 'other');
  appendFileSync(box.path('test.tsv'), 'what is 2 +  5?\t7\n');
  const { status, stderr } = await box.tritium(...command);
  t.is(status, 2);
  t.regex(stderr, /TEST must not overlap DEV/);
  t.false(box.exists('other'));
});

test("prepare refuses a spreadsheet's total row, which is no problem to solve", async (t) => {
  const box = givenPrepared(t);
  const command = prepareCommand(box, 'other');
  appendFileSync(box.path('test.tsv'), 'Total\t91\n');

  const { status, stderr } = await box.tritium(...command);

  t.is(status, 2);
  t.regex(stderr, /test\.tsv: the row "Total" is a total; delete it/);
});

test('--resume is refused before a start, and its absence after one', async (t) => {
  const box = givenPrepared(t);
  const early = await box.tritium('experiment', 'run', '--plan', PLAN, '--resume');
  box.write('exp/.tritium/experiment.anchor', '');
  const late = await box.tritium('experiment', 'run', '--plan', PLAN);
  t.deepEqual([early.status, late.status], [2, 2]);
  t.regex(early.stderr, /has not started; leave out --resume/);
  t.regex(late.stderr, /already started; continue with --resume/);
});

test('a gym Python without NeMo Gym is refused, and the plain server is not used in its place', async (t) => {
  const box = givenPrepared(t);
  const { status, stderr } = await box.tritium(
    'experiment',
    'run',
    '--plan',
    PLAN,
    '--gym-python',
    box.env.TRITIUM_PYTHON,
  );
  t.is(status, 2);
  t.regex(stderr, /lacks nemo-gym; .*--gym plain/);
  t.false(box.exists('exp/.tritium'));
});

test('doctor names what each environment lacks or has at another version', async (t) => {
  const box = givenPrepared(t);
  const { status, stdout } = await box.tritium('doctor', '--json', '--gym-python', standInPython(box, []));
  const [native, trainer, gym] = JSON.parse(stdout).checks;
  t.deepEqual([status, native.state, trainer.state, gym.state], [6, 'ok', 'note', 'missing']);
  t.regex(trainer.detail, /trl is 0\.1, not \d/);
  t.regex(gym.detail, /lacks nemo-gym.*tritium setup/);
});

test('only the two TEST suites name the TEST sets', async (t) => {
  const { plan } = experimentSubmission(await readExperiment(original.path(PLAN)));
  const naming = plan.stages.filter(({ inputs }) => inputs.some((path) => plan.holdouts.includes(path)));
  t.deepEqual(plan.holdouts, ['evaluation-plan/agent-test.jsonl', 'evaluation-plan/math-test.tsv']);
  t.deepEqual(
    naming.map(({ name }) => name),
    ['evaluate[baseline-test]', 'evaluate[candidate-test]'],
  );
});

test('the daemon refuses the plan once TEST no longer waits for the selection', async (t) => {
  const box = givenPrepared(t);
  await box.daemon();
  const submission = experimentSubmission(await readExperiment(box.path(PLAN)));
  submission.plan.stages.find(({ name }) => name === 'evaluate[baseline-test]').needs = ['preflight'];
  const submitting = new Client({ home: box.home }).submit(submission, {
    environment: { CUDA_VISIBLE_DEVICES: '0' },
  });
  await t.throwsAsync(submitting, { message: /evaluate\[baseline-test\].*selection/ });
  t.deepEqual(box.events('launch.started'), []);
});

test.serial('a TEST stage that is started by hand refuses, even beside a selection.json', async (t) => {
  const box = givenPrepared(t);
  box.write('exp/selection/selection.json', { values: { step: '64' } });
  const { params } = await readExperiment(box.path(PLAN));
  await t.throwsAsync(runStageByHand(box, 'evaluate[baseline-test]', params), {
    message: /before the selection/,
  });
  t.like(JSON.parse(box.read('spool')), { type: 'refusal', kind: 'altered' });
});

test('a baseline that changed since prepare is refused before a run is created', async (t) => {
  const box = new Sandbox(t);
  box.env.TRITIUM_PYTHON = standInPython(box);
  await box.json(...prepareCommand(box));
  rmSync(box.path('base/generation_config.json'));
  const { status, stderr } = await box.tritium('experiment', 'run', '--plan', PLAN, '--gym', 'plain');
  t.is(status, 3);
  t.regex(stderr, /base was changed/);
  t.false(box.exists('exp/.tritium'));
});

test("a carry that was frozen with the plan gives the run its predecessor's spend and limit", async (t) => {
  const box = new Sandbox(t);
  box.env.TRITIUM_PYTHON = standInPython(box);
  box.write('plan.yaml', { budget: '1h', stages: { earlier: { run: 'sleep 0.1' } } });
  const { id } = await box.json('run', 'plan.yaml');
  const { spent_seconds } = await box.json('carry', id, '--output', 'carry');
  await box.json(...prepareCommand(box), '--device', 'cpu', '--budget-carry', 'carry');
  // The stand-in is no gym, so each attempt fails as it starts.
  for (const flags of [[], ['--resume']])
    t.is((await box.tritium('experiment', 'run', '--plan', PLAN, '--gym', 'plain', ...flags)).status, 1);
  t.like(box.status('exp'), {
    budget: { carried_seconds: spent_seconds, limit_seconds: 3600 },
    attempts: [{ attempt: 1 }, { attempt: 2 }],
  });
});

test('an experiment for a GPU is refused where none can be seen, and no run is made', async (t) => {
  const box = givenPrepared(t);
  box.env.CUDA_VISIBLE_DEVICES = '';
  const { status, stderr } = await box.tritium('experiment', 'run', '--plan', PLAN, '--gym', 'plain');
  t.is(status, 2);
  t.regex(stderr, /no GPU can be seen; .* or prepare with --device cpu/);
  t.false(box.exists('exp/.tritium'));
});

test('a paused experiment says to continue with --resume', async (t) => {
  const box = givenPrepared(t);
  box.env.CUDA_VISIBLE_DEVICES = '0';
  const neverReady = script(box, 'gym', `[ "$1" = -c ] && exec ${box.env.TRITIUM_PYTHON} -c; exec sleep 60`);
  const { done } = box.start([
    'experiment',
    'run',
    '--plan',
    PLAN,
    '--gym',
    'plain',
    '--gym-python',
    neverReady,
  ]);
  await until(() => box.processes().some(({ command }) => command.startsWith('sleep')));
  const { id } = await box.json('pause', 'exp');
  const { status, stderr } = await done;
  t.is(status, 7);
  t.regex(stderr, RegExp(`tritium: run ${id} is paused; continue with --resume\n$`));
});
