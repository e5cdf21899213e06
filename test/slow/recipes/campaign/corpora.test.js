import { cpSync, readFileSync } from 'node:fs';
import { gzipSync } from 'node:zlib';
import test from 'ava';
import { CampaignFolder } from '../../../recipes/campaign/campaign-folder.js';
import { TEACHER, TEXT } from '../../../recipes/campaign/tiny-example.js';

test('a campaign on records scores as `score` does on their text, and a flag with no effect is refused', async (t) => {
  const box = new CampaignFolder(t);
  const book = readFileSync(TEXT, 'utf8');
  const [training, heldOut] = [book.slice(0, 600), book.slice(2000, 2400)];
  cpSync(TEACHER, box.path('model'), { recursive: true });
  box.write('train.data', JSON.stringify({ body: training }));
  box.write('held-out.data', `id,body\n1,"${heldOut.replaceAll('"', '""')}"\n`);
  box.write('held-out.txt.gz', gzipSync(heldOut));
  const settings = { teacher_cache: undefined, teacher: 'live', seq_len: 32, steps: 1, text_field: 'body' };
  const score = ['campaign', 'score', 'model', '--corpus', 'held-out.txt.gz', '--seq-len', '32'];

  box.configure({ ...settings, corpus: 'held-out.txt.gz', evaluation_corpus: TEXT });
  box.failed(await box.run(), 2, /campaign\.json: text_field "body" has no effect on/);
  box.failed(await box.tritium(...score, '--text-field', 'body'), 2, /--text-field "body" has no effect/);
  box.failed(await box.tritium(...score, '--key', 'ids'), 2, /--key chooses a list of token ids, but/);
  box.configure({ corpus: 'train.data', evaluation_corpus: 'held-out.data' });
  const { evaluation } = await box.complete();

  t.is(evaluation.source_fp_perplexity, (await box.json(...score)).perplexity);
  t.like(box.recorded('stage.record').find(({ kind }) => kind === 'prepared').data, { tokenizer_version: 2 });
});
