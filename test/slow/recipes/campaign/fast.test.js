import test from 'ava';
import { createNativeEngine } from '../../../../dist/recipes/campaign/engine/native.js';
import { checkEngine } from '../../../../dist/recipes/campaign/stages/worker.js';
import { refuses } from '../../../formats/helpers.js';
import { familyCampaign } from '../../../recipes/campaign/campaign-folder.js';

test('a fast campaign records numerics of its own, and replays to the same bytes', async (t) => {
  const campaign = await familyCampaign(t, 'llama', { packed_compute: 'fast', steps: 4 });

  const report = await campaign.complete();

  t.like(report, { packed_compute: 'fast', engine: { name: 'native', numerics: 2 } });
  t.like(await campaign.tritium('audit', 'replay', 'checkpoints'), { status: 0 });
});

test('a campaign that began with other numerics is refused, with a remedy', async (t) => {
  const worker = {
    engine: createNativeEngine(),
    params: { packed_compute: 'fast' },
    prepared: { engine: { name: 'native', numerics: 1 } },
  };

  await refuses(
    t,
    () => checkEngine(worker),
    /with numerics 1, and this is native with numerics 2; .*--fresh/,
  );
});
