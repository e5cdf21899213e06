/** An export: its contents, their summary, and its plan, whose frozen inputs link it to the artifact's run. */
import { existsSync } from 'node:fs';
import { basename, dirname, join, relative } from 'node:path';
import { TritiumError } from '../../../errors.js';
import { stageWithDefaults, type Submission } from '../../../events/frozen-plan.js';
import { weightFiles } from '../../../models/weight-files.js';
import { NO_BUDGET } from '../../../plan/budget-schema.js';
import { pathIdentity } from '../../../platform/files/paths.js';
import { MODEL_CONFIG_FILE } from '../model/config.js';
import { loadTokenizer, type OpenedModel } from '../model/open.js';
import { TOKENIZER_VERSION, tokenizerFilesIn, type TokenizerVersion } from '../model/tokenizer-files.js';
import { bitsPerWeight } from '../rules/ladder.js';
import { sum } from '../rules/tensors.js';
import { ggufContents } from './gguf.js';
import { hfContents } from './hf.js';
import type { ExportContents, ExportedTensor } from './weights.js';

export interface ExportRequest {
  readonly opened: OpenedModel;
  /** Undefined if the artifact embeds its tokenizer. */
  readonly tokenizerFolder: string | undefined;
  readonly format: 'hf' | 'gguf';
  readonly output: string;
  /** By default the newest. A run keeps its own, so that it writes the same bytes again. */
  readonly tokenizerVersion?: TokenizerVersion;
}

export interface ExportSummary {
  readonly bytes: number;
  readonly tensor_bytes: number;
  readonly bits_per_weight: number;
  /** Whether every weight has exactly its value in the source. */
  readonly exact: boolean;
  /** Where the program that reads it will tokenise, attend or stop differently from tritium. */
  readonly differences: readonly string[];
  /** Largest first. */
  readonly types: { type: string; exact: boolean; tensors: number; weights: number; bytes: number }[];
}

export async function exportContents(request: ExportRequest): Promise<ExportContents> {
  const { opened, tokenizerFolder, format } = request;
  if (format === 'hf' && opened.kind === 'folder') {
    throw new TritiumError(
      'input',
      `${opened.path} is already a folder for transformers; name an artifact, or use --format gguf`,
    );
  }
  const tokenizer = loadTokenizer(opened, tokenizerFolder, request.tokenizerVersion);
  tokenizer.requireFits(opened.model.dimensions.vocab);
  return format === 'hf' ? hfContents(opened.model, tokenizer) : ggufContents(opened.model, tokenizer);
}

export function summariseExport({ opened }: ExportRequest, contents: ExportContents): ExportSummary {
  const { tensors, files, differences } = contents;
  const kindOf = ({ type, exact }: ExportedTensor) => `${type} ${String(exact)}`;
  const types = [...new Set(tensors.map(kindOf))].map((kind) => {
    const group = tensors.filter((tensor) => kindOf(tensor) === kind);
    const [{ type, exact }] = group as [ExportedTensor];
    const total = (key: 'weights' | 'bytes') => sum(group.map((tensor) => tensor[key]));
    return { type, exact, tensors: group.length, weights: total('weights'), bytes: total('bytes') };
  });
  const tensorBytes = sum(types.map(({ bytes }) => bytes));
  return {
    bytes: sum(files.map(({ bytes }) => bytes)),
    tensor_bytes: tensorBytes,
    bits_per_weight: bitsPerWeight(tensorBytes, opened.model.dimensions),
    exact: types.every(({ exact }) => exact),
    differences,
    types: types.sort((left, right) => right.bytes - left.bytes),
  };
}

/** Returns the names of the files that are read from a tokenizer's folder. */
function tokenizerInputs(folder: string, version: TokenizerVersion): string[] {
  const hasConfig = existsSync(join(folder, MODEL_CONFIG_FILE));
  return [...tokenizerFilesIn(folder, version), ...(hasConfig ? [MODEL_CONFIG_FILE] : [])];
}

/** `output` must be absolute, with its links resolved. */
export function exportSubmission({
  opened,
  tokenizerFolder,
  format,
  output,
  tokenizerVersion: version = TOKENIZER_VERSION,
}: ExportRequest): Submission {
  // The run gets a hidden folder beside the output, whose own folder may already belong to a campaign's run.
  const folder = join(dirname(output), `.${basename(output)}.export`);
  const fromRun = (path: string) => relative(folder, pathIdentity(path));
  const request = {
    model: fromRun(opened.path),
    tokenizer: tokenizerFolder === undefined ? undefined : fromRun(tokenizerFolder),
    format,
    output: fromRun(output),
    tokenizer_version: version === 1 ? undefined : version,
  };
  const modelInputs =
    opened.kind === 'artifact'
      ? [request.model]
      : [MODEL_CONFIG_FILE, ...weightFiles(opened.path)].map((name) => `${request.model}/${name}`);
  const tokenizerNames = tokenizerFolder === undefined ? [] : tokenizerInputs(tokenizerFolder, version);
  const tokenizerPaths = tokenizerNames.map((name) => `${request.tokenizer ?? ''}/${name}`);
  const inputs = [...new Set([...modelInputs, ...tokenizerPaths])];
  const args = [
    request.model,
    ...['--format', format, '--output', request.output],
    ...(request.tokenizer === undefined ? [] : ['--tokenizer', request.tokenizer]),
    ...(version === 1 ? [] : ['--tokenizer-version', String(version)]),
  ];
  const stage = stageWithDefaults({
    name: 'export',
    run: ['{{tritium}}', 'campaign', 'export-stage', ...args.map((arg) => arg.replaceAll('{{', '{{{{'))],
    inputs,
    outputs: [{ path: request.output, atomic: true }],
    deterministic: true,
  });
  return {
    folder,
    key: 'export',
    source: 'request.json',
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
