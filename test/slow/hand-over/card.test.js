import { execFileSync } from 'node:child_process';
import { rmSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import test from 'ava';
import { hashOf } from '../../audit/forgery.js';
import { given } from '../../support/plans.js';
import { Sandbox } from '../../support/sandbox.js';

const READ_CARD = fileURLToPath(new URL('read_card.py', import.meta.url));
const REVISION = 'c0ffee'.padEnd(40, '0');
const SNAPSHOT = `hub/models--acme--base/snapshots/${REVISION}`;
const MARKUP = '`` | \\| <img src=x onerror=alert(1)> ![a](http://example.com/a) **b** &amp; {% raw %}';
const HOSTILE = `${MARKUP}\n---\nlicense: mit\n---\n## Forged\n\`\`\`\n\u202e\u0007`;
const SHOWN = `${MARKUP} --- license: mit --- ## Forged \`\`\` \ufffd\ufffd`;
const PATHS = {
  logs: '/home/Ada Byron/runs/logs',
  files: '["../../home/ada/a.txt","/home/ada"]',
  flags: '--cache=/home/ada/.cache --from https://example.com/a/b --to out/c',
  model: '/home/ada/base',
};
const FILE = 'a|b`<b>.json';

test("huggingface_hub parses a card that was written from the ledger alone, and users' text stays text", async (t) => {
  const report = [
    { type: 'metric', step: 1, values: { loss: 0.25, [MARKUP]: 2 } },
    {
      type: 'params',
      values: { ...PATHS, note: HOSTILE, link: '[x](javascript:y)', plain: '*a* _b_ www.example.com' },
    },
  ];
  const outside = new Sandbox(t).write('corpus.txt', 'words');
  const plan = (lr) => ({
    name: 'tune',
    params: { lr },
    inputs: ['train.sh', 'rows.jsonl', 'report.jsonl', SNAPSHOT, outside],
    stages: { train: { run: 'sh train.sh {{lr}}', outputs: ['mo"del: #x'] } },
  });
  const box = given(t, plan(0.5), {
    'train.sh': `mkdir 'mo"del: #x'; echo $1 > 'mo"del: #x/${FILE}'; cat report.jsonl >> "$TRITIUM_EVENTS"`,
    'rows.jsonl': '{"text": "a"}\n',
    'report.jsonl': report.map((line) => `${JSON.stringify(line)}\n`).join(''),
    [`${SNAPSHOT}/config.json`]: '{}',
    [`${SNAPSHOT}/model.safetensors`]: 'base',
  });
  const git = (...words) =>
    execFileSync('git', ['-c', 'user.name=a', '-c', 'user.email=a@example.com', ...words], {
      cwd: box.work,
      encoding: 'utf8',
    });
  git('init', '--quiet');
  git('add', 'train.sh');
  git('commit', '--quiet', '--message', 'first');
  const commit = git('rev-parse', 'HEAD').trim();
  const { id } = await box.json('run', 'plan.yaml');
  box.write('plan.yaml', plan(0.125));
  await box.json('amend', id, '--reason', HOSTILE);
  await box.json('run', 'plan.yaml');
  await box.killDaemon('SIGTERM');
  for (const name of ['mo"del: #x', 'hub', 'rows.jsonl', '.git']) rmSync(box.path(name), { recursive: true });

  await box.json('audit', 'card', 'tune', 'mo"del: #x', '--output', 'README.md');

  const read = await box.spawn('python3', [READ_CARD, 'README.md'], { env: { HF_HUB_OFFLINE: '1' } }).done;
  t.is(read.status, 0, read.stderr);
  const { data, tags, blocks } = JSON.parse(read.stdout);
  const has = (...block) =>
    t.deepEqual(
      blocks.find((each) => each[0] === block[0] && each[1] === block[1]),
      block,
    );
  t.deepEqual(Object.keys(data).sort(), ['base_model', 'model_name', 'tags', 'tritium']);
  t.like(data, { base_model: 'acme/base', model_name: 'tune', tritium: { run: id, output: 'mo"del: #x' } });
  t.deepEqual(tags, [
    'code',
    'h1',
    'h2',
    'li',
    'p',
    'pre',
    'table',
    'tbody',
    'td',
    'th',
    'thead',
    'tr',
    'ul',
  ]);
  t.deepEqual(
    blocks.flatMap(([tag, text]) => (tag === 'h2' ? text : [])),
    ['Base model', 'Data', 'Code', 'Parameters', 'Compute', 'Results', 'Amendments', 'How to verify'],
  );
  has('p', `acme/base, revision ${REVISION}.`);
  has('tr', 'model.safetensors', `blake3:${hashOf('base')}`);
  has('tr', 'rows.jsonl', 'input', `blake3:${hashOf('{"text": "a"}\n')}`);
  has('tr', '…/corpus.txt', 'input', `blake3:${hashOf('words')}`);
  has('tr', 'logs', '…/logs');
  has('tr', 'files', '["…/a.txt","…"]');
  has('tr', 'flags', '--cache=…/.cache --from https://example.com/a/b --to out/c');
  t.notRegex(box.read('README.md'), /\bada\b/i);
  has('tr', 'lr', '0.125');
  has('tr', 'note', SHOWN);
  has('tr', 'link', '[x](javascript:y)');
  has('tr', 'plain', '*a* _b_ www.example.com');
  has('tr', 'loss', '0.25');
  has('tr', MARKUP, '2');
  has('li', `In run ${id}: ${SHOWN}`);
  has('tr', FILE, `blake3:${hashOf('0.125\n')}`);
  t.true(blocks.some(([tag, text]) => tag === 'li' && text.includes(`commit ${commit}`)));
});
