// `audit export --evidence` withholds secrets, holdouts and linked outside files, and lists them.
import { readFileSync, symlinkSync } from 'node:fs';
import test from 'ava';
import { given, say, sha256 } from '../../support/plans.js';

const TOKEN = `hf_${'aB3'.repeat(12)}`;
const FILES = {
  'src/train.py': 'the code',
  'src/tokens.json': 'a vocabulary',
  'src/__init__.py': '',
  'src/.env': 'PASSWORD=dotenv-secret',
  'src/keys/id_ed25519': 'ssh-secret',
  'src/login.py': `login("${TOKEN}")`,
  'test/questions': 'holdout-secret',
  'test/empty': '',
  '../corpus/private.txt': 'outside-secret',
  '../weights': 'linked-secret',
  '../declared/data': 'named by the plan',
};
const WITHHELD = {
  'src/.env': 'secret',
  'src/corpus/private.txt': 'outside',
  'src/keys/id_ed25519': 'secret',
  'src/login.py': 'secret',
  'test/questions': 'holdout',
  'out/copy': 'holdout',
  'out/settings': 'secret',
  'out/weights': 'outside',
  'kept/copy': 'holdout',
};
const SECRETS = ['dotenv-secret', 'ssh-secret', TOKEN, 'holdout-secret', 'outside-secret', 'linked-secret'];

const reasons = (files) => Object.fromEntries(files.map(({ path, reason }) => [path, reason]));
const secretsIn = (box, name) => SECRETS.filter((secret) => readFileSync(box.path(name)).includes(secret));

test('an export withholds what is private unless it is named, and both sides list it', async (t) => {
  const saved = {
    type: 'checkpoint',
    step: 1,
    files: [{ path: 'kept/copy', digest: sha256('holdout-secret') }],
  };
  const stages = {
    dev: { each: { n: [1] }, run: `echo '{"loss": 1}' > dev-{{n}}.json`, outputs: ['dev-{{n}}.json'] },
    choose: { select: { among: 'dev', lowest: 'loss' }, outputs: ['choice.json'] },
    score: {
      run: `mkdir -p out kept; cp test/questions out/copy; cp test/questions kept/copy; ${say(saved)}
        cp src/.env out/settings; ln -s ../../weights out/weights; echo 0.5 > out/score`,
      inputs: ['test'],
      keep: ['kept'],
      outputs: ['out'],
    },
  };
  const box = given(t, { inputs: ['src', '../declared'], holdout: ['test'], stages }, FILES);
  symlinkSync('../../corpus', box.path('src/corpus'));
  await box.json('run', 'plan.yaml');
  const exporting = (name, ...include) => [
    'audit',
    'export',
    '.',
    '--evidence',
    '--output',
    name,
    ...include.flatMap((path) => ['--include', path]),
  ];

  const { files, withheld } = await box.json(...exporting('bundle'));

  t.deepEqual(secretsIn(box, 'bundle'), []);
  t.deepEqual(reasons(withheld), WITHHELD);
  t.deepEqual(files.map(({ path }) => path).sort(), [
    '../declared/data',
    'choice.json',
    'dev-1.json',
    'out/score',
    'src/__init__.py',
    'src/tokens.json',
    'src/train.py',
    'test/empty',
  ]);
  const unpacked = await box.json('audit', 'unpack', 'bundle', '--output', 'opened');
  t.deepEqual(reasons(unpacked.runs[0].not_checked), WITHHELD);
  t.is(box.read('opened/evidence/work/src/train.py'), 'the code');
  t.false(box.exists('opened/evidence/work/src/.env'));
  const { status, stdout } = await box.tritium('verify', 'bundle', '--dir', 'opened/evidence');
  t.is(status, 0);
  t.regex(stdout, /secret files .* were not checked: src\/\.env, /);

  // Only what the ledger says was withheld may be absent.
  const whole = readFileSync(box.path('bundle'), 'latin1');
  box.write('cut', Buffer.from(whole.replace(/\{"file":"[^"]+","bytes":8\}\nthe code\n/, ''), 'latin1'));
  t.regex((await box.tritium('verify', 'cut')).stdout, /missing: the input src\/train\.py is missing/);

  const { stdout: listing } = await box.tritium(...exporting('folders', 'src', 'out'));
  t.deepEqual(secretsIn(box, 'folders'), ['outside-secret', 'linked-secret']);
  t.regex(
    listing,
    /It holds 10 files:\n(.*\n)* {2}input src\/train\.py \(8 B\)\n(.*\n)*It leaves out 7 files.*\n {2}src\/\.env: a secret/,
  );
  await box.json(...exporting('named', 'src/.env', 'test/'));
  t.deepEqual(secretsIn(box, 'named'), ['dotenv-secret', 'holdout-secret']);

  const mistaken = await box.tritium(...exporting('none', 'src/.evn'));
  t.is(mistaken.status, 2);
  t.regex(mistaken.stderr, /src\/\.evn is not an input, sealed output or checkpoint/);
});

test('a configuration file is withheld for a line that a plan would be refused for', async (t) => {
  const files = {
    'src/config.yaml': `WANDB_API_KEY: ${'0123456789abcdef'.repeat(3).slice(0, 40)}`,
    'src/job.sbatch': `export WANDB_API_KEY=${'fedcba9876543210'.repeat(3).slice(0, 40)}`,
    'src/model.yaml': 'eos_token: end_of_turn_marker_01\napi_key: ${oc.env:API_KEY}',
  };
  const box = given(t, { inputs: ['src'], stages: { train: { run: 'true' } } }, files);
  await box.json('run', 'plan.yaml');

  const { withheld } = await box.json('audit', 'export', '.', '--evidence', '--output', 'bundle');

  t.deepEqual(reasons(withheld), { 'src/config.yaml': 'secret', 'src/job.sbatch': 'secret' });
});

test('a file that lies in two inputs is listed and counted once', async (t) => {
  const stages = { prepare: { run: 'true', inputs: ['src/prepare.py'] } };
  const box = given(t, { inputs: ['src/'], stages }, { 'src/prepare.py': 'four', 'src/train.py': 'seven..' });
  await box.json('run', 'plan.yaml');

  const { stdout } = await box.tritium('audit', 'export', '.', '--evidence', '--output', 'bundle');

  t.regex(stdout, /It holds 2 files:\n {2}input src\/prepare.py \(4 B\)\n {2}input src\/train.py \(7 B\)\n/);
  t.like((await box.json('verify', 'bundle')).runs[0], { files: 2, bytes: 11 });
});
