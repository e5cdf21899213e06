/** Steps of several windows, clipped and scheduled, against PyTorch's autograd and AdamW. */
import { readdirSync, readFileSync } from 'node:fs';
import { basename } from 'node:path';
import test from 'ava';
import { createNativeEngine } from '../../dist/recipes/campaign/engine/native.js';
import { assertTrains } from './support/autograd.js';
import { blockGainsOf, writeBlocks } from './support/blocks.js';
import { loadFixture } from './support/driving.js';
import { gainsOf, writeStart } from './support/ladder.js';
import { writeModel } from './support/models.js';

const engine = createNativeEngine();
const FIXTURES = new URL('fixtures/training/', import.meta.url);

for (const file of readdirSync(FIXTURES)) {
  const name = basename(file, '.json');
  const { geometry, settings: common } = loadFixture(name);
  const { windowsPerStep, entries, gainRate, absmean, ladder } = JSON.parse(
    readFileSync(new URL(file, FIXTURES), 'utf8'),
  );

  const shared = { ...common, windowsPerStep };

  test(`${name}: an absmean student of a sparse teacher trains as PyTorch does`, (t) => {
    const settings = { ...shared, teacher: { kind: 'sparse', entries } };
    return assertTrains(t, engine, { source: writeModel(geometry), settings, gains: [] }, absmean);
  });

  test(`${name}: a ladder student of a dense teacher trains as PyTorch does`, (t) => {
    const source = writeStart(geometry);
    const settings = { ...shared, quantiser: { kind: 'ladder', gainRate } };
    return assertTrains(t, engine, { source, settings, gains: gainsOf(source.architecture) }, ladder);
  });
}

for (const name of ['llama-tied', 'qwen3-untied']) {
  const {
    geometry,
    settings: common,
    windowsPerStep,
    gainRate,
    frozen,
    trained,
  } = loadFixture(`blocks/${name}`);

  for (const [codes, expected] of Object.entries({ frozen, trained })) {
    test(`${name}: a block student with ${codes} codes trains as PyTorch does`, (t) => {
      const [source, trainsCodes] = [writeBlocks(geometry), codes === 'trained'];
      const settings = { ...common, windowsPerStep, quantiser: { kind: 'blocks', gainRate, trainsCodes } };
      return assertTrains(
        t,
        engine,
        { source, settings, gains: blockGainsOf(source, trainsCodes) },
        expected,
      );
    });
  }
}
