import { chmodSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { selectEngine } from '../../../../../dist/recipes/campaign/engine/choice.js';
import { familyCampaign } from '../../../../recipes/campaign/campaign-folder.js';

/** The devices are only names, which no program here opens. */
async function campaignSeeing(t, devices, config, python = 'stand-in') {
  const campaign = await familyCampaign(t, 'llama', config);
  const standIn = `#!/bin/sh\nexec '${process.execPath}' '${join(import.meta.dirname, 'stand-in-python.js')}' "$@"\n`;
  chmodSync(campaign.write('stand-in', standIn), 0o755);
  Object.assign(campaign.env, {
    CUDA_VISIBLE_DEVICES: devices,
    TRITIUM_ENGINE_PYTHON: campaign.path(python),
  });
  return campaign;
}

const planOf = (campaign) => campaign.reading((reader) => reader.planOf(campaign.status().id));

test('naming a GPU that is not there, or lacking Python, is refused before any run exists', async (t) => {
  const campaign = await campaignSeeing(t, '', { cuda_device: 0 }, 'absent');
  campaign.failed(await campaign.run(), 2, /cuda_device names GPU 0, but no GPU can be seen/);

  campaign.configure({ cuda_device: undefined, engine: 'torch' });
  campaign.failed(await campaign.run(), 2, /absent is not a Python.*tritium setup --engine/);

  t.is(campaign.status(), undefined);
});

test('auto takes a usable GPU, and every stage but score-artifact asks the daemon for one', async (t) => {
  const campaign = await campaignSeeing(t, 'a,b');

  const outcome = await campaign.run();

  campaign.failed(outcome, 2, /engine: torch, on Stand-in/);
  campaign.failed(outcome, 2, /needs 900 B on the GPU, but 800 B is free.*--engine native.*host-offload/);
  const { params, stages } = planOf(campaign);
  t.deepEqual(params.engine, { name: 'torch', device: 'cuda' });
  t.deepEqual(
    stages.map(({ gpus }) => gpus),
    [1, 1, 1, 1, 1, null, 1],
  );
  const { budget, stages: ran } = campaign.status();
  t.true(budget.gpu_seconds > 0);
  t.is(budget.gpu_seconds, ran[0].seconds);
});

test('cuda_device is the GPU that the daemon hands out', async (t) => {
  const campaign = await campaignSeeing(t, 'a,b', { cuda_device: 1 });
  await campaign.run();
  t.like(campaign.recorded('launch.started'), [{ name: 'prepare', gpus: ['b'] }]);
});

test('auto says why it passed a GPU over, and the run stays native once that is fixed', async (t) => {
  const campaign = await campaignSeeing(t, 'a', {}, 'absent');
  const first = await campaign.run();
  campaign.failed(first, 0, /engine: native, though a GPU can be seen: .*absent is not a Python/);

  campaign.env.TRITIUM_ENGINE_PYTHON = campaign.path('stand-in');

  t.like(await campaign.run(), { status: 0, stdout: first.stdout });
  t.false('engine' in planOf(campaign).params);
});

test('under Slurm, a choice that was left open is announced, with the way to a GPU', async (t) => {
  const noteFor = async (engine, gpus) =>
    (await selectEngine({ engine }, { cluster: { key: 'slurm', asked: { gpus } } })).note;

  t.regex(await noteFor('auto', 0), /^native, since .*slurm\.gpus/);
  t.regex(await noteFor('torch', 0), /^torch, on the CPU, since .*slurm\.gpus/);
  t.regex(await noteFor('auto', 1), /^torch, on a GPU/);
});
