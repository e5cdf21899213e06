// Exports as runs under the daemon: their evidence, their ancestry, and what repeating one does.
import { appendFileSync, cpSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { CampaignFolder, flipByte } from '../../../recipes/campaign/campaign-folder.js';
import { writeLadderArtifact } from '../../../recipes/campaign/ladder-artifact.js';
import { Customer } from '../../../support/customer.js';

const EXAMPLE = join(import.meta.dirname, '../../../../examples/tiny-campaign');
const [TEACHER, TEXT] = [join(EXAMPLE, 'teacher'), join(EXAMPLE, 'moby-dick.txt')];

/** The campaign's own artifact is another run's model, although that run is in the bundle. */
async function handsOver(t, box, run, campaign) {
  const customer = await Customer.of(box, run);
  const fails = async (subject, named) => {
    const { status, stdout, stderr } = await customer.verify(subject);
    t.is(status, 3, stderr);
    t.regex(stdout, named);
  };
  customer.receive(box.path('stock.gguf'), 'got/mine.gguf');
  const { status, stdout, stderr } = await customer.verify('got/mine.gguf');
  t.is(status, 0, stderr);
  t.regex(stdout, /enforced +every launch was isolated/);
  t.notRegex(stdout, /tokenizer\.json|config\.json/);
  t.regex(
    stdout,
    new RegExp(`came from +run \\S+ \\(${campaign}\\)[^]*corpus\\.json[^]*base model +\\.\\./model `),
  );

  flipByte(customer.path('got/mine.gguf'), 1000);
  await fails('got/mine.gguf', /got\/mine\.gguf is not what run .* sealed/);
  customer.receive(box.path('model.gguf'), 'got/mine.gguf');
  await fails('got/mine.gguf', new RegExp(`mine\\.gguf is the output .*--run ${campaign}`));
  rmSync(customer.path('got/mine.gguf'));
  await fails('got', /holds no file of a model.* that run sealed \.\.\/stock\.gguf/);
  for (const name of ['stock.gguf', 'stock-00002-of-00002.gguf'])
    customer.receive(box.path('stock.gguf'), `got/${name}`);
  await fails('got', /got\/stock-00002-of-00002\.gguf was added/);
}

test.serial("a campaign's exports are evidence that leads back to its source model", async (t) => {
  const box = new CampaignFolder(t);
  cpSync(TEACHER, box.path('model'), { recursive: true });
  box.write(
    'corpus.json',
    Array.from({ length: 16 }, (_, index) => index),
  );
  box.write(
    'held-out.json',
    Array.from({ length: 8 }, (_, index) => 99 + index),
  );
  box.configure({ seq_len: 8, steps: 2 });
  await box.json(
    'campaign',
    'teacher-cache',
    '--model-dir',
    'model',
    '--corpus',
    'corpus.json',
    '--seq-len',
    '8',
    '--output',
    'teacher.ttpr',
  );
  await box.complete();
  const campaign = box.status().id;

  // This kind of artifact has no tokenizer, so both take the campaign's.
  const gguf = await box.json(
    'campaign',
    'export',
    'model.gguf',
    '--format',
    'gguf',
    '--output',
    'stock.gguf',
  );
  await box.json(
    'campaign',
    'export',
    '--config',
    'campaign.json',
    '--format',
    'hf',
    '--output',
    'for {{hf}}',
  );

  t.is(gguf.bytes, readFileSync(box.path('stock.gguf')).length);
  for (const path of ['stock.gguf', 'for {{hf}}']) {
    const { steps } = await box.json('audit', 'why', path);
    const { made_by: maker } = steps[0].inputs.find((input) => input.path === '../model.gguf');
    t.like(
      steps.find(({ seq }) => seq === maker),
      { run: campaign, stage: 'export' },
    );
    t.true(steps.at(-1).inputs.some((input) => input.path === '../model/model.safetensors'));
  }
  await handsOver(t, box, gguf.run, campaign);
  t.is((await box.json('status', '.')).runs[0].id, campaign, "the folder still names the campaign's run");
  t.is((await box.tritium('verify')).status, 0);
  flipByte(box.path('for {{hf}}/model.safetensors'));
  box.failed(await box.tritium('verify'), 3, /model\.safetensors/);
  for (const name of ['for {{hf}}', '.for {{hf}}.export']) rmSync(box.path(name), { recursive: true });
  t.is((await box.tritium('verify')).status, 0, 'an export that went with its run folder is not missed');
});

test.serial(
  'repeating an export changes nothing, makes a lost one again, and replaces no other file',
  async (t) => {
    const box = new CampaignFolder(t);
    await writeLadderArtifact(TEACHER, box.path('ladder.gguf'));
    const words = (format, output) => [
      'campaign',
      'export',
      'ladder.gguf',
      '--format',
      format,
      '--output',
      output,
    ];
    const first = await box.json(...words('gguf', 'stock.gguf'));
    const bytes = readFileSync(box.path('stock.gguf'));

    t.deepEqual(await box.json(...words('gguf', 'stock.gguf')), first);
    box.failed(
      await box.tritium(...words('hf', 'stock.gguf')),
      2,
      /stock\.gguf exists; choose another --output/,
    );
    box.failed(await box.tritium(...words('gguf', 'ladder.gguf')), 2, /ladder\.gguf exists/);
    rmSync(box.path('stock.gguf'));
    t.not((await box.json(...words('gguf', 'stock.gguf'))).run, first.run);
    t.true(readFileSync(box.path('stock.gguf')).equals(bytes));
    t.is((await box.tritium('verify')).status, 0);

    t.like((await box.json('audit', 'replay', 'export-stock.gguf')).replays, [
      { verdict: 'reproduced', compared: 1 },
    ]);

    const scored = await box.json('campaign', 'score', 'ladder.gguf', '--corpus', TEXT, '--seq-len', '64');
    t.is(scored.window_count, 202, 'the artifact brings its own tokenizer');
    box.write('ids.txt', [1, 2, 3, 4]);
    const listed = await box.json(
      'campaign',
      'score',
      'ladder.gguf',
      '--corpus',
      'ids.txt',
      '--seq-len',
      '2',
    );
    t.is(listed.window_count, 2, 'a list of ids is one under any name, as in a campaign');
    appendFileSync(box.path('stock.gguf'), 'edited');
    box.failed(await box.tritium(...words('gguf', 'stock.gguf')), 3, /stock\.gguf/);
  },
);

test.serial('a damaged row stops an export as bad input, and leaves no output', async (t) => {
  const box = new CampaignFolder(t);
  await writeLadderArtifact(TEACHER, box.path('ladder.gguf'));
  const bytes = readFileSync(box.path('ladder.gguf'));
  box.write('ladder.gguf', bytes.fill(255, bytes.length - 4000, bytes.length - 3999));

  const result = await box.tritium('campaign', 'export', 'ladder.gguf', '--format', 'hf', '--output', 'hf');

  box.failed(result, 2, /is damaged in row \d+ of model\.layers\.2\.mlp\.down_proj/);
  t.false(box.exists('hf'));
});
