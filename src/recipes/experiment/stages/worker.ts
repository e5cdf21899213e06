/** The worker of an experiment's stage, which also drives the frozen Python. It runs in the experiment's folder. */
import { resolve } from 'node:path';
import { fromDaemon, StageWorker, type StageLink } from '../../stage-worker.js';
import { ROLES } from '../python/environments.js';
import { runPython, type Message } from '../python/process.js';
import { experimentParams, type ExperimentParams } from '../rules/documents.js';
import { SOURCES_FOLDER } from '../rules/layout.js';
import { EXPERIMENT_RECORDS } from '../rules/records.js';

export const RUN_COMMAND = 'tritium experiment run --plan FILE';

export class ExperimentWorker extends StageWorker<ExperimentParams, typeof EXPERIMENT_RECORDS> {
  constructor(link: StageLink) {
    super(link, {
      parseParams: (params) => experimentParams.parse(params),
      records: EXPERIMENT_RECORDS,
      syncRecords: true,
      restartRemedy: 'prepare a new experiment',
    });
  }

  python(command: string, job: object): AsyncGenerator<Message> {
    const executable = fromDaemon(ROLES.trainer.variable, RUN_COMMAND);
    const python = { executable, sources: resolve(SOURCES_FOLDER, 'python') };
    return runPython(python, command, { gym: process.env.TRITIUM_GYM_URL, ...job });
  }
}
