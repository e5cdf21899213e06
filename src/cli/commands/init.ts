import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Command } from 'commander';
import { TritiumError } from '../../errors.js';
import { shellPath } from '../../formats/shell.js';
import { makeFolder } from '../../platform/files/durable.js';
import { entryExists } from '../../platform/files/paths.js';
import { packagePath } from '../../platform/installation.js';
import { isFolder } from '../../platform/run-folder.js';
import { printResult, type JsonFlag } from '../shared/io.js';
import { schemaPath } from './schema.js';

/** The schema is copied beside the plan, so that editors find it on any machine. */
const SCHEMA_FILE = 'plan.schema.json';

function init(folder: string, flags: JsonFlag): void {
  const [plan, schema] = [join(folder, 'plan.yaml'), join(folder, SCHEMA_FILE)];
  if (entryExists(folder) && !isFolder(folder))
    throw new TritiumError('input', `${folder} is not a folder; name the folder for plan.yaml, new or not`);
  if (entryExists(plan)) throw new TritiumError('input', `${plan} exists; name another folder, or remove it`);
  makeFolder(folder);
  const isNew = !entryExists(schema);
  if (isNew) writeFileSync(schema, readFileSync(schemaPath('plan')), { flag: 'wx' });
  const text = readFileSync(packagePath('examples/first-plan/plan.yaml'), 'utf8');
  writeFileSync(plan, `# yaml-language-server: $schema=${SCHEMA_FILE}\n${text}`, { flag: 'wx' });
  printResult(flags, { plan, schema }, () => [
    `wrote ${plan}${isNew ? `, and ${schema} for your editor` : ''}`,
    'It runs as it is:',
    `  tritium run ${shellPath(plan)}`,
  ]);
}

export const examples = ['init', 'init my-project'];

export function define(command: Command): void {
  command.argument('[folder]', 'the folder to write plan.yaml in', '.').action(init);
}
