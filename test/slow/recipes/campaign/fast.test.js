import test from 'ava';
import { frozenCompute } from '../../../../dist/recipes/campaign/engine/native.js';
import { familyCampaign } from '../../../recipes/campaign/campaign-folder.js';

test('a fast campaign records numerics of its own, and replays to the same bytes', async (t) => {
  const campaign = await familyCampaign(t, 'llama', { packed_compute: 'fast', steps: 4 });

  const report = await campaign.complete();

  t.like(report, { packed_compute: 'fast', engine: { name: 'native', numerics: 2 } });
  t.like(await campaign.tritium('audit', 'replay', 'checkpoints'), { status: 0 });
});

test('a campaign that began when fast was exact goes on as exact', (t) => {
  t.is(frozenCompute('fast', { name: 'native', numerics: 1 }), 'exact');
  t.is(frozenCompute('fast', { name: 'native', numerics: 2 }), 'fast');
  t.is(frozenCompute('fast', { name: 'torch', numerics: 1 }), 'fast');
});
