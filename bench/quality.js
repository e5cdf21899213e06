/**
 * Scores a model's artifacts by stock `llama-perplexity --kl-divergence`, beside the best files that `llama-quantize`
 * makes in no more bytes. It prints a line of JSON for each file and text. docs/quality.md has the method.
 *
 *   node bench/quality.js --model DIR --texts DIR --teacher-text FILE [--peer GGUF]... [--windows 12]
 *     [--llama-cpp DIR] [--jobs N] ARTIFACT...
 *
 * --texts holds the .txt files to score on. --teacher-text is a campaign's teacher-text.ttxt, for the importance matrix.
 */
import { readdirSync, statSync, writeFileSync } from 'node:fs';
import { basename, join, resolve } from 'node:path';
import { parseArgs } from 'node:util';
import { from, lastValueFrom, mergeMap, toArray } from 'rxjs';
import { packagePath } from '../dist/platform/installation.js';
import { readArtifact } from '../dist/recipes/campaign/formats/artifact/read.js';
import { readWindow } from '../dist/recipes/campaign/formats/teacher-text.js';
import { readModelFolder } from '../dist/recipes/campaign/model/folder.js';
import { readTokenizer } from '../dist/recipes/campaign/model/tokenizer.js';
import { parameterCount } from '../dist/recipes/campaign/rules/tensors.js';
import { Sandbox } from '../test/support/sandbox.js';
import { LlamaCpp, WINDOW_TOKENS } from './quality/llama-cpp.js';
import { recipe, StockFiles } from './quality/stock.js';
import { llamaCppPeer } from './support/peers.js';

const IMPORTANCE_WINDOWS = 64;
const TRIAL_WINDOWS = 4;

const { values: flags, positionals: artifacts } = parseArgs({
  allowPositionals: true,
  options: {
    model: { type: 'string' },
    texts: { type: 'string' },
    'teacher-text': { type: 'string' },
    peer: { type: 'string', multiple: true, default: [] },
    windows: { type: 'string', default: '12' },
    'llama-cpp': { type: 'string' },
    jobs: { type: 'string', default: '1' },
  },
});
if (!flags.model || !flags.texts || !flags['teacher-text'] || artifacts.length === 0)
  throw new Error('give --model, --texts, --teacher-text and at least one artifact');

const jobs = Number(flags.jobs);
const llama = new LlamaCpp(flags['llama-cpp'] ?? llamaCppPeer(), jobs);
const inParallel = (items, work) => lastValueFrom(from(items).pipe(mergeMap(work, jobs), toArray()));
const teardowns = [];
const box = new Sandbox({ teardown: (remove) => teardowns.push(remove) });
const { dimensions } = readModelFolder(flags.model);

async function exported(model, name, ...more) {
  await box.json('campaign', 'export', resolve(model), '--format', 'gguf', '--output', name, ...more);
  return box.path(name);
}

async function writeImportanceText(path) {
  const tokenizer = readTokenizer(flags.model);
  const shape = { seqLen: WINDOW_TOKENS, vocab: dimensions.vocab };
  const windows = Array.from({ length: IMPORTANCE_WINDOWS }, (_, index) =>
    tokenizer.decode(readWindow(flags['teacher-text'], shape, index)),
  );
  writeFileSync(path, (await Promise.all(windows)).join('\n\n'));
  return path;
}

async function main() {
  const source = await exported(flags.model, 'f16.gguf');
  const texts = readdirSync(flags.texts).filter((name) => /^[a-z].*\.txt$/.test(name));
  const probabilitiesOn = (text) => box.path(`${text}.kld`);
  const trialProbabilities = box.path('trial.kld');
  await llama.saveProbabilities(
    source,
    packagePath('data/general-text.txt'),
    TRIAL_WINDOWS,
    trialProbabilities,
  );
  await inParallel(texts, (text) =>
    llama.saveProbabilities(source, join(flags.texts, text), flags.windows, probabilitiesOn(text)),
  );

  /** Prints a file's rows, and returns its KL divergence by text. */
  async function score({ name, path, bytes = statSync(path).size }, stockKl) {
    const rows = await inParallel(texts, async (text) => {
      const figures = await llama.compare(path, probabilitiesOn(text));
      const fileBits = (8 * bytes) / parameterCount(dimensions);
      const ofStock = stockKl && figures.kl / stockKl(text);
      console.log(JSON.stringify({ file: name, bytes, fileBits, text, ...figures, ofStock }));
      return [text, figures.kl];
    });
    return Object.fromEntries(rows);
  }

  const importanceText = await writeImportanceText(box.path('importance.txt'));
  async function stockFilesOf(unquantised) {
    const importance = `${unquantised}.imatrix.gguf`;
    await llama.writeImportanceMatrix(unquantised, importanceText, importance);
    const width = readArtifact(unquantised).dimensions.hidden;
    return new StockFiles({ llama, source: unquantised, width, importance, trialProbabilities, inParallel });
  }
  const stock = {};
  const stockScores = new Map();

  for (const [index, path] of artifacts.entries()) {
    const artifact = readArtifact(path);
    const bytes = statSync(path).size;
    if (Object.values(artifact.tensors).some(({ encoding }) => encoding === 'ladder')) {
      // The export holds the same weights in more bytes, so no stock file is its equal.
      await score({ name: path, path: await exported(path, `ladder-${index}.gguf`), bytes });
      continue;
    }
    const isPadded = parameterCount(artifact.dimensions) > parameterCount(dimensions);
    const files = isPadded
      ? (stock.padded ??= await stockFilesOf(await exported(flags.model, 'padded.gguf', '--pad')))
      : (stock.plain ??= await stockFilesOf(source));
    const rivals = [];
    for (const file of await files.bestWithin({ fileBytes: bytes, tensorBytes: artifact.tensorBytes })) {
      const name = `stock ${file.name}${isPadded ? ', padded' : ''}`;
      if (!stockScores.has(name)) stockScores.set(name, await score({ ...file, name }));
      rivals.push(stockScores.get(name));
    }
    const bestOn = (text) => Math.min(...rivals.map((scores) => scores[text]));
    await score({ name: path, path }, rivals.length > 0 ? bestOn : undefined);
  }
  // The file that most people download, whatever its size.
  if (stock.plain) await score({ ...(await stock.plain.make(recipe('Q4_K_M'))), name: 'stock Q4_K_M' });
  for (const path of flags.peer) await score({ name: basename(path), path });
}

await main().finally(async () => {
  for (const remove of teardowns) await remove();
});
