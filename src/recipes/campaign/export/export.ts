/** An export: its contents, their summary, and its plan, whose frozen inputs link it to the artifact's run. */
import { existsSync } from 'node:fs';
import { basename, dirname, join, relative } from 'node:path';
import { TritiumError } from '../../../errors.js';
import { stageWithDefaults, type Submission } from '../../../events/frozen-plan.js';
import { familyNamed } from '../../../models/families.js';
import { weightFiles } from '../../../models/weight-files.js';
import { NO_BUDGET } from '../../../plan/budget-schema.js';
import { pathIdentity } from '../../../platform/files/paths.js';
import type { Description } from '../formats/stock/config.js';
import { MODEL_CONFIG_FILE } from '../model/config.js';
import { loadTokenizer, type OpenedModel } from '../model/open.js';
import { TOKENIZER_VERSION, tokenizerFilesIn, type TokenizerVersion } from '../model/tokenizer-files.js';
import { fullPadding } from '../rules/blocks/padding.js';
import { Q2_0_CAVEAT } from '../rules/blocks/types.js';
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
  /** Pads an unquantised model's widths to multiples of 256. */
  readonly pad?: boolean;
  /** Stores matrices of one plane as Q2_0. */
  readonly gpu?: boolean;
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
  readonly advice: readonly string[];
  /** Largest first. */
  readonly types: { type: string; exact: boolean; tensors: number; weights: number; bytes: number }[];
}

function checkRequest({ opened, format, pad, gpu }: ExportRequest): void {
  const refusal = (message: string) => new TritiumError('input', message);
  const { path } = opened;
  if (format === 'hf' && (pad ?? gpu))
    throw refusal(`${pad ? '--pad' : '--gpu'} needs --format gguf; leave it out`);
  if (opened.kind === 'folder') {
    if (format === 'hf')
      throw refusal(`${path} is already a folder for transformers; name an artifact, or use --format gguf`);
    if (gpu) throw refusal(`--gpu is for ternary planes, and ${path} is not quantised; leave it out`);
    return;
  }
  if (format === 'gguf' && opened.model.stock)
    throw refusal(
      `${path} is already a GGUF file for llama.cpp; use it as it is, or export with --format hf`,
    );
  if (pad)
    throw refusal(`--pad is for a model that is not quantised, and ${path} is an artifact; leave it out`);
}

/** Returns the exported model without its padding. */
function unpadded({ kind, model }: OpenedModel): Description {
  return (kind === 'artifact' ? model.stock?.source : undefined) ?? model;
}

export async function exportContents(request: ExportRequest): Promise<ExportContents> {
  checkRequest(request);
  const { opened, tokenizerFolder, format, pad, gpu } = request;
  const { model } = opened;
  const tokenizer = loadTokenizer(opened, tokenizerFolder, request.tokenizerVersion);
  tokenizer.requireFits(model.dimensions.vocab);
  if (format === 'hf') return hfContents(model, tokenizer, unpadded(opened));
  const widths = pad
    ? fullPadding(model.dimensions, familyNamed(model.config.family).gguf.ownHeadDim)
    : undefined;
  return ggufContents(model, tokenizer, { widths, forGpu: gpu });
}

/** Returns what the user of a GGUF export may want to do instead. */
function adviceOn({ opened, format }: ExportRequest, types: ExportSummary['types'], bits: number): string[] {
  if (format !== 'gguf' || opened.kind !== 'artifact') return [];
  const has = (name: string) => types.some(({ type }) => type === name);
  const [exported, own] = [bits, opened.model.bitsPerWeight].map((each) => each.toFixed(2));
  const larger = `the artifact takes only ${own} bits a weight; for a llama.cpp file as small, distil with \`tritium distill MODEL --for llama.cpp --bits N\``;
  return [
    ...(Number(exported) > Number(own) ? [larger] : []),
    ...(has('TQ1_0')
      ? ['CUDA and Metal have no kernel for TQ1_0; to run it on those, export with --gpu']
      : []),
    ...(has('Q2_0') ? [Q2_0_CAVEAT] : []),
  ];
}

export function summariseExport(request: ExportRequest, contents: ExportContents): ExportSummary {
  const { tensors, files, differences } = contents;
  const kindOf = ({ type, exact }: ExportedTensor) => `${type} ${String(exact)}`;
  const types = [...new Set(tensors.map(kindOf))].map((kind) => {
    const group = tensors.filter((tensor) => kindOf(tensor) === kind);
    const [{ type, exact }] = group as [ExportedTensor];
    const total = (key: 'weights' | 'bytes') => sum(group.map((tensor) => tensor[key]));
    return { type, exact, tensors: group.length, weights: total('weights'), bytes: total('bytes') };
  });
  const tensorBytes = sum(types.map(({ bytes }) => bytes));
  const bits = bitsPerWeight(tensorBytes, unpadded(request.opened).dimensions);
  return {
    bytes: sum(files.map(({ bytes }) => bytes)),
    tensor_bytes: tensorBytes,
    bits_per_weight: bits,
    exact: types.every(({ exact }) => exact),
    differences,
    advice: adviceOn(request, types, bits),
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
  pad,
  gpu,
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
    pad,
    gpu,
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
    ...(pad ? ['--pad'] : []),
    ...(gpu ? ['--gpu'] : []),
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
      isolation: 'auto',
      services: [],
      stages: [stage],
    },
  };
}
