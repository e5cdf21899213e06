/**
 * Times a training step at SmolLM2-135M's geometry, on generated weights, beside PyTorch eager.
 *
 *   node bench/step.js [--python INTERPRETER] [--tokens 32,128,512] [--steps 5] [--threads N] [--recompute]
 *                      [--ladder] [--clip]
 */
import { execFileSync } from 'node:child_process';
import { cpus, loadavg } from 'node:os';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';
import { createNativeEngine } from '../dist/campaign/engine/native.js';
import { settingsOf } from '../test/engine/support/driving.js';
import { writeStart } from '../test/engine/support/ladder.js';
import {
  generatedSteps,
  generatedTokens,
  generatedValues,
  uniform,
  writeModel,
} from '../test/engine/support/models.js';

const GEOMETRY = {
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

const { values: flags } = parseArgs({
  options: {
    python: { type: 'string' },
    tokens: { type: 'string', default: '32,128,512' },
    steps: { type: 'string', default: '5' },
    threads: { type: 'string' },
    recompute: { type: 'boolean', default: false },
    ladder: { type: 'boolean', default: false },
    clip: { type: 'boolean', default: false },
  },
});
if (flags.python && (flags.ladder || flags.clip)) {
  throw new Error('the PyTorch peer takes only the plain absmean step; leave out --python');
}
const stepCount = WARM_UP_STEPS + Number(flags.steps);

/** Matrices as small as the peer's initial ones, each a different stretch of one run of noise. */
function writeBenchModel() {
  const pool = uniform('bench', GEOMETRY.vocab * GEOMETRY.hidden).map((value) => value / 32);
  let start = 0;
  return writeModel(GEOMETRY, (name, count) => {
    if (name.endsWith('norm.weight')) return generatedValues(name, count);
    start = (start + 100_003) % (pool.length - count + 1);
    return pool.subarray(start, start + count);
  });
}

/** Other processes can only slow a step, so the fastest is the fairest figure for both sides. */
function fastest(milliseconds) {
  return Math.min(...milliseconds.slice(WARM_UP_STEPS));
}

async function timeEngine(engine, source, settings) {
  const [{ lr, windows }] = generatedSteps(GEOMETRY.vocab, settings.seqLen, 1);
  const steps = Array.from({ length: stepCount }, (_, index) => ({
    step: index + 1,
    lr,
    windows: [{ ...windows[0], tokens: generatedTokens(GEOMETRY.vocab, settings.seqLen, index + 1) }],
  }));
  const student = await engine.loadStudent(source, settings);
  const milliseconds = [];
  for await (const { elapsedMs } of student.train(steps)) milliseconds.push(elapsedMs);
  await student.close();
  return fastest(milliseconds);
}

function timePeer({ seqLen, quantiser: { planes } }, threads) {
  const config = JSON.stringify({
    num_hidden_layers: GEOMETRY.layers,
    hidden_size: GEOMETRY.hidden,
    intermediate_size: GEOMETRY.intermediate,
    vocab_size: GEOMETRY.vocab,
    num_attention_heads: GEOMETRY.heads,
    num_key_value_heads: GEOMETRY.kvHeads,
    tie_word_embeddings: true,
  });
  const options = Object.entries({ config, tokens: seqLen, planes, steps: stepCount, threads });
  const output = execFileSync(
    flags.python,
    [
      fileURLToPath(new URL('step_peer.py', import.meta.url)),
      ...options.map(([key, value]) => `--${key}=${value}`),
    ],
    { encoding: 'utf8' },
  );
  return fastest(JSON.parse(output));
}

const engine = createNativeEngine({ threads: flags.threads });
const { instructionSet, threads } = await engine.identify();
console.log(`${cpus()[0]?.model}, ${instructionSet}, ${threads} threads, fastest of ${flags.steps} steps`);
if (!flags.python) console.log('No --python was given, so PyTorch is not measured.');

const source = flags.ladder ? writeStart(GEOMETRY) : writeBenchModel();
for (const seqLen of flags.tokens.split(',').map(Number)) {
  const settings = settingsOf({
    seqLen,
    recomputeActivations: flags.recompute,
    clipNorm: flags.clip ? 1 : null,
    ...(flags.ladder && { quantiser: { kind: 'ladder', gainRate: 0.1 } }),
  });
  const ours = await timeEngine(engine, source, settings);
  const figures = [`${seqLen} tokens: tritium ${ours.toFixed(0)} ms`];
  if (flags.python) {
    const peer = timePeer(settings, threads);
    figures.push(`PyTorch ${peer.toFixed(0)} ms`, `ratio ${(peer / ours).toFixed(2)}`);
  }
  console.log(`${figures.join(', ')} (load ${loadavg()[0].toFixed(1)})`);
}
