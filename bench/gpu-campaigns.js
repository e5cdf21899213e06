/**
 * Runs whole campaigns on a GPU through the daemon, and prints a line of JSON with each one's results.
 *
 *   node bench/gpu-campaigns.js [--python INTERPRETER] [--parts REGEX] [--text FILE] [--rehearse]
 *
 * All parts need 55 GB of disk and 80 GB on the GPU. --rehearse runs them on the CPU with a tiny model.
 */
import { chmodSync } from 'node:fs';
import { resolve } from 'node:path';
import { parseArgs } from 'node:util';
import { Sandbox } from '../test/support/sandbox.js';
import { GEOMETRIES, writeModelFolder } from './gpu-campaigns/models.js';
import { benchmarkParts } from './gpu-campaigns/parts.js';

const { values: flags } = parseArgs({
  options: {
    python: { type: 'string', default: 'python3' },
    parts: { type: 'string', default: '' },
    text: { type: 'string' },
    rehearse: { type: 'boolean', default: false },
  },
});

const SETTINGS = {
  real: {
    sizes: { small: '135M', large: '1.7B' },
    tokens: [32, 512],
    steps: 100,
    threads: '2',
    engineKeys: { cuda_device: 0 },
    engineFlags: ['--cuda-device', '0'],
    distillFlags: [],
  },
  rehearsal: {
    sizes: { small: 'tiny', large: 'tiny' },
    tokens: [8, 16],
    steps: 20,
    threads: '1',
    engineKeys: { engine: 'torch' },
    engineFlags: ['--engine', 'torch'],
    distillFlags: ['--engine', 'torch', '--steps', '4', '--seq-len', '16', '--held-out-tokens', '64'],
  },
}[flags.rehearse ? 'rehearsal' : 'real'];

const teardowns = [];
const newSandbox = () => new Sandbox({ teardown: (remove) => teardowns.push(remove) });
const shared = newSandbox();

// Most of a short campaign is starting processes, so parts run in parallel. Until its last step, a timed part
// shares the GPU only with other parts' scoring. Large parts run one at a time, to save disk space.
const python = shared.write(
  'python',
  `#!/bin/sh
case "$TRITIUM_STAGE $1" in "train -m" | "calibrate -m")
  if [ -n "$BENCH_IS_LARGE" ]; then exec 8>'${shared.path('large.lock')}'; flock 8; fi
  exec 9>'${shared.path('gpu.lock')}'
  if [ -z "$BENCH_LAST_STEP" ]; then flock --shared 9; else
    flock 9
    (until grep -q "\\"step\\":$BENCH_LAST_STEP," "$TRITIUM_EVENTS"; do sleep 0.1; done; flock -u 9) >/dev/null 2>&1 &
  fi
esac
exec '${flags.python}' "$@"
`,
);
chmodSync(python, 0o755);

const made = new Map();
const bench = {
  ...SETTINGS,
  text: flags.text && resolve(flags.text),
  geometry: (size) => GEOMETRIES[SETTINGS.sizes[size]],
  once: (key, make) => made.get(key) ?? made.set(key, make()).get(key),
  model: (size) => bench.once(size, async () => writeModelFolder(shared.path(size), bench.geometry(size))),
  sandbox() {
    const box = newSandbox();
    Object.assign(box.env, { TRITIUM_ENGINE_PYTHON: python, TRITIUM_THREADS: SETTINGS.threads });
    return box;
  },
};

async function report({ name, run }) {
  const outcome = await run().catch((error) => {
    process.exitCode = 1;
    return { failed: error.message.slice(-1500) };
  });
  console.log(JSON.stringify({ part: name, at_seconds: Math.round(performance.now() / 1000), ...outcome }));
}

const parts = benchmarkParts(bench).filter(({ name }) => new RegExp(flags.parts).test(name));
if (flags.rehearse) for (const part of parts) await report(part);
else await Promise.all(parts.map(report));
for (const remove of teardowns) await remove();
