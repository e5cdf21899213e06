/** Calibration for llama.cpp's block types: measures the source, chooses each matrix's type, and rounds to it. */
import { truncateSync, writeFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { TritiumError } from '../../../errors.js';
import { digestFile } from '../../../platform/hashing/digest.js';
import { bareHex } from '../../../proofs/chain.js';
import { allocationProblem } from '../config/block-limits.js';
import { calibratorOptions } from '../engine/capacity.js';
import type { BlockCalibrator, SampledWindow } from '../engine/engine.js';
import { blockStartHeader, layOutBlocks } from '../formats/blocks/start.js';
import { withTemporary } from '../formats/large-files.js';
import type { SourceModel } from '../model/folder.js';
import {
  allocate,
  candidateTypes,
  type AllocationProblem,
  type Damages,
} from '../rules/blocks/allocation.js';
import { matrixSizes } from '../rules/blocks/sizes.js';
import { trainedType } from '../rules/blocks/types.js';
import { START_FILES } from '../rules/files.js';
import type { BlockSettings } from '../rules/params.js';
import { matricesOf, matrixLengths, sum } from '../rules/tensors.js';
import { checkEngine, frozenTokenizer, type CampaignWorker } from './worker.js';

const WINDOWS_PER_CALL = 16;
/** The progress that each of the three phases stands for. */
const PHASE_PARTS = 100;

/** Returns a function that adds work to the phase's progress. */
function phaseProgress(worker: CampaignWorker, phase: number, total: number): (work: number) => void {
  let done = 0;
  return (work) => {
    done += work;
    worker.progress(Math.floor(PHASE_PARTS * (phase + done / total)), 3 * PHASE_PARTS, 'part');
  };
}

async function estimateDamages(
  calibrator: BlockCalibrator,
  problem: AllocationProblem,
  advance: (weights: number) => void,
): Promise<Damages[]> {
  const candidates = candidateTypes(problem);
  const damages: Damages[] = [];
  for (const [index, { name, rows, cols }] of matricesOf(problem.model).entries()) {
    const types = candidates[index] ?? [];
    const grids = types.map((type) => trainedType(type).grid);
    const estimates = await calibrator.estimateDamage(index, grids);
    if (!estimates.every(Number.isFinite))
      throw new TritiumError(
        'stage',
        `calibration gives ${name} a loss that is not finite; check the model's weights`,
      );
    damages.push(Object.fromEntries(types.map((type, at) => [type, estimates[at]])));
    advance(rows * cols);
  }
  return damages;
}

export async function calibrateBlocks(
  worker: CampaignWorker,
  source: SourceModel,
  settings: BlockSettings,
  windows: readonly SampledWindow[],
): Promise<void> {
  const { seq_len: seqLen } = worker.params;
  const { dimensions } = source;
  const problem = await allocationProblem(source, frozenTokenizer(worker), { settings, seqLen });
  const weights = sum(matrixLengths(dimensions));
  const output = resolve(START_FILES.blocks);
  await checkEngine(worker);
  const calibrator = await worker.engine.loadCalibrator(source.student, calibratorOptions(worker.params));
  try {
    const observed = phaseProgress(worker, 0, windows.length);
    for (let first = 0; first < windows.length; first += WINDOWS_PER_CALL) {
      const batch = windows.slice(first, first + WINDOWS_PER_CALL);
      await calibrator.observe(batch);
      observed(batch.length);
    }
    const allocation = allocate(
      problem,
      await estimateDamages(calibrator, problem, phaseProgress(worker, 1, weights)),
    );

    const { matrices, hasRemainders, norms, end } = layOutBlocks(
      dimensions,
      allocation.types,
      settings.train_codes,
    );
    const rounded = phaseProgress(worker, 2, weights);
    await withTemporary(output, { replace: true }, async (path) => {
      writeFileSync(
        path,
        blockStartHeader(bareHex(worker.prepared.fingerprint), allocation.types, hasRemainders),
      );
      truncateSync(path, end);
      for (const [index, { grid, offset, rows, cols }] of matrices.entries()) {
        await calibrator.quantise(index, grid, { path, offset }, hasRemainders);
        rounded(rows * cols);
      }
      await calibrator.writeNorms(norms.map(({ offset }) => ({ path, offset })));
    });
    worker.record('calibrated', {
      digest: await digestFile(output),
      windows: windows.length,
      matrix_bytes: sum(matrixSizes(dimensions, allocation)),
      types: [...allocation.types],
      widths: allocation.widths,
    });
  } finally {
    await calibrator.close();
  }
}
