import { createHash } from 'node:crypto';
import { readdirSync, readFileSync, statSync } from 'node:fs';
import test from 'ava';
import { readTextTokens } from '../../../../dist/recipes/campaign/data/tokenize.js';
import { Windows } from '../../../../dist/recipes/campaign/data/windows.js';
import { splitText } from '../../../../dist/recipes/campaign/distill/split.js';
import { readTokenizer } from '../../../../dist/recipes/campaign/model/tokenizer.js';
import { refuses } from '../../../formats/helpers.js';
import { CampaignFolder } from '../../../recipes/campaign/campaign-folder.js';
import { TEACHER, TEXT } from '../../../recipes/campaign/tiny-example.js';

const distill = (box, ...flags) =>
  box.tritium('distill', TEACHER, ...(flags.includes('--text') ? [] : ['--text', TEXT]), ...flags);

test("token ids are those of Python's tokenizers, however the text was saved", async (t) => {
  const windowsText = `\ufeff${readFileSync(TEXT, 'utf8').replaceAll('\n', '\r\n')}`;
  const resaved = new CampaignFolder(t).write('text.txt', Buffer.from(windowsText, 'utf16le'));

  for (const file of [TEXT, resaved]) {
    const digest = createHash('sha256')
      .update((await readTextTokens(file, readTokenizer(TEACHER))).join())
      .digest('hex');
    t.is(digest, '59fd46b068a75198e3693e203d4edca8a5b36c14d5afe9d25a9b33aa26256cee');
  }
});

test('training takes no more windows than it has steps, and held-out windows are unseen', async (t) => {
  const windows = (...firsts) => new Windows(Uint32Array.from(firsts.flatMap((first) => [first, 0])), 2);
  const text = windows(...Array.from({ length: 29 }, (_, index) => index), 1);
  const split = (options, from = text) => {
    const { training, heldOut, repeated } = splitText(from, { file: 'text', heldOutTokens: 99, ...options });
    return [training.count, [...heldOut].map(([first]) => first), repeated];
  };

  t.deepEqual(split({ steps: 5 }), [5, [27, 28], 1]);
  t.deepEqual(split({ steps: 99, heldOutTokens: 4 }), [28, [28], 1]);
  t.deepEqual(split({ steps: 99, separate: windows(3, 50, 51), heldOutTokens: 4 }), [30, [50], 1]);
  await refuses(t, () => split({ steps: 5 }, windows(1)), /text fills only one window/);
  await refuses(t, () => split({ steps: 5 }, windows(1, 1)), /every held-out window also occurs/);
});

test.serial(
  'a model and a text become a finished campaign, which the same command leaves as it is',
  async (t) => {
    const box = new CampaignFolder(t);
    const flags = ['--steps', '60', '--planes', '1', '--held-out-tokens', '512', '--json'];

    const first = await distill(box, ...flags);

    const { artifact, evaluation } = JSON.parse(first.stdout);
    t.is(artifact.path, box.path('teacher-ternary/model.gguf'));
    t.true(evaluation.source_fp_perplexity < evaluation.perplexity);
    t.true(evaluation.perplexity < evaluation.naive_salt_ptq.perplexity);
    t.is(statSync(box.path('teacher-ternary/teacher.ttpr')).size, 88 + 60 * 32 * 1024 * 4);

    const score = (model, ...more) => box.json('campaign', 'score', model, '--seq-len', '32', ...more);
    const naive = await score(TEACHER, '--corpus', 'teacher-ternary/held-out.json', '--naive', '1');
    t.is(naive.perplexity, evaluation.naive_salt_ptq.perplexity);
    t.like(await score(artifact.path, '--corpus', TEXT, '--tokenizer', TEACHER), {
      window_count: 404,
      dropped_tokens: 24,
    });

    const times = () =>
      readdirSync(box.path('teacher-ternary')).map(
        (name) => statSync(box.path('teacher-ternary', name)).mtimeMs,
      );
    const before = times();
    t.is((await distill(box, ...flags, '--engine', 'native')).stdout, first.stdout);
    box.failed(
      await distill(box, ...flags, '--steps', '61'),
      2,
      /campaign\.json has steps 60, .* another --output/,
    );
    box.failed(
      await distill(box, ...flags, '--held-out-tokens', '64'),
      2,
      /held-out\.json holds other tokens/,
    );
    t.deepEqual(times(), before);
  },
);

test.serial('bad usage gets one line, and writes nothing', async (t) => {
  const box = new CampaignFolder(t);
  box.write('short.txt', 'Call me Ishmael.');
  box.write('mine/model.gguf', 'my own file');

  for (const [flags, message] of [
    [['--text', 'absent.txt'], /absent\.txt: there is no such text/],
    [['--text', 'short.txt'], /short\.txt has only \d+ tokens/],
    [['--seq-len', '65'], /exceeds the model's context of 64/],
    [['--planes', '4'], /from 1 to 3/],
    [['--budget', '5'], /budget 5 has no unit/],
    [['--output', 'mine'], /model\.gguf already exists/],
    [['--text', '.'], /--output teacher-ternary lies inside the text \./],
    [['--output', 'short.txt'], /is a file/],
  ]) {
    const result = await distill(box, ...flags);

    box.failed(result, 2, message);
    t.is(result.stderr.split('\n').length, 2);
  }
  t.deepEqual(readdirSync(box.work, { recursive: true }).sort(), ['mine', 'mine/model.gguf', 'short.txt']);
});
