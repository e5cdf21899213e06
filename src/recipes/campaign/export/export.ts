/** From a request to an export's contents, and what they come to. */
import { existsSync } from 'node:fs';
import { basename, dirname, join, relative } from 'node:path';
import { TritiumError } from '../../../errors.js';
import { stageOf, type Submission } from '../../../events/frozen-plan.js';
import { weightFiles } from '../../../formats/safetensors.js';
import { NO_BUDGET } from '../../../plan/budget-schema.js';
import { pathIdentity } from '../../../platform/files/paths.js';
import { MODEL_CONFIG_FILE } from '../model/config.js';
import { tokenizerOf, type Subject } from '../model/open.js';
import { tokenizerFilesIn } from '../model/tokenizer-files.js';
import { bitsPerWeight } from '../rules/ladder.js';
import { sum } from '../rules/tensors.js';
import type { ExportContents } from './contents.js';
import { ggufContents } from './gguf.js';
import { hfContents } from './hf.js';

export interface ExportRequest {
  readonly subject: Subject;
  /** Unless the subject carries its own. */
  readonly tokenizerFolder: string | undefined;
  readonly format: 'hf' | 'gguf';
  readonly output: string;
}

export interface ExportSummary {
  readonly bytes: number;
  readonly tensor_bytes: number;
  readonly bits_per_weight: number;
  /** Whether every weight has the very value that it has in the source. */
  readonly exact: boolean;
  /** Largest first. */
  readonly types: { type: string; exact: boolean; tensors: number; weights: number; bytes: number }[];
}

export async function exportContents({
  subject,
  tokenizerFolder,
  format,
}: ExportRequest): Promise<ExportContents> {
  if (format === 'hf' && subject.kind === 'folder') {
    throw new TritiumError(
      'input',
      `${subject.path} is already a folder for transformers; name an artifact, or use --format gguf`,
    );
  }
  const tokenizer = tokenizerOf(subject, tokenizerFolder);
  tokenizer.demandFits(subject.model.dimensions.vocab);
  return format === 'hf' ? hfContents(subject.model, tokenizer) : ggufContents(subject.model, tokenizer);
}

export function summaryOf({ subject }: ExportRequest, { tensors, files }: ExportContents): ExportSummary {
  const types: ExportSummary['types'] = [];
  for (const { type, exact, weights, bytes } of tensors) {
    const same = types.find((each) => each.type === type && each.exact === exact);
    if (!same) types.push({ type, exact, tensors: 1, weights, bytes });
    else
      Object.assign(same, {
        tensors: same.tensors + 1,
        weights: same.weights + weights,
        bytes: same.bytes + bytes,
      });
  }
  const tensorBytes = sum(types.map(({ bytes }) => bytes));
  return {
    bytes: sum(files.map(({ bytes }) => bytes)),
    tensor_bytes: tensorBytes,
    bits_per_weight: bitsPerWeight(tensorBytes, subject.model.dimensions),
    exact: types.every(({ exact }) => exact),
    types: types.sort((left, right) => right.bytes - left.bytes),
  };
}

/** The recipe of an export: one stage, whose frozen inputs tie it to the run that made the artifact. */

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
