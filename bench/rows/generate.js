import { existsSync, renameSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { createNativeEngine } from '../../dist/recipes/campaign/engine/native.js';
import { locateModel } from '../../dist/recipes/campaign/model/hub.js';
import { measurement, megabytes, seconds } from '../support/measurements.js';
import { CACHE, llamaCppPeer } from '../support/peers.js';
import { writeRandomAbsmean, writeRandomLadder } from '../support/random-artifacts.js';
import { metered, timed, tritium } from '../support/timing.js';

const MODEL = 'HuggingFaceTB/SmolLM2-135M';
/** The model continues a count without ending its text. */
const SHORT_PROMPT = '1, 2,';

const rate = (value) => ({ value, unit: 'tokens/s' });

/** Returns each side's fastest result by `seconds`. The sides alternate, so that other work disturbs all alike. */
async function fastestOf(rounds, sides) {
  const best = new Map();
  for (let round = 0; round < rounds; round++) {
    for (const side of sides) {
      const result = await side();
      if (result.seconds < (best.get(side)?.seconds ?? Infinity)) best.set(side, result);
    }
  }
  return best;
}

/** A contender has three runs: a first token alone, `tokens` more, and a prompt of that length. */
function tritiumContender(box, flags, tokens) {
  const generate = (prompt, count) => async () => {
    const command = tritium('generate', ...flags, '--prompt', prompt, '--tokens', String(count), '--json');
    const { stdout, ...usage } = await metered(box, command);
    const { ids, prompt_ids: promptIds } = JSON.parse(stdout);
    if (ids.length < count) throw new Error(`${flags[0]} ended its text after ${ids.length} tokens`);
    return { ...usage, tokens: promptIds.length + count };
  };
  return {
    runs: [
      generate(SHORT_PROMPT, 1),
      generate(SHORT_PROMPT, 1 + tokens),
      generate(SHORT_PROMPT + ' the'.repeat(tokens), 1),
    ],
    rateOf: (run, first) => (run.tokens - first.tokens) / (run.seconds - first.seconds),
  };
}

function llamaCppContender(box, command, tokens) {
  const generate = (prompt, count) => async () => {
    const sizes = ['-p', String(prompt), '-n', String(count), '-r', '1', '--no-warmup', '-o', 'json'];
    const { stdout, ...usage } = await metered(box, [...command, ...sizes]);
    return { ...usage, rate: JSON.parse(stdout)[0].avg_ts };
  };
  return { runs: [generate(0, 1), generate(0, tokens), generate(tokens, 0)], rateOf: (run) => run.rate };
}

function figuresOf({ runs, rateOf }, results) {
  const [first, long, prompted] = runs.map((run) => results.get(run));
  return {
    writing: rate(rateOf(long, first)),
    reading: rate(rateOf(prompted, first)),
    start: seconds(first.seconds),
    memory: megabytes(long.peakBytes),
  };
}

/** Returns llama.cpp's own Q4_0 of the model, which stays in the cache. */
async function stockFile(box, folder, tools) {
  const path = join(CACHE, `${MODEL.replace('/', '--')}-Q4_0.gguf`);
  if (existsSync(path)) return path;
  await timed(box, tritium('campaign', 'export', folder, '--format', 'gguf', '--output', 'f16.gguf'));
  await timed(box, [join(tools, 'llama-quantize'), 'f16.gguf', `${path}.tmp`, 'Q4_0']);
  renameSync(`${path}.tmp`, path);
  return path;
}

async function measureGeneration(bench) {
  const box = bench.sandbox();
  const [tokens, rounds] = bench.small ? [32, 1] : [256, 3];
  const [folder, tools] = [await locateModel(MODEL, () => {}), llamaCppPeer()];
  const { threads } = await createNativeEngine().identify();
  const stock = await stockFile(box, folder, tools);
  const files = {
    'a 3.5-bit ladder': [writeRandomLadder(box.path('ladder.gguf'), folder)],
    'two absmean planes': [writeRandomAbsmean(box.path('absmean.gguf'), folder, 2), '--tokenizer', folder],
    Q4_0: [stock],
  };

  const peer = llamaCppContender(
    box,
    [join(tools, 'llama-bench'), '-m', stock, '-t', String(threads)],
    tokens,
  );
  const contenders = Object.values(files).map((flags) => tritiumContender(box, flags, tokens));
  const results = await fastestOf(
    rounds,
    [peer, ...contenders].flatMap(({ runs }) => runs),
  );

  const theirs = figuresOf(peer, results);
  return Object.entries(files).flatMap(([name, [path]], index) => {
    const ours = figuresOf(contenders[index], results);
    const compare = (what, key, target) =>
      measurement({
        work: `\`generate\`, ${name} (${Math.round(statSync(path).size / 1e6)} MB): ${what}`,
        ours: ours[key],
        beside: { name: 'llama.cpp on Q4_0', ...theirs[key] },
        target,
      });
    return [
      compare(`writing ${tokens} tokens`, 'writing', { atLeast: theirs.writing.value }),
      compare(`a prompt of ${tokens}`, 'reading'),
      compare('start to first token', 'start'),
      compare('peak memory', 'memory'),
    ];
  });
}

export const rows = [
  {
    name: 'generate',
    about: 'the speed and memory of `generate`, beside llama.cpp, which it first compiles',
    long: true,
    measure: measureGeneration,
  },
];
