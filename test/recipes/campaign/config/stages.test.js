import test from 'ava';
import { stageNames } from '../../../../dist/recipes/campaign/config/submission.js';

const LADDER = { quantiser: { kind: 'ladder' } };
const TORCH = { engine: { name: 'torch', device: 'cuda' } };

function stagesOf(params, frozen) {
  const plan = frozen && { stages: frozen.split(' ').map((name) => ({ name })) };
  return stageNames(params, plan).join(' ');
}

test('only absmean scores a naive baseline, and a calibrated torch campaign leaves its early scores to compare', (t) => {
  const end = 'train export score-artifact compare';

  t.is(stagesOf(TORCH), `prepare score-source score-naive ${end}`);
  t.is(stagesOf(LADDER), `prepare score-source calibrate score-calibrated ${end}`);
  t.is(
    stagesOf({ ...LADDER, ...TORCH, growth: {}, generated: {} }),
    `prepare generate-text calibrate ${end}`,
  );
});

test('a frozen run keeps its stages', (t) => {
  const first = 'prepare score-source score-naive calibrate score-calibrated train export score-artifact';

  for (const frozen of [first, stagesOf({ ...LADDER, ...TORCH })])
    t.is(stagesOf({ ...LADDER, ...TORCH }, frozen), frozen);
});
