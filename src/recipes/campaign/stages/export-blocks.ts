/** Writes a block student as a GGUF file for llama.cpp, by way of the engine's own encoding. */
import type { ExportStatistics, Student } from '../engine/engine.js';
import { ggufContents } from '../export/gguf.js';
import { writeChunks } from '../export/publish.js';
import { blockTensors, layOutBlocks } from '../formats/blocks/start.js';
import { openScratchFile } from '../formats/scratch.js';
import type { StockProvenance } from '../formats/stock/provenance.js';
import type { SourceModel } from '../model/folder.js';
import type { Tokenizer } from '../model/tokenizer.js';
import type { Allocation } from '../rules/blocks/sizes.js';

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
  const scratch = openScratchFile(scratchFolder, blocks.end);
  try {
    const targets = [...blocks.matrices, ...blocks.norms].map(({ offset }) => ({
      path: scratch.path,
      offset,
    }));
    const statistics = await student.exportWeights(targets);
    const tensors = { ...model.tensors, ...blockTensors(scratch.path, blocks) };
    const trained = { config: model.config, dimensions, tensors };
    const { files } = await ggufContents(trained, tokenizer, { widths: allocation.widths, provenance });
    for (const file of files) writeChunks(path, file);
    return statistics;
  } finally {
    scratch.remove();
  }
}
