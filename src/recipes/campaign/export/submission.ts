/** The recipe of an export: one stage, whose frozen inputs tie it to the run that made the artifact. */
import { existsSync } from 'node:fs';
import { basename, dirname, join, relative } from 'node:path';
import { stageOf, type Submission } from '../../../events/frozen-plan.js';
import { weightFiles } from '../../../formats/safetensors.js';
import { NO_BUDGET } from '../../../plan/budget-schema.js';
import { pathIdentity } from '../../../platform/files/paths.js';
import { MODEL_CONFIG_FILE } from '../model/config.js';
import { tokenizerFilesIn } from '../model/tokenizer-files.js';
import type { ExportRequest } from './export.js';

const REQUEST_FILE = 'request.json';

/** It is not the output's folder, which would then name two runs if it is a campaign's too. */
function exportRunFolder(output: string): string {
  return join(dirname(output), `.${basename(output)}.export`);
}

function pathsIn(folder: string, names: readonly string[]): string[] {
  return names.map((name) => `${folder}/${name}`);
}

function tokenizerInputs(folder: string): string[] {
  return [
    ...tokenizerFilesIn(folder),
    ...(existsSync(join(folder, MODEL_CONFIG_FILE)) ? [MODEL_CONFIG_FILE] : []),
  ];
}

/** `output` must be absolute, with its links resolved. */
export function exportSubmission({ subject, tokenizerFolder, format, output }: ExportRequest): Submission {
  const folder = exportRunFolder(output);
  const fromRun = (path: string) => relative(folder, pathIdentity(path));
  const request = {
    model: fromRun(subject.path),
    tokenizer: tokenizerFolder === undefined ? undefined : fromRun(tokenizerFolder),
    format,
    output: fromRun(output),
  };
  const inputs = [
    ...new Set([
      ...(subject.kind === 'artifact'
        ? [request.model]
        : pathsIn(request.model, [MODEL_CONFIG_FILE, ...weightFiles(subject.path)])),
      ...(tokenizerFolder === undefined
        ? []
        : pathsIn(fromRun(tokenizerFolder), tokenizerInputs(tokenizerFolder))),
    ]),
  ];
  const words = [
    request.model,
    ...['--format', format, '--output', request.output],
    ...(request.tokenizer === undefined ? [] : ['--tokenizer', request.tokenizer]),
  ];
  const stage = stageOf({
    name: 'export',
    run: ['{{tritium}}', 'campaign', 'export-stage', ...words.map((word) => word.replaceAll('{{', '{{{{'))],
    inputs,
    outputs: [{ path: request.output, atomic: true }],
    deterministic: true,
  });
  return {
    folder,
    key: 'export',
    source: REQUEST_FILE,
    source_text: `${JSON.stringify(request, null, 2)}\n`,
    plan: {
      version: 1,
      name: `export-${basename(output)}`,
      recipe: 'export',
      params: null,
      budget: NO_BUDGET,
      amendable: false,
      parallel: 1,
      inputs,
      ignore: [],
      claims: [],
      locks: [],
      services: [],
      stages: [stage],
    },
  };
}
