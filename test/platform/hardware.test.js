import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { visibleGpus } from '../../dist/platform/hardware.js';
import { scratchFolder } from '../formats/helpers.js';

const LISTING = `GPU 0: NVIDIA A100-SXM4-40GB (UUID: GPU-aa)
  MIG 3g.20gb     Device  0: (UUID: MIG-c7384736-a75d)
  MIG 1g.5gb      Device  1: (UUID: MIG-GPU-aa/7/0)
GPU 1: NVIDIA A100-SXM4-40GB (UUID: GPU-bb)
GPU 2: NVIDIA A100-SXM4-40GB (UUID: GPU-cc)`;

/** Returns an environment whose nvidia-smi shows cards in these MIG modes. */
function machineWith(t, ...modes) {
  const PATH = scratchFolder(t);
  const cards = modes.map((mode, index) => `${index}, GPU-${'abc'[index].repeat(2)}, ${mode}`).join('\n');
  const script = `#!/bin/sh\nif [ "$1" = -L ]; then echo '${LISTING}'; else echo '${cards}'; fi\n`;
  writeFileSync(join(PATH, 'nvidia-smi'), script, { mode: 0o755 });
  return { PATH };
}

test('cards go by index, a card in MIG mode counts as its slices, and CUDA_VISIBLE_DEVICES overrides both', async (t) => {
  const sliced = machineWith(t, 'Enabled', 'Disabled', 'Enabled');

  t.deepEqual(await visibleGpus(machineWith(t, '[N/A]', 'Disabled')), ['0', '1']);
  t.deepEqual(await visibleGpus(sliced), ['GPU-bb', 'MIG-c7384736-a75d', 'MIG-GPU-aa/7/0']);
  t.deepEqual(await visibleGpus({ ...sliced, CUDA_VISIBLE_DEVICES: 'MIG-x, 1' }), ['MIG-x', '1']);
  t.deepEqual(await visibleGpus({ PATH: scratchFolder(t) }), []);
});
