import { join } from 'node:path';
import test from 'ava';
import { extendedCopy } from '../support/extended-copy.js';
import { Sandbox } from '../support/sandbox.js';

test('one folder and one line in the list make a recipe that runs, reports and verifies', async (t) => {
  const folder = join(import.meta.dirname, 'word-count');
  const tritium = extendedCopy(t, { part: 'recipes', folder, entry: 'recipe.js', name: 'wordCount' });
  const box = new Sandbox(t, { tritium });
  box.write('book.txt', 'Call me Ishmael.\n');
  box.write('empty/book.txt', '\n');

  t.regex((await box.tritium('--help')).stdout, /\n {2}count +count the words of a text\n/);
  t.like(await box.tritium('count', 'book.txt'), { status: 0 });

  t.deepEqual(JSON.parse(box.read('count.json')), { words: 3 });
  t.like(await box.json('verify'), { ok: true });
  await box.json('report', 'words');
  t.regex(box.read('report.html'), /Words counted.*?3 words/s);

  box.write('count.json', '{\n  "words": 4\n}\n');
  const edited = await box.tritium('verify');
  t.is(edited.status, 3);
  t.regex(edited.stdout, /count\.json was altered: .*words/);

  const empty = await box.tritium('count', 'empty/book.txt');
  t.is(empty.status, 3);
  t.regex(empty.stderr, /it counted no words/);
  t.regex((await box.tritium('status', 'empty')).stdout, /tritium count empty\/book\.txt/);
});
