/** Times a training step at SmolLM2-135M's geometry, on generated weights, in tritium and in PyTorch eager. */
import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { GRIDS, writeBlocks } from '../test/engine/support/blocks.js';
import { settingsOf } from '../test/engine/support/driving.js';
import { writeStart } from '../test/engine/support/ladder.js';
import {
  generatedSteps,
  generatedTokens,
  generatedValues,
  uniform,
  writeModel,
} from '../test/engine/support/models.js';

export const GEOMETRY = {
  layers: 30,
  hidden: 576,
  intermediate: 1536,
  vocab: 49152,
  heads: 9,
  kvHeads: 3,
  headDim: 64,
};
/** The first step touches its memory for the first time, on both sides. */
const WARM_UP_STEPS = 1;

/** Writes weights as small as PyTorch's initial ones. Matrices are slices of one noise buffer. */
export function writeStepModel(geometry, { ladder = false, blocks = false } = {}) {
  if (ladder) return writeStart(geometry);
  if (blocks) return writeBlocks(geometry, () => GRIDS.IQ4_NL);
  const pool = uniform('bench', geometry.vocab * geometry.hidden).map((value) => value / 32);
  let start = 0;
  return writeModel(geometry, (name, count) => {
    if (name.endsWith('norm.weight')) return generatedValues(name, count);
    start = (start + 100_003) % (pool.length - count + 1);
    return pool.subarray(start, start + count);
  });
}

/** Other processes can only slow a step, so the fastest is the fairest time for both sides. */
function fastest(milliseconds) {
  return Math.min(...milliseconds.slice(WARM_UP_STEPS));
}

/** Generating a teacher window takes longer than a step, so one is cached for each size. */
const windowsBySize = new Map();

function stepInputs(vocab, seqLen, count) {
  const size = `${seqLen} x ${vocab}`;
  if (!windowsBySize.has(size)) windowsBySize.set(size, generatedSteps(vocab, seqLen, 1)[0]);
  const { lr, windows } = windowsBySize.get(size);
  return Array.from({ length: count }, (_, index) => ({
    step: index + 1,
    lr,
    windows: [{ ...windows[0], tokens: generatedTokens(vocab, seqLen, index + 1) }],
  }));
}

/** Returns the fastest of `steps` steps, in milliseconds. The other options are the student's settings. */
export async function timeEngine(engine, source, { steps, ...settings }) {
  const inputs = stepInputs(source.architecture.vocab, settings.seqLen, WARM_UP_STEPS + steps);
  const student = await engine.loadStudent(source, settingsOf(settings));
  const milliseconds = [];
  for await (const { elapsedMs } of student.train(inputs)) milliseconds.push(elapsedMs);
  await student.close();
  return fastest(milliseconds);
}

/** Returns PyTorch's fastest step for each of `lengths`, measured in one `python` process. */
export function timePeer(python, geometry, { lengths, steps, threads }) {
  const config = JSON.stringify({
    num_hidden_layers: geometry.layers,
    hidden_size: geometry.hidden,
    intermediate_size: geometry.intermediate,
    vocab_size: geometry.vocab,
    num_attention_heads: geometry.heads,
    num_key_value_heads: geometry.kvHeads,
    tie_word_embeddings: true,
  });
  const { planes } = settingsOf({}).quantiser;
  const options = Object.entries({ config, planes, steps: WARM_UP_STEPS + steps, threads });
  const flags = [...options.map(([key, value]) => `--${key}=${value}`), '--tokens', ...lengths.map(String)];
  const output = execFileSync(python, [join(import.meta.dirname, 'step_peer.py'), ...flags], {
    encoding: 'utf8',
  });
  return output
    .trim()
    .split('\n')
    .map((line) => fastest(JSON.parse(line)));
}
