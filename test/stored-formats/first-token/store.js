// Adds an archive here: runs on a model whose prompts start with a first token, as the given release leaves them.
//   node test/stored-formats/first-token/store.js NAME PATH/TO/bin/tritium.js
import { execFileSync } from 'node:child_process';
import { cpSync, existsSync, mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { CampaignFolder, randomTokens } from '../../recipes/campaign/campaign-folder.js';
import { EOS, OVER, writeLetterModel } from '../../recipes/campaign/tokenizer/letters.js';
import { CACHE, DISTILL, EXPORTS } from './commands.js';

const [name, program] = process.argv.slice(2);
const archive = join(import.meta.dirname, `${name}.tar.gz`);
if (!program || existsSync(archive))
  throw new Error('name a new archive and a program; a stored archive is never made again');

const teardowns = [];
try {
  const box = new CampaignFolder({ teardown: (remove) => teardowns.push(remove) });
  box.program = program;
  const stored = join(box.root, 'stored');
  const letters = randomTokens(400).map((token) => 'abcde'[token % 5]);
  const files = { 'generation_config.json': { eos_token_id: [EOS, OVER] } };
  for (const folder of ['model', 'distilled/model']) writeLetterModel(box, folder, { files });
  box.write('texts/1.txt', letters.slice(0, 150).join(''));
  box.write('texts/2.txt', letters.slice(150, 350).join(''));
  box.write('held-out.txt', letters.slice(350).join(''));
  const texts = { corpus: 'texts', evaluation_corpus: 'held-out.txt' };
  box.configure({ ...texts, seq_len: 8, steps: 40, keep_checkpoints: 1 });

  await box.json(...CACHE);
  await box.json(...DISTILL);
  for (const words of EXPORTS) await box.json(...words);
  await box.interrupt('train', 'SIGKILL', () => box.spooled('metric') > 5);
  if (box.exists('model.gguf')) throw new Error('it finished before it was killed; try again');
  mkdirSync(stored);
  await box.json('backup', '--output', join(stored, 'home'));
  cpSync(box.work, join(stored, 'work'), { recursive: true });

  await box.complete();
  cpSync(box.path('report.json'), join(stored, 'work/expected.json'));
  const tidy = ['--owner=0', '--group=0', '--numeric-owner', '--sort=name'];
  execFileSync('tar', ['-czf', archive, '-C', stored, ...tidy, 'home', 'work']);
} finally {
  await Promise.all(teardowns.map((remove) => remove()));
}
