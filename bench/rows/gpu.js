/** The torch engine on a GPU. Without one these rows measure nothing, and `--small` tries them on the CPU. */
import { join } from 'node:path';
import { visibleGpus } from '../../dist/platform/hardware.js';
import { withEngine } from '../../dist/recipes/campaign/engine/choice.js';
import { findPython } from '../../dist/recipes/campaign/engine/torch/python.js';
import { readModelFolder } from '../../dist/recipes/campaign/model/folder.js';
import { locateModel } from '../../dist/recipes/campaign/model/hub.js';
import { modelSource } from '../../dist/recipes/campaign/model/model.js';
import { readTokenizer } from '../../dist/recipes/campaign/model/tokenizer.js';
import { tokeniseOpenings } from '../../dist/recipes/campaign/teacher-text/openings.js';
import { writeBatch } from '../../dist/recipes/campaign/teacher-text/writing.js';
import { TEACHER } from '../../test/recipes/campaign/tiny-example.js';
import { measurement, milliseconds, seconds } from '../support/measurements.js';
import { timed, tritium } from '../support/timing.js';

const MODEL = process.env.TRITIUM_BENCH_MODEL || 'HuggingFaceTB/SmolLM2-135M-Instruct';
const STEP_TARGETS = { '135m': { 1: 2, 8: 2, 32: 1.7 }, '1.7b': { 8: 1.3 } };
const STUDENTS = { ladder: 'ladder', codes: 'blocks' };
const tokensPerSecond = (value) => ({ value, unit: 'tokens/s' });

const modelFolder = (bench) => (bench.small ? TEACHER : locateModel(MODEL, () => {}));

/** Runs a script of bench/ in the engine's Python, and returns the lines of JSON that it prints. */
async function runScript(box, device, script, ...args) {
  const paths = [join(import.meta.dirname, '../../python'), process.env.PYTHONPATH].filter(Boolean);
  const python = ['env', `PYTHONPATH=${paths.join(':')}`, await findPython(device)];
  const command = [...python, join(import.meta.dirname, '..', script), '--device', device, ...args];
  const { stdout } = await timed(box, command.map(String));
  return stdout.trim().split('\n').map(JSON.parse);
}

async function measureSteps(size, bench, box, device) {
  const peer = device === 'cuda' ? 'graph' : 'eager';
  const shape = bench.small ? ['--size', 'tiny', '--tokens', 16] : ['--size', size];
  const cases = await runScript(box, device, 'gpu_step.py', ...shape, '--peer', peer, '--json');
  return cases.flatMap((found) => {
    const work = `Training step on ${found.device}, ${shape[1]}, ${STUDENTS[found.quantiser]}, ${found.windows} × ${found.tokens} tokens`;
    const ours = milliseconds(found.median_ms);
    const theirs = {
      name: peer === 'graph' ? 'torch.compile' : 'PyTorch eager',
      ...milliseconds(found.peer_ms),
    };
    const limit = {
      name: `its products at the peak (${Math.round(100 * found.share_of_peak)}%)`,
      ...milliseconds(found.limit_ms),
    };
    return [
      measurement({
        work,
        ours,
        beside: theirs,
        target: { faster: STEP_TARGETS[size][found.windows] },
        found,
      }),
      measurement({ work, ours, beside: limit }),
    ];
  });
}

/** Writes one full batch as `generate-text` does, with the worker's part of each step. */
async function measureWriting(bench, box, device) {
  const folder = await modelFolder(bench);
  const model = readModelFolder(folder);
  const { vocab } = model.dimensions;
  const text = bench.small ? { seqLen: 16, windows: 8 } : { seqLen: 512, windows: 4096 };
  const plan = { ...text, vocab, seed: 0n, openings: await tokeniseOpenings(readTokenizer(folder), vocab) };
  const selection = { engine: { name: 'torch', device }, environment: process.env };
  const [windows, ours] = await withEngine(selection, async (engine) => {
    const sampler = await engine.loadSampler(modelSource(model), text);
    const started = performance.now();
    await writeBatch(sampler, plan, { first: 0, windows: sampler.capacity });
    return [sampler.capacity, (1000 * sampler.capacity * text.seqLen) / (performance.now() - started)];
  });
  const flags = [box.write('model.json', modelSource(model)), '--windows', windows, '--tokens', text.seqLen];
  const [theirs] = await runScript(box, device, 'gpu_writing.py', ...flags);
  return [
    measurement({
      work: `The teacher's writing on ${device}, ${windows} windows at once`,
      ours: tokensPerSecond(ours),
      beside: { name: 'PyTorch eager', ...tokensPerSecond(theirs) },
      target: { atLeast: 300_000 },
    }),
  ];
}

/** Returns the seconds from the teacher's first tokens to its last. */
function writingSeconds(box, run) {
  const times = box.reading((reader) =>
    [...reader.events({ run })]
      .filter(({ type, data }) => type === 'stage.progress' && data.stage === 'generate-text')
      .map(({ at }) => at),
  );
  return (times.at(-1) - times[0]) / 1000;
}

async function measureDistill(bench, box, device) {
  const common = ['distill', await modelFolder(bench), '--steps', bench.small ? '8' : '192', '--json'];
  const measurements = [];
  for (const quantiser of Object.values(STUDENTS)) {
    const flags = [
      '--quantiser',
      quantiser,
      '--output',
      quantiser,
      ...(device === 'cpu' ? ['--engine', 'torch'] : []),
    ];
    const whole = await timed(box, tritium(...common, ...flags));
    const { run } = JSON.parse(whole.stdout);
    const { engine, step_timings: steps } = JSON.parse(box.read(`${quantiser}/report.json`));
    if (engine.name !== 'torch') throw new Error('distill could not use the GPU; see `tritium doctor`');
    // The first step compiles and records the others.
    const training =
      steps.slice(1).reduce((total, step) => total + step.training_elapsed_ms_excluding_checkpoint, 0) / 1000;
    const { stages } = box.reading((reader) => reader.status().runs.find(({ id }) => id === run));
    measurements.push(
      measurement({
        work: `\`distill\` on ${device}, ${quantiser}: all but writing and training`,
        ours: seconds(whole.seconds - training - writingSeconds(box, run)),
        beside: { name: 'the whole command', ...seconds(whole.seconds) },
        target: { under: 40 },
        stages: Object.fromEntries(stages.map((stage) => [stage.name, stage.seconds])),
      }),
    );
  }
  return measurements;
}

function gpuRow(name, about, measureOn) {
  async function measure(bench) {
    const hasGpu = (await visibleGpus(process.env)).length > 0;
    if (hasGpu || bench.small) return measureOn(bench, bench.sandbox(), hasGpu ? 'cuda' : 'cpu');
    console.error(`${name} was not measured: no GPU can be seen; --small tries the row on the CPU`);
    return [];
  }
  return { name, about, measure };
}

export const rows = [
  gpuRow('gpu-step', "a GPU's training step at 135M", (...given) => measureSteps('135m', ...given)),
  gpuRow('gpu-step-large', "a GPU's training step at 1.7B", (...given) => measureSteps('1.7b', ...given)),
  gpuRow('gpu-writing', "the teacher's writing on a GPU", measureWriting),
  gpuRow('gpu-distill', 'a whole `distill` on a GPU', measureDistill),
];
