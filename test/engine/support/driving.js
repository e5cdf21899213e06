/** Reads results back out of an engine, through its public interface. */
import { readFileSync } from 'node:fs';
import { matricesOf, scratchFile } from './models.js';

const ARRAYS = ['masters', 'm', 'v'];

export const DEFAULT_ADAM = { beta1: 0.9, beta2: 0.999, eps: 1e-8, weightDecay: 0.01 };

export function settingsOf({ planes = 2, ...overrides }) {
  return {
    quantiser: { kind: 'absmean', planes },
    teacher: { kind: 'dense' },
    windowsPerStep: 1,
    adam: DEFAULT_ADAM,
    clipNorm: null,
    compute: 'exact',
    statePolicy: 'resident',
    recomputeActivations: false,
    ...overrides,
  };
}

export function loadFixture(name) {
  return JSON.parse(readFileSync(new URL(`../fixtures/${name}.json`, import.meta.url), 'utf8'));
}

function readFloats(path, offset = 0) {
  return new Float32Array(new Uint8Array(readFileSync(path).subarray(offset)).buffer);
}

export async function probabilitiesOf(model, windows) {
  const path = scratchFile();
  await model.writeProbabilities(windows, { path, offset: 5 });
  return readFloats(path, 5);
}

export async function resultsOf(student, steps) {
  const results = [];
  for await (const result of student.train(steps)) results.push(result);
  return results;
}

export async function lossesOf(student, steps) {
  return (await resultsOf(student, steps)).map(({ loss }) => loss);
}

/** Ranges that cut each state array into `shards` files. The state ends with any `gains`. */
export function stateRanges(architecture, shards = 1, gains = []) {
  const last = matricesOf(architecture).at(-1);
  const { start: lastStart, count = last.rows * last.cols } = gains.at(-1) ?? last;
  const elements = lastStart + count;
  const chunk = Math.ceil(elements / shards);
  return ARRAYS.flatMap((array) =>
    Array.from({ length: shards }, (_, shard) => {
      const start = shard * chunk;
      return { array, start, count: Math.min(chunk, elements - start), path: scratchFile(), offset: 45 };
    }),
  );
}

/** `{masters, m, v}` */
export async function stateOf(student, architecture, gains = []) {
  const ranges = stateRanges(architecture, 1, gains);
  await student.save(ranges);
  return Object.fromEntries(ranges.map(({ array, path, offset }) => [array, readFloats(path, offset)]));
}

/** Exports each matrix to a file of its own. `tensors` can be used in a `ModelSource`. */
export async function exportOf(student, architecture, planes) {
  const entries = matricesOf(architecture).map(({ name }) => [
    name,
    { path: scratchFile(), offset: 0, encoding: 'salt-rows', planes },
  ]);
  const statistics = await student.exportWeights(entries.map(([, target]) => target));
  return { statistics, tensors: Object.fromEntries(entries) };
}

export function assertNear(t, actual, expected, tolerance, label = 'value') {
  t.true(Math.abs(actual - expected) <= tolerance, `${label}: ${actual} is not ${expected} ± ${tolerance}`);
}

/** Expects a one-line `TritiumError` of a kind, whose message holds every fragment. */
export async function assertRefused(t, promise, kind, ...fragments) {
  const error = await t.throwsAsync(promise, { name: 'TritiumError' });
  t.is(error.kind, kind, error.message);
  t.notRegex(error.message, /\n/);
  for (const fragment of fragments)
    t.true(error.message.includes(fragment), `${error.message} lacks ${fragment}`);
}
