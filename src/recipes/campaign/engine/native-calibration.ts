import { TritiumError } from '../../../errors.js';
import { callAddon, type EngineHandle } from './addon.js';
import type { Calibration, ModelSource } from './engine.js';

/** Progress counts each window once and each matrix twice. */
export async function* calibrateNatively(
  engine: EngineHandle,
  model: ModelSource,
  { windows, matrixBytes, targets }: Calibration,
): AsyncIterable<{ done: number; total: number }> {
  const { layers, tiedHead } = model.architecture;
  const matrices = 7 * layers + (tiedHead ? 1 : 2);
  const length = windows[0]?.tokens.length;
  if (length === undefined || targets.length !== matrices) {
    throw new TritiumError('input', `give a calibration at least one window, and ${matrices} targets`);
  }
  let done = 0;
  const advance = () => ({ done: ++done, total: windows.length + 2 * matrices });

  const calibrator = await callAddon((addon) => addon.loadCalibrator(engine, model, length));
  try {
    for (const window of windows) {
      await callAddon((addon) => addon.observe(calibrator, window));
      yield advance();
    }
    for (let matrix = 0; matrix < matrices; matrix++) {
      await callAddon((addon) => addon.assessNext(calibrator));
      yield advance();
    }
    await callAddon((addon) => addon.allocate(calibrator, matrixBytes));
    for (const [matrix, target] of targets.entries()) {
      await callAddon((addon) => addon.writeStart(calibrator, matrix, target));
      yield advance();
    }
  } finally {
    await callAddon((addon) => addon.close(calibrator));
  }
}
