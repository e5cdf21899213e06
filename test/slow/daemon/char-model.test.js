/** examples/char-model, as a user would run it. It needs python3. */
import { cpSync } from 'node:fs';
import test from 'ava';
import { packagePath } from '../../../dist/platform/installation.js';
import { run, stageStates } from '../../support/plans.js';
import { Sandbox, TRITIUM, until } from '../../support/sandbox.js';

function givenExample(t) {
  const box = new Sandbox(t);
  for (const name of ['src', 'data', 'plan.yaml', 'qualify.yaml'])
    cpSync(packagePath(`examples/char-model/${name}`), box.path(name), { recursive: true });
  return box;
}

test.serial('it beats its baseline, and a power cut in training changes no byte of the result', async (t) => {
  const [calm, cut] = [givenExample(t), givenExample(t)];
  await calm.json('run', 'plan.yaml');
  await cut.json('run', 'plan.yaml', '--detach');
  await until(() => cut.events('checkpoint.saved').some(({ data }) => data.step > 80));
  await cut.killEverything();

  await cut.json('run', 'plan.yaml');

  const { launches } = await cut.json('logs', 'char-model', 'train[240]');
  t.true(Number(/starting from step (\d+)/.exec(launches[1].text)[1]) > 80, 'it went on from a checkpoint');
  for (const name of ['work/models/240.json', 'work/selection.json', 'work/test.json'])
    t.true(cut.read(name) === calm.read(name), name);
  const { score, accepted } = JSON.parse(calm.read('work/selection.json'));
  t.true(accepted && score < JSON.parse(calm.read('work/dev/baseline.json')).bits - 0.5);
  t.like(await cut.json('audit', 'looks', 'data/test.txt'), { looks: 1 });
  t.is((await cut.tritium('verify')).status, 0);
  t.is((await run(cut)).status, 0);
});

test.serial('its trainer passes resume qualification', async (t) => {
  t.is((await givenExample(t).json('run', 'qualify.yaml')).state, 'completed');
});

test.serial('on a real terminal, training draws a bar in place', async (t) => {
  const box = givenExample(t);
  box.write('plan.yaml', box.read('plan.yaml').replaceAll('[20, 80, 240]', '[20]'));
  const command = `'${process.execPath}' '${TRITIUM}' run plan.yaml`;

  const { status, stdout } = await box.spawn('script', ['-qec', command, '/dev/null']).done;

  t.is(status, 0);
  t.true(stdout.includes('\r\x1b[Ktrain[20]  [####################]  step 20/20  loss '), stdout);
  t.notRegex(stdout, /step \d+\/20[^\r]*\r\n/, 'no bar is left behind');
});

const BROKEN_TRAINERS = {
  'leaves out its random state': [/^ +self\.random\.setstate.*\n/m, '', 'same-end'],
  'starts over when told to resume': ['trainer.load(saved[-1])', 'pass', 'resumed'],
  'has no seed': ['random.Random(0)', 'random.Random()', 'same-prefix'],
};

for (const [fault, [before, after, stage]] of Object.entries(BROKEN_TRAINERS)) {
  test.serial(`a trainer that ${fault} fails qualification at ${stage}`, async (t) => {
    const box = givenExample(t);
    box.write('src/train.py', box.read('src/train.py').replace(before, after));

    t.is((await box.tritium('run', 'qualify.yaml')).status, 1);

    t.is(stageStates(box)[stage], 'failed');
  });
}
