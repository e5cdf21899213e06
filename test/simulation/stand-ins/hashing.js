/** The real hashing, which sometimes takes as long as it does for a large file. */
import { digestFile as realDigestFile } from '../../../dist/platform/hashing/digest.js';
import { machine } from '../machine.js';
import { setTimeout as sleep } from './timers.js';

export * from '../../../dist/platform/hashing/digest.js';

export async function digestFile(...args) {
  if (machine.random.chance(0.1)) await sleep(machine.random.between(1, 400));
  return realDigestFile(...args);
}
