/**
 * Times a training step at SmolLM2-135M's geometry, on generated weights, beside PyTorch eager.
 *
 *   node bench/step.js [--python INTERPRETER] [--tokens 32,128,512] [--steps 5] [--threads N] [--recompute]
 *                      [--ladder | --blocks [--train-codes]] [--clip] [--fast]
 */
import { cpus, loadavg } from 'node:os';
import { parseArgs } from 'node:util';
import { createNativeEngine } from '../dist/recipes/campaign/engine/native.js';
import { GEOMETRY, timeEngine, timePeer, writeStepModel } from './step-timing.js';

const { values: flags } = parseArgs({
  options: {
    python: { type: 'string' },
    tokens: { type: 'string', default: '32,128,512' },
    steps: { type: 'string', default: '5' },
    threads: { type: 'string' },
    recompute: { type: 'boolean', default: false },
    ladder: { type: 'boolean', default: false },
    blocks: { type: 'boolean', default: false },
    'train-codes': { type: 'boolean', default: false },
    clip: { type: 'boolean', default: false },
    fast: { type: 'boolean', default: false },
  },
});
if (flags.python && (flags.ladder || flags.blocks || flags.clip)) {
  throw new Error('the PyTorch peer takes only the plain absmean step; leave out --python');
}
const steps = Number(flags.steps);
const compute = flags.fast ? 'fast' : 'exact';

const engine = createNativeEngine({ threads: flags.threads });
const { instructionSet, threads } = await engine.identify(compute);
console.log(`${cpus()[0]?.model}, ${instructionSet}, ${threads} threads, fastest of ${steps} steps`);
if (!flags.python) console.log('No --python was given, so PyTorch is not measured.');

const source = writeStepModel(GEOMETRY, flags);
for (const seqLen of flags.tokens.split(',').map(Number)) {
  const ours = await timeEngine(engine, source, {
    steps,
    seqLen,
    compute,
    recomputeActivations: flags.recompute,
    clipNorm: flags.clip ? 1 : null,
    ...(flags.ladder && { quantiser: { kind: 'ladder', gainRate: 0.1 } }),
    ...(flags.blocks && { quantiser: { kind: 'blocks', gainRate: 0.1, trainsCodes: flags['train-codes'] } }),
  });
  const parts = [`${seqLen} tokens: tritium ${ours.toFixed(0)} ms`];
  if (flags.python) {
    const [peer] = timePeer(flags.python, GEOMETRY, { lengths: [seqLen], steps, threads });
    parts.push(`PyTorch ${peer.toFixed(0)} ms`, `ratio ${(peer / ours).toFixed(2)}`);
  }
  console.log(`${parts.join(', ')} (load ${loadavg()[0].toFixed(1)})`);
}
