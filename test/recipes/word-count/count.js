import { basename, dirname } from 'node:path';
import { driveRun } from '../../cli/shared/drive-run.js';
import { stageWithDefaults } from '../../events/frozen-plan.js';
import { NO_BUDGET } from '../../plan/budget-schema.js';
import { pathIdentity } from '../../platform/files/paths.js';

async function count(file) {
  const inputs = [basename(file)];
  const plan = {
    version: 1,
    name: 'words',
    recipe: 'word-count',
    params: { text: basename(file) },
    budget: NO_BUDGET,
    amendable: false,
    parallel: 1,
    inputs,
    ignore: [],
    claims: ['count.json'],
    locks: [],
    services: [],
    stages: [stageWithDefaults({ name: 'count', run: ['{{tritium}}', 'count-stage'], inputs })],
  };
  const folder = pathIdentity(dirname(file));
  await driveRun({ folder, key: 'word-count', source: basename(file), source_text: '', plan }, {});
}

export const examples = ['count book.txt'];

export function define(command) {
  command.argument('<file>').action(count);
}
