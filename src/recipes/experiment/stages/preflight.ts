/** The first stage of every attempt. It checks the frozen files, the gym and the device, and records the runtime. */
import { json } from 'node:stream/consumers';
import { TritiumError } from '../../../errors.js';
import { request } from '../../../platform/http.js';
import { fromDaemon } from '../../stage-worker.js';
import { checkPinned, modelFolders, sharedFiles } from '../frozen.js';
import { ROLES } from '../python/environments.js';
import { gymIdentity } from '../rules/records.js';
import { RUN_COMMAND, type ExperimentWorker } from './worker.js';

const RULES_FILE = 'python/tritium_experiment/gym/rules.py';

export async function preflight(worker: ExperimentWorker): Promise<void> {
  const { params } = worker;
  for (const pinned of [...sharedFiles(params), ...modelFolders(params)]) await checkPinned('.', pinned);

  const response = await request(`${fromDaemon('TRITIUM_GYM_URL', RUN_COMMAND)}/identity`);
  const gym = gymIdentity.parse(await json(response));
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
  for await (const message of worker.python('preflight', { device, dtype }))
    if (message.type === 'runtime')
      worker.record('preflight', { ...interpreters, gym, runtime: message.runtime });
}
