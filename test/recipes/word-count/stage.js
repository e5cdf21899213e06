import { readFileSync } from 'node:fs';
import { openStageLink, StageWorker } from '../stage-worker.js';
import { rules } from './rules.js';

export function define(command) {
  command.action(() => {
    const worker = new StageWorker(openStageLink('tritium count'), {
      parseParams: (params) => params,
      records: rules.records,
      syncRecords: true,
      restartRemedy: 'count in another folder',
    });
    worker.record('count', { words: readFileSync(worker.params.text, 'utf8').match(/\S+/g)?.length ?? 0 });
  });
}
