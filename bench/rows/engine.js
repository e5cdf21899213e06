import { closeSync, openSync, readFileSync, readSync, rmSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { createNativeEngine } from '../../dist/recipes/campaign/engine/native.js';
import { locateModel } from '../../dist/recipes/campaign/model/hub.js';
import { generatedTokens, matricesOf } from '../../test/engine/support/models.js';
import { GEOMETRY, timeEngine, timePeer, writeStepModel } from '../step-timing.js';
import { measurement, megabytes, milliseconds, seconds } from '../support/measurements.js';
import { cratePeer, pythonPeer } from '../support/peers.js';
import { interleavedMedians, timed, tritium } from '../support/timing.js';

const MODEL = 'HuggingFaceTB/SmolLM2-135M';
/** Later releases of this crate need Rust 1.96. */
const UPSTREAM = ['tritium-cli', '1.1.0-rc.0'];
const STEPS = 3;
/** How many times faster than PyTorch each step should be, by the kernels that it runs. Others have no target. */
const STEP_TARGETS = [
  { compute: 'exact', seqLen: 32, faster: { avx512: 4, avx2: 4 } },
  { compute: 'exact', seqLen: 128, faster: { avx512: 2.5, avx2: 2.5 } },
  { compute: 'exact', seqLen: 512, faster: { avx512: 1.6, avx2: 1.7 } },
  { compute: 'fast', seqLen: 512, faster: { 'avx512-vnni': 2.5, avx512: 1.8, avx2: 1.8 } },
];
const WINDOW = 128;

function python() {
  if (process.env.TRITIUM_BENCH_PYTHON) return process.env.TRITIUM_BENCH_PYTHON;
  const pins = readFileSync(new URL('../../scripts/requirements.txt', import.meta.url), 'utf8');
  return join(pythonPeer('torch', pins.match(/^(numpy|torch|transformers)==.*$/gm)), 'python');
}

function weightCount(architecture) {
  return matricesOf(architecture).reduce((total, { rows, cols }) => total + rows * cols, 0);
}

/** Measures peak FLOP/s in `f32`, and in `int8` if the CPU supports it. */
async function peakFlops(box, threads) {
  const flags = ['-O2', '-std=c++17', '-march=native', '-ffp-contract=fast', '-pthread', '-o', 'peak'];
  await timed(box, ['c++', ...flags, join(import.meta.dirname, '../step_peak.cc')]);
  return JSON.parse((await timed(box, [box.path('peak'), String(threads)])).stdout);
}

/** A step's time at peak: 6 FLOPs per weight and token, and 12 per head element of each query-key pair. */
function lowerBoundMs(architecture, { compute, seqLen }, { f32, int8 = f32 }) {
  const { layers, heads, headDim } = architecture;
  const weights = 6 * weightCount(architecture) * seqLen;
  const attention = (12 * layers * heads * headDim * seqLen * (seqLen + 1)) / 2;
  return 1000 * (weights / (compute === 'fast' ? int8 : f32) + attention / f32);
}

async function measureSteps(bench) {
  const geometry = bench.small ? { ...GEOMETRY, layers: 1, vocab: 4096 } : GEOMETRY;
  const source = writeStepModel(geometry);
  const engine = createNativeEngine();
  const { threads } = await engine.identify();
  const lengths = [...new Set(STEP_TARGETS.map(({ seqLen }) => seqLen))];
  const peer = timePeer(python(), geometry, { lengths, steps: STEPS, threads });
  const peak = await peakFlops(bench.sandbox(), threads);

  const measurements = [];
  for (const { faster, ...settings } of STEP_TARGETS) {
    const { instructionSet } = await engine.identify(settings.compute);
    const work = `Training step, \`${settings.compute}\`, ${settings.seqLen} tokens`;
    const ours = milliseconds(await timeEngine(engine, source, { ...settings, steps: STEPS }));
    const eager = { name: 'PyTorch eager', ...milliseconds(peer[lengths.indexOf(settings.seqLen)]) };
    const bound = milliseconds(lowerBoundMs(source.architecture, settings, peak));
    measurements.push(
      measurement({ work, ours, beside: eager, target: { faster: faster[instructionSet] }, instructionSet }),
      measurement({ work, ours, beside: { name: 'its products at the peak', ...bound }, peak }),
    );
    if (settings.seqLen < 512 || threads === 1) continue;
    const alone = await timeEngine(createNativeEngine({ threads: 1 }), source, { ...settings, steps: 2 });
    measurements.push(
      measurement({
        work: `${work}, on 1 thread`,
        ours: milliseconds(alone),
        beside: { name: `${threads} threads`, ...ours },
      }),
    );
  }
  return measurements;
}

/** Writes a corpus of generated tokens, and returns the flags that all the cache-writing commands share. */
async function cacheFlags(box, tokens) {
  const model = await locateModel(MODEL, () => {});
  box.write('corpus.json', generatedTokens(GEOMETRY.vocab, tokens));
  return { model, flags: ['--model-dir', model, '--corpus', 'corpus.json', '--seq-len', String(WINDOW)] };
}

function peakResidentBytes(pid) {
  try {
    return 1024 * Number(/^VmHWM:\s*(\d+)/m.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))?.[1] ?? 0);
  } catch (error) {
    if (error.code === 'ENOENT' || error.code === 'ESRCH') return 0;
    throw error;
  }
}

async function measureMemory(bench) {
  const box = bench.sandbox();
  const steps = 2;
  const { model, flags } = await cacheFlags(box, steps * WINDOW);
  await timed(
    box,
    tritium('campaign', 'teacher-cache', ...flags, '--output', 'teacher.ttpr', '--engine', 'native'),
  );
  box.write('campaign.json', {
    model_dir: model,
    corpus: 'corpus.json',
    evaluation_corpus: box.write('held-out.json', generatedTokens(GEOMETRY.vocab, WINDOW, 2)),
    teacher_cache: 'teacher.ttpr',
    checkpoint_dir: 'checkpoints',
    report: 'report.json',
    artifact: 'model.gguf',
    engine: 'native',
    seq_len: WINDOW,
    steps,
    checkpoint_every: steps,
  });

  // The kernel keeps each process's own peak, so sampling misses only growth after the last sample.
  let peak = 0;
  const sample = () => box.processes().reduce((total, { pid }) => total + peakResidentBytes(pid), 0);
  const sampling = setInterval(() => (peak = Math.max(peak, sample())), 100);
  const report = await box
    .json('campaign', 'run', '--config', 'campaign.json')
    .finally(() => clearInterval(sampling));
  return [
    measurement({
      work: `Peak memory of a campaign's processes together, ${WINDOW} tokens`,
      ours: megabytes(peak),
      beside: {
        name: 'masters and moments',
        ...megabytes(12 * weightCount({ ...GEOMETRY, tiedHead: true })),
      },
      target: { within: 1.5 },
      trainingWorker: megabytes(report.measured_peak_memory_bytes),
    }),
  ];
}

function lastProbabilities(path) {
  const [row, fd] = [new Float32Array(GEOMETRY.vocab), openSync(path, 'r')];
  readSync(fd, row, 0, row.byteLength, statSync(path).size - row.byteLength);
  closeSync(fd);
  return row;
}

/** Times `campaign teacher-cache` against a command with the same flags, and checks that they agree. */
async function measureCache(bench, { name, command, rounds }) {
  const box = bench.sandbox();
  const tokens = bench.small ? WINDOW : 2048;
  const { flags } = await cacheFlags(box, tokens);
  const into = (output, maker) => () => {
    rmSync(box.path(output), { force: true });
    return timed(box, [...maker, ...flags, '--output', output]);
  };
  const { ours, peer } = await interleavedMedians(bench.small ? 1 : rounds, {
    ours: into('ours', tritium('campaign', 'teacher-cache', '--engine', 'native')),
    peer: into('peer', command),
  });
  const [mine, theirs] = ['ours', 'peer'].map((output) => lastProbabilities(box.path(output)));
  const distance = mine.reduce((total, value, token) => total + Math.abs(value - theirs[token]), 0);
  if (!(distance < 1e-3))
    throw new Error(`the last token's probabilities are ${distance} from those of ${name}`);
  return [
    measurement({
      work: `\`campaign teacher-cache\`, ${tokens.toLocaleString('en-US')} tokens`,
      ours: seconds(ours),
      beside: { name, ...seconds(peer) },
      target: { faster: 1.3 },
    }),
  ];
}

export const rows = [
  {
    name: 'step',
    about: "training steps, beside PyTorch eager, the processor's peak and one thread",
    measure: measureSteps,
  },
  { name: 'memory', about: 'the peak memory of a whole campaign', measure: measureMemory },
  {
    name: 'teacher',
    about: 'making a teacher cache, beside a transformers script',
    measure: (bench) =>
      measureCache(bench, {
        name: 'a transformers script',
        command: [python(), join(import.meta.dirname, 'engine_teacher_peer.py')],
        rounds: 3,
      }),
  },
  {
    name: 'teacher-crate',
    about: "making a teacher cache, beside upstream's program",
    long: true,
    measure: (bench) =>
      measureCache(bench, {
        name: UPSTREAM.join(' '),
        command: [join(cratePeer(...UPSTREAM), 'tritium'), 'campaign', 'teacher-cache'],
        rounds: 1,
      }),
  },
];
