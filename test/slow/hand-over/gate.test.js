import test from 'ava';
import { honestHome } from '../../audit/forgery.js';
import { refused } from '../../audit/history.js';
import { witnessKey } from '../../support/witness-keys.js';

const PREPARE = (rows) => ({
  name: 'prepare',
  isolation: 'none',
  stages: { make: { run: `echo ${rows} > rows`, outputs: ['rows'] } },
});

const tuning = (name, inputs, keys = {}) => ({
  name,
  budget: '1h',
  inputs,
  holdout: ['test.txt'],
  stages: {
    train: {
      each: { n: [1] },
      run: `echo '{"score": 1, "by": "${name}"}' > model-{{n}}`,
      outputs: ['model-{{n}}'],
    },
    choose: { select: { among: 'train', highest: 'score' }, outputs: ['choice'] },
    test: { run: `wc -c test.txt > ${name}.score`, inputs: ['test.txt'], outputs: [`${name}.score`] },
  },
  ...keys,
});

// `clean` looks at the test data first. `second` looks at the same data, and trains on what the amended `prepare` made.
const givenHome = honestHome(test, async (box) => {
  const complete = (name, plan) => box.json('run', box.write(`${name}/plan.yaml`, plan));
  for (const name of ['clean', 'second']) box.write(`${name}/test.txt`, 'held out\n');
  await complete('clean', tuning('clean', []));
  await complete('prepare', PREPARE('bad'));
  box.write('prepare/plan.yaml', PREPARE('good rows'));
  await box.json('amend', 'prepare', '--reason', 'mislabelled');
  await box.json('run', 'prepare/plan.yaml');
  await complete('second', tuning('second', ['../prepare/rows']));
  const exported = async (name, ...flags) => (
    await box.json('audit', 'export', ...flags, '--output', name),
    box.path(name)
  );
  return {
    key: (await box.json('audit', 'key')).key,
    clean: await exported('clean.bundle', 'clean'),
    second: await exported('second.bundle', 'second'),
    alone: await exported('alone.bundle', 'second', '--no-ancestors'),
  };
});

const GATE = 'max_amendments: 0\nisolation: namespaces\nmax_looks: 1\nwithin_budget: true\nmax_spend: 1h\n';

async function verdicts(box, ...words) {
  const { status, stdout } = await box.tritium('verify', ...words, '--json');
  return [status, ...JSON.parse(stdout).gate.map(({ verdict }) => verdict)];
}

test('a gate passes a clean run, and fails one whose ancestor or earlier looks break its rules', async (t) => {
  const { box, original, key, clean, second } = givenHome(t);
  box.write('gate.yaml', GATE);
  const gated = ['--key', key, '--gate', 'gate.yaml'];

  const passed = await box.tritium('verify', clean, ...gated, '--subject', original.path('clean/model-1'));

  t.is(passed.status, 0, passed.stderr);
  t.regex(passed.stdout, /met: max_amendments: 0, isolation: namespaces, max_looks: 1/);
  const failed = [3, 'broken', 'broken', 'broken', 'not established', 'met'];
  t.deepEqual(await verdicts(box, second, ...gated), failed);
  t.deepEqual(await verdicts(box, '--run', 'second', '--no-evidence', ...gated), failed);
  const looser = ['--max-amendments', '1', '--max-looks', '2', '--max-spend', '1ms'];
  t.deepEqual(await verdicts(box, second, '--key', key, ...looser), [3, 'met', 'met', 'broken']);
  refused(
    t,
    await box.tritium('verify', second, ...gated, '--max-amendments', '1'),
    /`max_amendments: 0` is broken: run prepare .*mislabelled/,
  );
});

test('a rule that cannot be judged does not pass, and neither does a gate with a mistake', async (t) => {
  const { box, key, clean, alone } = givenHome(t);
  const verify = (...words) => box.tritium('verify', ...words);
  const withGate = (text) => verify(clean, '--key', key, '--gate', box.write('gates/gate.yaml', text));
  box.write('gates/witnesses.policy', `witness legal ${witnessKey('legal.example')}\nquorum legal\n`);

  refused(t, await verify(clean, '--max-amendments', '0'), /cannot be judged: with no --key/, 6);
  refused(t, await verify(alone, '--key', key, '--max-amendments', '0'), /whose history is not here/, 6);
  refused(
    t,
    await verify('--run', 'prepare', '--no-evidence', '--max-looks', '1'),
    /no holdout was declared/,
    6,
  );
  refused(t, await withGate('witnesses: witnesses.policy'), /a quorum of the policy's witnesses covers 0/, 6);
  refused(t, await withGate('# old line breaks\rmax_look: 1'), /unknown key "max_look"; .*max_looks/, 2);
  refused(t, await withGate('# nothing yet\n'), /has no rule/, 2);
});
