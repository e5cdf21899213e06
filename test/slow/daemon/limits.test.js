// Past each limit of docs/limits.md, the real command refuses with exit 2 or 3, while its memory is capped.
import { once } from 'node:events';
import { appendFileSync, cpSync, readFileSync, truncateSync } from 'node:fs';
import { connect } from 'node:net';
import { join } from 'node:path';
import ava from 'ava';
import { countedText, u32, u64 } from '../../../dist/formats/bytes.js';
import { Client, planSubmission } from '../../../dist/index.js';
import { FIXTURES } from '../../recipes/campaign/campaign-folder.js';
import { exportGolden } from '../../recipes/campaign/golden-artifact.js';
import { TEACHER } from '../../recipes/campaign/tiny-example.js';
import { given } from '../../support/plans.js';
import { Sandbox, TRITIUM } from '../../support/sandbox.js';

const test = ava.serial;
const MAX_DATA_KIB = 768 << 10;
const MAX_PROCESSOR_SECONDS = 30;
const GIB = 2 ** 30;

function capped(box, args) {
  const script = `ulimit -d ${MAX_DATA_KIB} -t ${MAX_PROCESSOR_SECONDS}; exec "$@"`;
  return box.spawn('bash', ['-c', script, 'bash', process.execPath, TRITIUM, ...args]).done;
}

/** The rest of the file is a hole, which takes no disk. */
function ofSize(box, name, start, bytes) {
  truncateSync(box.write(name, start), bytes);
  return name;
}

const numbers = (count) => Array.from({ length: count }, (_, index) => index);
const lines = (count, line) => numbers(count).map(line).join('\n');
const checking = (text) => (box) => ['check', box.write('plan.yaml', text())];
const scoring = (model, corpus) => ['campaign', 'score', model, '--corpus', corpus, '--seq-len', '4'];
const gguf = (...parts) => Buffer.concat([Buffer.from('GGUF'), u32(3), ...parts]);
const LLAMA = join(FIXTURES, 'llama');

function modelWith(box, name, start, bytes) {
  cpSync(LLAMA, box.path('model'), { recursive: true });
  ofSize(box, `model/${name}`, start, bytes);
  return scoring('model', 'ids.json');
}

const PAST_A_LIMIT = {
  'a plan of 3 GiB': [(box) => ['check', ofSize(box, 'plan.yaml', 'name: n', 3 * GIB)], /limit of 32 MiB/],
  'a plan that never ends': [() => ['check', '/dev/zero'], /limit of 32 MiB/],
  'a plan of 30 million tokens': [checking(() => `inputs: [${'a,'.repeat(15e6)}]`), /5000000 YAML tokens/],
  'a plan nested in brackets': [checking(() => `name: ${'['.repeat(4e6)}`), /nested more than 100 deep/],
  'a plan nested in blocks': [checking(() => '- '.repeat(2e6)), /nested more than 100 deep/],
  'aliases of aliases': [
    checking(() => `a0: &a0 [x]\n${lines(30, (n) => `a${n + 1}: &a${n + 1} [${Array(9).fill(`*a${n}`)}]`)}`),
    /limit of 30000 aliases/,
  ],
  'many aliases of a long text': [
    checking(() => `name: &a ${'x'.repeat(1e6)}\ninputs: [${Array(20_000).fill('*a')}]`),
    /limit of 64 MiB/,
  ],
  '`each` with a billion combinations': [
    checking(() => `stages: {a: {run: x, each: {a: &n [${numbers(1000)}], b: *n, c: *n}}}`),
    /makes 1000000000 stages/,
  ],
  'many stages with a large `each`': [
    checking(
      () =>
        `stages:\n  s: &s {run: x, each: {a: &n [${numbers(100)}], b: *n}}\n${lines(999, (n) => `  s${n}: *s`)}`,
    ),
    /1 to 10000 stages, and this one has 10000000/,
  ],
  '`each` of a long command': [
    checking(() => `stages: {a: {run: ${'x'.repeat(1e6)}, each: {n: [${numbers(10_000)}]}}}`),
    /limit of 64 MiB/,
  ],
  'one large group that needs another': [
    checking(() => `stages: {a: &a {run: x, each: {n: [${numbers(5000)}]}}, b: *a}`),
    /limit of 64 MiB; put one stage between/,
  ],
  'a long value in many templates': [
    checking(() => `stages: {a: {run: ["${'{{n}}'.repeat(1e5)}"], each: {n: [${'x'.repeat(1e5)}]}}}`),
    /limit of 64 MiB/,
  ],
  'a config of 3 GiB': [
    (box) => ['campaign', 'run', '--config', ofSize(box, 'c.json', '{ ', 3 * GIB)],
    /limit of 32 MiB/,
  ],
  'a nested config': [
    (box) => ['campaign', 'run', '--config', box.write('c.json', '['.repeat(1e7))],
    /more than 500 deep/,
  ],
  'a corpus of 3 GiB': [(box) => scoring(LLAMA, ofSize(box, 'big.json', '[1', 3 * GIB)), /limit of 512 MiB/],
  'a JSONL line of 256 MiB': [
    (box) => {
      const path = box.write('texts.jsonl', '\n');
      numbers(16).forEach(() => appendFileSync(path, Buffer.alloc(16 << 20, 'x')));
      return scoring(TEACHER, path);
    },
    /texts\.jsonl:2: this line is over the limit/,
  ],
  'a model config of 3 GiB': [(box) => modelWith(box, 'config.json', '{ ', 3 * GIB), /limit of 16 MiB/],
  'a safetensors header of 2 GiB': [
    (box) => modelWith(box, 'model.safetensors', u64(2 * GIB), 3 * GIB),
    /not a safetensors file/,
  ],
  'a GGUF string of 2 GiB': [
    (box) => scoring(ofSize(box, 'a.gguf', gguf(u64(0), u64(1), u64(2 * GIB)), 3 * GIB), 'ids.json'),
    /limit of 128 MiB/,
  ],
  'a GGUF list of a billion strings': [
    (box) =>
      scoring(
        ofSize(box, 'a.gguf', gguf(u64(0), u64(1), countedText('k'), u32(9), u32(8), u64(GIB)), 3 * GIB),
        'ids.json',
      ),
    /limit of 4000000 entries/,
  ],
  'a key of 3 GiB': [(box) => ['verify', '--key', ofSize(box, 'key', 'ab', 3 * GIB)], /limit of 32 MiB/],
  'a signed head of 3 GiB': [
    (box) => ['verify', '--anchor', ofSize(box, 'head', 'ab', 3 * GIB)],
    /limit of 32 MiB/,
  ],
  "a bundle's line of 3 GiB": [
    (box) => ['verify', ofSize(box, 'b', '{"bundle":1,"run":null,"head":"h"}\n', 3 * GIB)],
    /over the limit of 134217728 bytes/,
    3,
  ],
  "a bundle's line of 60 million lists": [
    (box) => [
      'verify',
      box.write('b', `{"bundle":1,"run":null,"head":"h"}\n${'['.repeat(6e7)}${']'.repeat(6e7)}\n`),
    ],
    /line 2, at byte \d+, is malformed/,
    3,
  ],
};

for (const [what, [command, message, exit = 2]] of Object.entries(PAST_A_LIMIT)) {
  test(`${what} is refused`, async (t) => {
    const box = new Sandbox(t);
    box.write('ids.json', [1, 2, 3, 4]);

    const { status, stderr } = await capped(box, command(box));

    t.is(status, exit, stderr.slice(0, 1000));
    t.regex(stderr.slice(0, 1000), message);
  });
}

test('an artifact that claims a huge width is refused', async (t) => {
  const box = new Sandbox(t);
  box.write('ids.json', [1, 2, 3, 4]);
  const { path } = await exportGolden(t);
  // Each edit keeps its text's length.
  const edited = readFileSync(path, 'latin1')
    .replace('"intermediate_size":8,"max_position_embeddings":8', '"intermediate_size":16000000'.padEnd(49))
    .replace('"old_width":6,"new_width":8', '"old_width":16000000'.padEnd(27));

  const { status, stderr } = await capped(
    box,
    scoring(box.write('a.gguf', Buffer.from(edited, 'latin1')), 'ids.json'),
  );

  t.is(status, 2, stderr);
  t.regex(stderr, /growth receipt that does not follow/);
});

test('a request over the limit is refused by the client and by the daemon, which goes on', async (t) => {
  const box = given(t, { stages: { a: { run: 'true' } } });
  const daemon = await box.daemon();
  const long = 'x'.repeat(65 << 20);
  const submitting = new Client({ home: box.home }).submit(planSubmission(box.path('plan.yaml')), {
    environment: { long },
  });
  await t.throwsAsync(submitting, { name: 'TritiumError', message: /request is over the limit of 64 MiB/ });

  let replies = '';
  const socket = connect(join(box.home, 'tritiumd.sock'));
  socket.on('data', (text) => (replies += text)).on('error', () => undefined);
  socket.write(long.slice(0, (64 << 20) + 1));
  await once(socket, 'close');

  t.regex(replies, /request is over the limit of 64 MiB/);
  t.like(await box.json('run', 'plan.yaml'), { state: 'completed' });
  t.is(daemon.child.exitCode, null);
});
