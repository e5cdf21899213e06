/** Writes a block student as a GGUF file for llama.cpp, by way of the engine's own encoding. */
import { F32_BYTES } from '../../../formats/bytes.js';
import type { ExportStatistics, Student, TensorSource } from '../engine/engine.js';
import { ggufContents } from '../export/gguf.js';
import { writeChunks } from '../export/publish.js';
import { blockTensors, layOutBlocks } from '../formats/blocks/start.js';
import { openScratchFile } from '../formats/scratch.js';
import type { StockProvenance } from '../formats/stock/provenance.js';
import type { SourceModel } from '../model/folder.js';
import type { Tokenizer } from '../model/tokenizer.js';
import type { Allocation } from '../rules/blocks/sizes.js';
import { streamNormsOf } from '../rules/tensors.js';

interface BlockArtifactParts {
  readonly source: SourceModel;
  readonly tokenizer: Tokenizer;
  readonly student: Student;
  readonly allocation: Allocation;
  readonly provenance: StockProvenance;
}

/** It needs about a byte a weight of scratch space in `scratchFolder`. */
export async function writeBlockArtifact(
  path: string,
  { source, tokenizer, student, allocation, provenance }: BlockArtifactParts,
  scratchFolder: string,
): Promise<ExportStatistics> {
  const { model, dimensions } = source;
  const blocks = layOutBlocks(dimensions, allocation.types, false);
  const normBytes = F32_BYTES * dimensions.hidden;
  const norms = streamNormsOf(dimensions).map(({ name }, index) => ({
    name,
    offset: blocks.end + index * normBytes,
  }));
  const scratch = openScratchFile(scratchFolder, blocks.end + norms.length * normBytes);
  try {
    const targets = [...blocks.matrices, ...norms].map(({ offset }) => ({ path: scratch.path, offset }));
    const statistics = await student.exportWeights(targets);
    const tensors: Record<string, TensorSource> = { ...model.tensors, ...blockTensors(scratch.path, blocks) };
    for (const { name, offset } of norms) tensors[name] = { path: scratch.path, offset, encoding: 'f32' };
    const trained = { config: model.config, dimensions, tensors };
    const { files } = await ggufContents(trained, tokenizer, { widths: allocation.widths, provenance });
    for (const file of files) writeChunks(path, file);
    return statistics;
  } finally {
    scratch.remove();
  }
}
