// Whole campaigns on a model whose prompts start with a first token: new ones add it, and stored ones keep their ids.
import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import test from 'ava';
import { Windows } from '../../../../../dist/recipes/campaign/data/windows.js';
import { near } from '../../../../formats/helpers.js';
import { CampaignFolder } from '../../../../recipes/campaign/campaign-folder.js';
import { BOS, EOS } from '../../../../recipes/campaign/tokenizer/letters.js';
import { CACHE, DISTILL, EXPORTS } from '../../../../stored-formats/first-token/commands.js';

const ARCHIVE = join(import.meta.dirname, '../../../../stored-formats/first-token/v1.tar.gz');

function storedRuns(t) {
  const box = new CampaignFolder(t);
  box.env.TRITIUM_THREADS = '1';
  execFileSync('tar', ['-xzf', ARCHIVE, '-C', box.root]);
  box.config = JSON.parse(box.read('campaign.json'));
  return box;
}

test.serial(
  'a stored cache, campaign, distill folder and export repeat their own ids and bytes',
  async (t) => {
    const box = storedRuns(t);
    const expected = JSON.parse(box.read('expected.json'));
    const before = box.events('run.created').length;

    // A script that resumes by repeating its commands must not spoil the cache that the campaign froze.
    await box.json(...CACHE);
    const report = await box.complete();
    await box.json(...DISTILL);
    for (const words of EXPORTS) await box.json(...words);

    t.true(report.resumed_from_step > 0);
    t.like(report, { plan_fingerprint: expected.plan_fingerprint, input_hashes: expected.input_hashes });
    near(t, report.evaluation.perplexity, expected.evaluation.perplexity, 1e-5);
    t.deepEqual([before, box.events('run.created').length], [4, 4]);
    for (const run of ['export-export.gguf', 'export-export.hf'])
      t.like((await box.json('audit', 'replay', run)).replays, [{ verdict: 'reproduced' }]);
  },
);

test.serial('a new campaign starts every window with it, unless its cache was made without', async (t) => {
  const box = storedRuns(t);
  const stored = JSON.parse(box.read('expected.json')).input_hashes;
  const ids = (name) => [...box.read(name)].map((letter) => 'abcde'.indexOf(letter));
  function digest(tokens) {
    const windows = [];
    while (tokens.length >= 8 || (tokens.length === 7 && tokens[0] !== BOS))
      windows.push(...(tokens[0] === BOS ? tokens.splice(0, 8) : [BOS, ...tokens.splice(0, 7)]));
    return new Windows(Uint32Array.from(windows), 8).digest();
  }
  function run(name, changes) {
    const outputs = { checkpoint_dir: name, report: `${name}.json`, artifact: `${name}.gguf` };
    box.configure({ ...outputs, steps: 2, ...changes });
    return box.complete();
  }

  const cached = await run('cached');
  const live = await run('live', { teacher_cache: undefined, teacher: 'live' });

  t.like(cached.input_hashes, { corpus: stored.corpus, teacher_cache: stored.teacher_cache });
  t.is(live.input_hashes.corpus, digest([...ids('texts/1.txt'), EOS, BOS, ...ids('texts/2.txt')]));
  t.is(live.evaluation.corpus_digest, digest(ids('held-out.txt')));
  const scored = await box.json(
    'campaign',
    'score',
    'live.gguf',
    '--corpus',
    'held-out.txt',
    '--seq-len',
    '8',
  );
  near(t, scored.perplexity, live.evaluation.perplexity, 1e-6);
});
