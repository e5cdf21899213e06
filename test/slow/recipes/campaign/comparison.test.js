// The last stage of a campaign, and `campaign score --against`, on the tiny example.
import { cpSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { CampaignFolder } from '../../../recipes/campaign/campaign-folder.js';
import { TEACHER, TEXT } from '../../../recipes/campaign/tiny-example.js';

const KILLER = join(import.meta.dirname, '../../../recipes/campaign/kill-worker.js');

test('a campaign killed while it compares gives the figures of campaign score --against', async (t) => {
  const campaign = new CampaignFolder(t);
  cpSync(TEACHER, campaign.path('model'), { recursive: true });
  campaign.write('book.txt', readFileSync(TEXT, 'utf8').slice(0, 2000));
  campaign.write('held-out.txt', readFileSync(TEXT, 'utf8').slice(7000, 8000));
  campaign.write('kills/victims', '');
  const texts = { corpus: 'book.txt', evaluation_corpus: 'held-out.txt', seq_len: 32 };
  campaign.configure({ ...texts, steps: 2, teacher_cache: undefined, teacher: 'live' });
  const killer = { KILLS: campaign.path('kills'), KILL_AFTER: '"window_count":32,"index":3,' };
  Object.assign(campaign.env, killer, { NODE_OPTIONS: `--import ${KILLER}`, TRITIUM_THREADS: '1' });
  const score = (...flags) =>
    campaign.tritium(
      'campaign',
      'score',
      'model.gguf',
      '--corpus',
      'held-out.txt',
      '--seq-len',
      '32',
      ...flags,
    );

  campaign.failed(await campaign.run(), 1, /compare/);
  const { stdout, stderr } = await campaign.run();

  const { evaluation, comparison } = JSON.parse(stdout);
  const { held_out: heldOut, general } = comparison;
  t.like(heldOut, { perplexity: evaluation.perplexity, source_perplexity: evaluation.source_fp_perplexity });
  t.like(general, { window_count: 32, token_count: 32 * 31 });
  t.regex(stderr, new RegExp(`general text +${general.kl_divergence.toFixed(4)} +[\\d.]+% +[\\d.]+×`));
  t.like(await campaign.tritium('verify'), { status: 0 });
  t.like(JSON.parse((await score('--against', 'model')).stdout), {
    perplexity: heldOut.perplexity,
    against: {
      kl_divergence: heldOut.kl_divergence,
      top1_agreement: heldOut.top1_agreement,
      perplexity_ratio: heldOut.perplexity_over_source,
    },
  });

  cpSync(TEACHER, campaign.path('other'), { recursive: true });
  const tokenizer = JSON.parse(campaign.read('other/tokenizer.json'));
  const { vocab } = tokenizer.model;
  [vocab[','], vocab['.']] = [vocab['.'], vocab[',']];
  campaign.write('other/tokenizer.json', tokenizer);
  campaign.failed(await score('--against', 'other'), 2, /tokenise held-out.txt differently/);
});
