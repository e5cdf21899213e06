/** From a request to an export's contents, and what they come to. */
import { TritiumError } from '../../../errors.js';
import { bitsPerWeight } from '../rules/ladder.js';
import { sum } from '../rules/tensors.js';
import { tokenizerOf, type Subject } from '../subject.js';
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
