/** Stock llama.cpp's tools: its quantiser, and its measure of how far a file is from the unquantised model. */
import { execFile } from 'node:child_process';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';

export const WINDOW_TOKENS = 512;
const WINDOW_FLAGS = ['-c', WINDOW_TOKENS, '-b', WINDOW_TOKENS];
const MIB = 2 ** 20;

function figure(output, pattern) {
  const found = pattern.exec(output);
  if (!found) throw new Error(`llama.cpp printed nothing like ${pattern}:\n${output.slice(-2000)}`);
  return Number(found[1]);
}

export class LlamaCpp {
  /** `jobs` tools run at a time, except for the importance matrix. */
  constructor(folder, jobs) {
    Object.assign(this, { folder, threads: Math.ceil(availableParallelism() / jobs) });
  }

  async run(tool, ...args) {
    const options = { maxBuffer: 64 * MIB };
    const { stdout, stderr } = await promisify(execFile)(join(this.folder, tool), args.map(String), options);
    return stdout + stderr;
  }

  async writeImportanceMatrix(model, text, output) {
    const flags = [
      '-m',
      model,
      '-f',
      text,
      '-o',
      output,
      '--no-ppl',
      '--process-output',
      '-t',
      availableParallelism(),
    ];
    await this.run('llama-imatrix', ...flags, ...WINDOW_FLAGS);
  }

  /** Returns the bytes that a recipe's tensors would take, and a key that equal recipes share. */
  async plan(model, importance, { flags, type }) {
    const output = await this.run(
      'llama-quantize',
      '--dry-run',
      '--imatrix',
      importance,
      ...flags,
      model,
      type,
    );
    const tensors = output.split('\n').filter((line) => /^\[\s*\d+\/\s*\d+\]/.test(line));
    return { bytes: MIB * figure(output, /quant size\s*=\s*([\d.]+) MiB/), key: tensors.join() };
  }

  async quantise(model, importance, { flags, type }, output) {
    await this.run('llama-quantize', '--imatrix', importance, ...flags, model, output, type, this.threads);
  }

  /** Saves a model's probabilities on the first windows of a text, for `compare`. */
  async saveProbabilities(model, text, windows, output) {
    const flags = ['-m', model, '-f', text, '--chunks', windows, '--kl-divergence-base', output];
    await this.run('llama-perplexity', ...flags, '-t', this.threads, ...WINDOW_FLAGS);
  }

  /** The tool can exit before its logger has written everything, so this reads the running means, and may try again. */
  async compare(model, probabilities, tries = 3) {
    const flags = ['-m', model, '--kl-divergence-base', probabilities, '--kl-divergence'];
    const output = await this.run('llama-perplexity', ...flags, '-t', this.threads, ...WINDOW_FLAGS);
    const windows = figure(output, /computing over (\d+) chunks/);
    const last = new RegExp(`^ *${windows} .*±.*%.*%$`, 'm').exec(output)?.[0];
    if (!last && tries > 1) return this.compare(model, probabilities, tries - 1);
    if (!last) throw new Error(`llama-perplexity printed no last row:\n${output.slice(-2000)}`);
    const [, logRatio, kl, , top1] = [...last.matchAll(/(\S+) ±/g)].map(([, mean]) => Number(mean));
    return { kl, top1: top1 / 100, perplexityRatio: Math.exp(logRatio) };
  }
}
