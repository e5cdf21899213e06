/** Every attempt starts here: the frozen files, the gym and the device, and a record of what the attempt runs on. */
import { json } from 'node:stream/consumers';
import { TritiumError } from '../../../errors.js';
import { request } from '../../../platform/http.js';
import { fromDaemon } from '../../stage-worker.js';
import { ROLES } from '../environments.js';
import { checkPinned, modelFolders, sharedFiles } from '../frozen.js';
import { gymIdentity } from '../rules/records.js';
import { RUN_COMMAND, type Launch } from './launch.js';

const RULES_FILE = 'python/tritium_experiment/gym/rules.py';

export async function preflight(launch: Launch): Promise<void> {
  const { params } = launch;
  for (const pinned of [...sharedFiles(params), ...modelFolders(params)]) await checkPinned('.', pinned);

  const answer = await request(`${fromDaemon('TRITIUM_GYM_URL', RUN_COMMAND)}/identity`);
  const gym = gymIdentity.parse(await json(answer));
  if (gym.rules_sha256 !== params.plan.source_sha256[RULES_FILE]) {
    throw new TritiumError(
      'altered',
      `the gym under ${gym.executable} does not run the frozen rules; remove tritium_experiment from that environment`,
    );
  }
  const interpreters = {
    python: fromDaemon(ROLES.trainer.variable, RUN_COMMAND),
    gym_python: fromDaemon(ROLES.gym.variable, RUN_COMMAND),
  };
  const { device, dtype } = params.training;
  for await (const message of launch.python('preflight', { device, dtype }))
    if (message.type === 'runtime')
      launch.record('preflight', { ...interpreters, gym, runtime: message.runtime });
}
