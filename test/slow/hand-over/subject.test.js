// `verify --subject`, and bundles with ancestors and chosen parts. The tests of real models use the same `Customer`.
import { execFileSync } from 'node:child_process';
import { cpSync, mkdirSync, readdirSync, renameSync, rmSync, symlinkSync } from 'node:fs';
import { dirname, relative } from 'node:path';
import ava from 'ava';
import { verifyBundle } from '../../../dist/index.js';
import { refused } from '../../audit/history.js';
import { treeHash } from '../../proofs/reference-tree.js';
import { Customer } from '../../support/customer.js';
import { flipByte } from '../../support/plans.js';
import { Sandbox } from '../../support/sandbox.js';

const test = ava.serial;
const COMMIT = 'c0ffee'.padEnd(40, '0');
const BASE = `hub/models--acme--base/snapshots/${COMMIT}`;
const [FIRST, SECOND] = [1, 2].map((shard) => `model-0000${shard}-of-00002.safetensors`);

const PLANS = {
  // It saves a tokenizer, a marker and a scheduler's state that `tune` also has, and is no ancestor of it.
  stranger: {
    stages: {
      train: {
        run: `mkdir model split; echo strange weights > model/${FIRST}; echo words > model/tokenizer.json
          echo '["train"]' > split/dataset_dict.json; echo strange rows > split/rows; echo step 5 > model/scheduler.pt`,
        outputs: ['model', 'split'],
      },
    },
  },
  prepare: {
    inputs: ['raw', '.env'],
    stages: {
      tokens: { run: 'rev raw > tokens; echo the test rows > test', outputs: ['tokens', 'test'] },
      notes: { run: 'echo private notes | tr a-z A-Z > notes', outputs: ['notes'] },
    },
  },
  tune: {
    params: { lr: '1e-3' },
    inputs: ['src', 'data', `../${BASE}`],
    holdout: ['../prepare/test'],
    stages: {
      train: {
        each: { seed: [1, 2] },
        run: 'sh src/train.sh {{seed}}',
        outputs: ['model-{{seed}}', 'score-{{seed}}.json'],
      },
      choose: { select: { among: 'train', highest: 'score' }, outputs: ['choice.json'] },
      test: { run: 'wc -c ../prepare/test > result', inputs: ['../prepare/test'], outputs: ['result'] },
      export: {
        run: 'sh src/export.sh',
        outputs: [
          'ggufs',
          'flat/config.json',
          `flat/${FIRST}`,
          `flat/${SECOND}`,
          'plain/config.json',
          'plain/best.pt',
        ],
      },
    },
  },
};

const FILES = {
  [`${BASE}/config.json`]: '{"base": true}',
  [`${BASE}/model.safetensors`]: 'the base weights',
  [`${BASE}/tokenizer.json`]: 'words\n',
  'prepare/raw': 'raw rows\n',
  'prepare/.env': 'PASSWORD=correct-horse\n',
  'tune/data/dataset_dict.json': '["train"]\n',
  [`tune/data/warm/${FIRST}`]: 'other weights\n',
  'tune/data/warm/scheduler.pt': 'step 5\n',
  'tune/data/rows': 'confidential rows\n',
  'tune/src/train.sh': `mkdir -p model-$1/checkpoint-5 model-$1/tokenizer; cd model-$1
    cp ../../${BASE}/tokenizer.json tokenizer/; echo '{}' > config.json; cp ../data/rows seen-rows
    echo first of seed $1 > ${FIRST}; echo second of seed $1 > ${SECOND}; echo early $1 > checkpoint-5/model.safetensors
    ln -s config.json settings; echo "{\\"score\\": $1}" > ../score-$1.json`,
  'tune/src/export.sh': `mkdir -p ggufs flat plain; echo plain > plain/config.json; echo best > plain/best.pt
    echo four > ggufs/q4.gguf; echo eight > ggufs/q8.gguf
    echo half > ggufs/f16-00001-of-00002.gguf; echo rest > ggufs/f16-00002-of-00002.gguf
    echo '{"flat": 1}' > flat/config.json; echo flat 1 > flat/${FIRST}; echo flat 2 > flat/${SECOND}`,
};

let box;
let customer;
const ids = {};

test.before(async () => {
  box = new Sandbox({ teardown: () => undefined });
  for (const [name, text] of Object.entries(FILES)) box.write(name, text);
  for (const [name, plan] of Object.entries(PLANS)) {
    if (name === 'tune') cpSync(box.path('prepare/tokens'), box.path('tune/data/copied-tokens'));
    ids[name] = (await box.json('run', box.write(`${name}/plan.yaml`, plan))).id;
  }
  customer = await Customer.of(box, 'tune');
});
test.after.always(() => box.remove());

const verify = (subject, options) =>
  verifyBundle(customer.path('run.bundle'), { subject: box.path(subject), ...options });

/** Returns what `subject` is in the run, or each of its problems. */
async function verdict(subject, options) {
  const { ok, problems, subject: found } = await verify(subject, options);
  if (ok) return found.outputs.map(({ sealed }) => sealed).join();
  return problems.map(({ kind, path }) => `${kind} ${relative(box.path(subject), path)}`.trim()).join();
}

/** Copies an output to `to` in a new folder `got`, and adds files to that. */
function received(to, { from = 'tune/model-2', adding = [], without = [] } = {}) {
  rmSync(box.path('got'), { recursive: true, force: true });
  cpSync(box.path(from), box.path('got', to), { recursive: true, verbatimSymlinks: true });
  for (const name of adding) box.write(`got/${name}`, `added ${name}`);
  for (const name of without) rmSync(box.path('got', name), { recursive: true });
  return 'got';
}

test('a customer learns where the model came from, over all of its runs', async (t) => {
  const other = box.path('stranger/model', FIRST);
  const text = await customer.checks(t, box.path('tune/model-2'), { weights: FIRST, other });

  t.regex(text, new RegExp(`is the output model-2 of run tune \\(${ids.tune}\\)`));
  t.regex(text, new RegExp(`came from +run prepare \\(${ids.prepare}\\): tokens\n`));
  t.regex(text, new RegExp(`base model +data/warm/\\S+ \\S+; acme/base at ${COMMIT}`));
  t.regex(text, /data +data \(\S+\), raw \(\S+\)\n/);
  t.regex(text, /test data +1 look at \.\.\/prepare\/test/);
  const { origin } = (await verify('tune/model-2')).subject;
  const spentMs = ['tune', 'prepare'].map((name) => Math.round(1000 * box.status(name).budget.spent_seconds));
  t.like(origin, {
    selection: { chosen: 'train[2]', is_chosen: true },
    runs: { length: 2, 0: { params: { lr: 0.001, seed: 2 } } },
    code: { length: 1, 0: { path: 'src' } },
    cost: { seconds: (spentMs[0] + spentMs[1]) / 1000 },
    looks: 1,
  });
  t.like((await verify('tune/model-1')).subject.origin, {
    selection: { is_chosen: false },
    runs: [{ params: { seed: 1 } }],
  });
  t.is(await verdict('tune/model-1'), 'refused');
  t.is(await verdict('tune/model-1', { anyCandidate: true }), 'model-1');
  for (const seed of [1, 2]) t.is(await verdict(`tune/model-${seed}/config.json`), 'model-2/config.json');

  customer.receive(box.path('tune/model-2'), 'carded');
  cpSync(box.write('card', '# A model'), customer.path('carded/README.md'));
  const why = await customer.tritium(
    'audit',
    'why',
    'carded',
    '--bundle',
    'run.bundle',
    '--key',
    'ledger.key',
  );
  t.regex(
    why.stdout,
    /^carded is the sealed output model-2 [^]*partly made by stage tokens of run prepare/,
    why.stderr,
  );
  const inHome = await box.tritium('audit', 'why', customer.path('carded'));
  t.regex(inHome.stdout, /carded is the sealed output model-2 /, inHome.stderr);
  rmSync(customer.path('carded', SECOND));
  refused(
    t,
    await box.tritium('audit', 'why', customer.path('carded')),
    new RegExp(`${SECOND} is missing`),
    6,
  );
});

test('a mistaken command is told what to type', async (t) => {
  const [bundle, key] = ['run.bundle', 'ledger.key'].map((name) => customer.path(name));
  const pem = box.write('model.pem', '-----BEGIN PUBLIC KEY-----\n');
  const mistakes = [
    [['verify', bundle, 'tune/model-2'], /too many arguments[^]*tritium verify \S+ --key \S+ --subject/, 2],
    [['verify', bundle, '--key', 'ledgr.key'], /there is no file ledgr\.key/, 2],
    [['verify', bundle, '--key', pem], /is a PEM key/, 2],
    [['verify', bundle, '--key', key, '--dir', 'tune/model-2'], /give a model by itself as --subject/, 3],
    [['audit', 'card', 'model-2', 'tune'], /write tune model-2/, 2],
  ];
  for (const [words, remedy, status] of mistakes) refused(t, await box.tritium(...words), remedy, status);
  const unpinned = await box.tritium('verify', bundle, '--subject', 'tune/model-2');
  t.regex(unpinned.stdout, /^It matches the bundle, but with no --key/);
});

test('only cards, licences, signatures, pictures and bookkeeping may be added', async (t) => {
  const harmless = `README.md LICENSE NOTICE.txt model.sig figures/loss.png .gitattributes .git/lfs/objects/ab
    .cache/huggingface/download/config.json.metadata .cache/huggingface/.gitignore`.split(/\s+/);
  t.is(await verdict(received('.', { adding: harmless })), 'model-2');

  const loadable = `adapter_config.json model.safetensors modeling_evil.py README.py LICENSE.bin merges.txt ._x.safetensors
    .cache/huggingface/model.safetensors README.md/config.json __pycache__/a.pyc tokenizer/added_tokens.json`;
  for (const name of loadable.split(/\s+/))
    t.is(await verdict(received('.', { adding: [name] })), `altered ${name}`);
  execFileSync('mkfifo', [box.path(received('.'), 'pipe.md')]);
  symlinkSync('.', box.path('got/loop'));
  t.is(await verdict('got'), 'altered loop,altered pipe.md');
});

test('a model is recognised in a hub cache, in a parent folder, and without its checkpoints', async (t) => {
  const repository = 'got/models--acme--tuned';
  const snapshot = box.path(
    received(`models--acme--tuned/snapshots/${COMMIT}`),
    `models--acme--tuned/snapshots/${COMMIT}`,
  );
  box.write(`${repository}/refs/main`, COMMIT);
  mkdirSync(box.path(repository, 'blobs'));
  for (const name of [FIRST, SECOND, 'config.json']) {
    renameSync(`${snapshot}/${name}`, box.path(repository, 'blobs', name.slice(0, 12)));
    symlinkSync(`../../blobs/${name.slice(0, 12)}`, `${snapshot}/${name}`);
  }
  for (const subject of ['got', repository, relative(box.work, snapshot)])
    t.is(await verdict(subject), 'model-2');
  flipByte(box.path(repository, 'blobs', FIRST.slice(0, 12)));
  t.is(await verdict(repository), `altered snapshots/${COMMIT}/${FIRST}`);

  t.is(await verdict(received('delivery/final', { adding: ['README.md'] })), 'model-2');
  t.is(await verdict(received('original', { adding: [FIRST] })), `altered ${FIRST}`);
  t.regex((await verify('got')).subject.note, /got\/original by itself is as it was sealed/);

  t.like((await verify(received('.', { without: ['checkpoint-5'] }))).subject, {
    ok: true,
    absent: ['checkpoint-5/'],
  });
  const gutted = readdirSync(box.path('tune/model-2')).filter((name) => name !== 'checkpoint-5');
  t.regex(await verdict(received('.', { without: gutted })), new RegExp(`missing ${FIRST}`));
  t.is(await verdict(received('.', { from: 'tune/model-2/checkpoint-5' })), 'model-2/checkpoint-5');

  box.write(`${received('.')}/${FIRST}`, 'version https://git-lfs.github.com/spec/v1\n');
  t.regex((await verify('got')).problems[0].message, /is a Git LFS pointer.*git lfs pull/);
  box.write(`${received('.', { without: ['settings'] })}/settings`, 'not what the link led to');
  t.is(await verdict('got'), 'altered settings');
});

test('one file passes under any name, but not one shard, and a model of several outputs must be whole', async (t) => {
  t.is(await verdict(`${received('mine.gguf', { from: 'tune/ggufs/q4.gguf' })}/mine.gguf`), 'ggufs/q4.gguf');
  flipByte(box.path('got/mine.gguf'));
  t.is(await verdict('got/mine.gguf'), 'altered');
  t.is(await verdict('tune/ggufs/f16-00001-of-00002.gguf'), 'unproven');
  t.is(await verdict(received('.', { from: 'tune/ggufs', without: ['q8.gguf'] })), 'missing q8.gguf');

  t.is(await verdict(received('.', { from: 'tune/flat' })), `flat/config.json,flat/${FIRST},flat/${SECOND}`);
  t.is(await verdict(received('.', { from: 'tune/flat', without: [SECOND] })), `missing ${SECOND}`);
  t.is(
    await verdict(received('.', { from: 'tune/flat', without: [SECOND, 'config.json'] })),
    `missing config.json,missing ${SECOND}`,
  );
  t.is(await verdict(received('.', { from: 'tune/plain', without: ['best.pt'] })), 'missing best.pt');
  t.is(await verdict(dirname(relative(box.work, box.write('card-only/README.md', '')))), 'altered');
});

test("the base model and an ancestor's output are not what the run sealed", async (t) => {
  t.like(await verify(BASE), { ok: false });
  t.regex((await verify(BASE)).subject.note, /is the input .*model\.safetensors of run tune/);
  t.is(await verdict('prepare/tokens'), 'altered');
  t.regex((await verify('prepare/tokens')).subject.note, new RegExp(`add --run ${ids.prepare}`));
  t.is(await verdict('prepare/tokens', { run: 'prepare' }), 'tokens');
  await t.throwsAsync(verify('nowhere'), { message: /--subject .*nowhere is not a file or folder/ });
  t.like(await box.tritium('verify', '--subject', 'tune/model-2'), { status: 2 });
});

test('an ancestor can be neither dropped from a bundle nor cut short', async (t) => {
  const lines = box.lines('../customer/run.bundle');
  const isAncestors = (line) => line.startsWith('{"at":') && JSON.parse(line).run === ids.prepare;
  const hidden = (line) => JSON.stringify({ skip: 1, root: treeHash([line]).toString('hex') });
  const last = lines.findLastIndex(isAncestors);

  for (const edited of [
    lines.map((line) => (isAncestors(line) ? hidden(line) : line)),
    lines.with(last, hidden(lines[last])),
  ]) {
    const { problems } = await verifyBundle(box.write('edited', `${edited.join('\n')}\n`));
    t.regex(
      problems[0].message,
      new RegExp(`the events of the ancestor ${ids.prepare} are missing or cut off`),
    );
  }
});

test("an export has the parts that were chosen, and never a secret, a holdout or a stranger's run", async (t) => {
  const CONTENTS = {
    sources: 'mkdir -p ggufs',
    data: 'confidential rows',
    "an ancestor's data": 'raw rows',
    outputs: 'first of seed 2',
    never: `correct-horse|PRIVATE NOTES|^the test rows|${ids.stranger}`,
  };
  const exported = async (name, ...flags) => {
    await box.json('audit', 'export', 'tune', '--output', name, ...flags);
    t.like(await verifyBundle(box.path(name), { subject: box.path('tune/model-2') }), { ok: true });
    return Object.keys(CONTENTS).filter((part) => new RegExp(CONTENTS[part], 'm').test(box.read(name)));
  };

  t.deepEqual(await exported('all', '--evidence'), ['sources', 'data', "an ancestor's data", 'outputs']);
  // The model has a copy of the data in it.
  t.deepEqual(await exported('outputs', '--with', 'outputs'), ['outputs']);
  rmSync(box.path('prepare'), { recursive: true });
  t.deepEqual(await exported('rest', '--without', 'outputs,checkpoints'), [
    'sources',
    'data',
    "an ancestor's data",
  ]);

  await box.json('audit', 'export', 'tune', '--output', 'alone', '--no-ancestors');
  t.like(await verifyBundle(box.path('alone')), { runs: { length: 1 } });
  t.regex(
    (await verifyBundle(box.path('alone'))).not_established.join(),
    new RegExp(`came from run ${ids.prepare}`),
  );

  await box.json('audit', 'unpack', 'all', '--output', 'opened');
  t.is(box.read(`opened/ancestors/${ids.prepare}/evidence/tokens`), 'swor war\n');
  const { status, stderr } = await box.tritium(
    'audit',
    'export',
    'tune',
    '--output',
    'x',
    '--with',
    'weights',
  );
  t.is(status, 2);
  t.regex(stderr, /sources, data, outputs, checkpoints/);
});

test('a model that an amendment kept has the parameters that made it, and a voided one fails', async (t) => {
  const plan = (lr) => ({
    params: { lr },
    stages: {
      kept: { run: 'echo kept {{lr}} > kept', outputs: ['kept'] },
      voided: { run: 'echo voided {{lr}} > voided', outputs: ['voided'] },
    },
  });
  await box.json('run', box.write('amended/plan.yaml', plan(1)));
  box.write('amended/plan.yaml', plan(2));
  await box.json('amend', 'amended', '--reason', 'a higher rate', '--keep', 'kept');
  await box.json('audit', 'export', 'amended', '--output', 'amended.bundle');
  const check = async (name) =>
    (await verifyBundle(box.path('amended.bundle'), { subject: box.path('amended', name) })).subject;

  t.like(await check('kept'), {
    origin: { runs: [{ params: { lr: 1 } }], amendments: [{ reason: 'a higher rate' }] },
  });
  t.like(await check('voided'), { ok: false });
  t.regex((await check('voided')).note, /which an amendment voided/);
});
