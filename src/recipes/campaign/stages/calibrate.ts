/** The `calibrate` stage: quantises the source, using its behaviour on some training windows. */
import { truncateSync, writeFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { digestFile } from '../../../platform/hashing/digest.js';
import { bareHex } from '../../../proofs/chain.js';
import type { SampledWindow } from '../engine/engine.js';
import { layOutStart, readPlanes, startHeader } from '../formats/ladder-start.js';
import { withTemporary } from '../formats/large-files.js';
import type { SourceModel } from '../model/folder.js';
import { START_FILES } from '../rules/files.js';
import { calibrationWindows, ladderBytes, matrixBudget, MAX_LADDER_PLANES } from '../rules/ladder.js';
import type { LadderSettings } from '../rules/params.js';
import type { Dimensions } from '../rules/records.js';
import { matricesOf, sum } from '../rules/tensors.js';
import { trainingText } from '../teacher-text/training-text.js';
import { calibrateBlocks } from './calibrate-blocks.js';
import { checkEngine, type CampaignWorker } from './worker.js';

/** Keeps these draws apart from those of a teacher cache with the same seed. It spells "calibrat". */
const DRAW_DOMAIN = 0x63616c6962726174n;
const TOKENS_PER_PART = 16;

function countPlanes(path: string, student: Dimensions) {
  const planes = readPlanes(path, student);
  const matrices = matricesOf(student).map(({ cols }, index) => ({
    cols,
    rows: planes[index] ?? new Uint8Array(),
  }));
  const byPlanes = (weightOf: (cols: number) => number) =>
    Array.from({ length: MAX_LADDER_PLANES }, (_, index) =>
      sum(
        matrices.map(({ cols, rows }) => weightOf(cols) * rows.filter((count) => count === index + 1).length),
      ),
    );
  return {
    matrix_bytes: sum(matrices.map(({ cols, rows }) => ladderBytes(cols, rows))),
    rows_by_planes: byPlanes(() => 1),
    weights_by_planes: byPlanes((cols) => cols),
  };
}

async function calibrateLadder(
  worker: CampaignWorker,
  { student, dimensions }: SourceModel,
  settings: LadderSettings,
  windows: readonly SampledWindow[],
): Promise<void> {
  const { engine, params } = worker;
  const matrixBytes = matrixBudget(dimensions, settings.bits);
  const { matrices, bytes } = layOutStart(dimensions);
  // The engine counts its windows first, and then matrices, which are far quicker.
  const windowParts = Math.ceil(params.seq_len / TOKENS_PER_PART);
  const weighed = (count: number) => count + (windowParts - 1) * Math.min(count, windows.length);

  await checkEngine(worker);
  const output = resolve(START_FILES.ladder);
  await withTemporary(output, { replace: true }, async (path) => {
    writeFileSync(path, startHeader(bareHex(worker.prepared.fingerprint)));
    truncateSync(path, bytes);
    const targets = matrices.map(({ offset }) => ({ path, offset }));
    for await (const { done, total } of engine.calibrate(student, { windows, matrixBytes, targets })) {
      worker.progress(weighed(done), weighed(total), 'part');
    }
  });
  worker.record('calibrated', {
    digest: await digestFile(output),
    windows: windows.length,
    ...countPlanes(output, dimensions),
  });
}

export async function calibrate(worker: CampaignWorker): Promise<void> {
  const { params } = worker;
  const { quantiser } = params;
  if (!quantiser) throw new RangeError('absmean is not calibrated');
  const source = worker.readSource();
  const corpus = await trainingText(worker, source.model);
  const seed = BigInt(params.shuffle_seed ?? 0) ^ DRAW_DOMAIN;
  const windows = calibrationWindows(params, worker.prepared.windows).map((window) =>
    corpus.withDraws(window, seed),
  );
  if (quantiser.kind === 'ladder') await calibrateLadder(worker, source, quantiser, windows);
  else await calibrateBlocks(worker, source, quantiser, windows);
}
