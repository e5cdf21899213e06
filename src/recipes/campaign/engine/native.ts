/** The native engine, which needs only the CPU. See docs/engine.md. */
import { TritiumError } from '../../../errors.js';
import { windowBytes } from '../formats/teacher-cache.js';
import { callAddon, engineAddon, type EngineHandle } from './addon.js';
import { usableCores } from './cores.js';
import type { Compute, Engine, GeneratingModel } from './engine.js';
import {
  calibrateNatively,
  nativeBlockCalibrator,
  nativeFixedModel,
  nativePair,
  nativeStudent,
} from './native-models.js';
import { loadNativeSampler } from './native-sampler.js';
import { windowShape } from './teacher-window.js';

/** A change to the order or rounding of a mode's arithmetic needs a number that neither mode has used. */
const NUMERICS: Readonly<Record<Compute, number>> = { exact: 1, fast: 2 };
const MAX_THREADS = 1024;
/** How much Node itself grows once steps run: the hasher, its I/O threads and compiled code. */
const NODE_GROWTH_BYTES = 16 << 20;

interface NativeEngineOptions {
  /** By default `$TRITIUM_THREADS`, else the cores that the process may use. */
  readonly threads?: number;
  /** By default `$TRITIUM_ISA`, else the first of `instructionSets()`. */
  readonly instructionSet?: string;
}

interface NativeEngine extends Engine {
  loadFixed(...given: Parameters<Engine['loadFixed']>): Promise<GeneratingModel>;
}

/** Returns the instruction sets that this processor can run, fastest first. All give the same bits. */
export function instructionSets(): readonly [string, ...string[]] {
  return engineAddon().instructionSets();
}

/** Returns the name and value of the option if it was given, or else of the environment variable. */
function setting(option: string, value: number | string | undefined, variable: string): [string, string] {
  return value === undefined ? [variable, process.env[variable] ?? ''] : [option, String(value)];
}

export function chooseThreads(options: NativeEngineOptions): number {
  const [name, text] = setting('threads', options.threads, 'TRITIUM_THREADS');
  if (text === '') return Math.min(usableCores(), MAX_THREADS);
  if (/^[1-9]\d*$/.test(text) && Number(text) <= MAX_THREADS) return Number(text);
  throw new TritiumError('input', `${name} is "${text}"; set it to a whole number from 1 to ${MAX_THREADS}`);
}

function chooseInstructionSet(options: NativeEngineOptions): string {
  const [name, text] = setting('instructionSet', options.instructionSet, 'TRITIUM_ISA');
  const available = instructionSets();
  if (text === '') return available[0];
  if (available.includes(text)) return text;
  throw new TritiumError(
    'input',
    `${name} is "${text}", which this processor cannot run; set it to one of ${available.join(', ')}`,
  );
}

/** `exact` uses no VNNI instruction, so it records the same kernels on processors with and without them. */
function kernelsUsed(instructionSet: string, compute: Compute): string {
  return instructionSet === 'avx512-vnni' && compute === 'exact' ? 'avx512' : instructionSet;
}

export function createNativeEngine(options: NativeEngineOptions = {}): NativeEngine {
  const threads = chooseThreads(options);
  const instructionSet = chooseInstructionSet(options);
  let started: EngineHandle | undefined;
  const engine = (): EngineHandle => (started ??= engineAddon().createEngine(instructionSet, threads));

  return {
    identify: (compute = 'exact') =>
      Promise.resolve({
        name: 'native',
        numerics: NUMERICS[compute],
        instructionSet: kernelsUsed(instructionSet, compute),
        threads,
      }),

    async loadFixed(model, { naivePlanes } = {}) {
      const handle = await callAddon((addon) => addon.loadFixed(engine(), model, naivePlanes));
      return nativeFixedModel(handle, model.architecture.vocab);
    },

    async loadPair(model, reference, { naivePlanes } = {}) {
      const handle = await callAddon((addon) => addon.loadFixed(engine(), model, naivePlanes));
      return nativePair(handle, await callAddon((addon) => addon.loadFixed(engine(), reference)));
    },

    loadSampler: (model, text) => loadNativeSampler(engine(), model, text),

    async loadStudent(model, settings) {
      const handle = await callAddon((addon) => addon.loadStudent(engine(), model, settings));
      return nativeStudent(handle, settings.windowsPerStep, windowShape(model, settings));
    },

    calibrate: (model, calibration) => calibrateNatively(engine(), model, calibration),

    async loadCalibrator(model, settings) {
      return nativeBlockCalibrator(
        await callAddon((addon) => addon.loadBlockCalibrator(engine(), model, settings)),
      );
    },

    async calibratorBytes(model, settings) {
      return (
        (await callAddon((addon) => addon.blockCalibratorBytes(engine(), model, settings))) +
        NODE_GROWTH_BYTES
      );
    },

    async studentBytes(model, settings) {
      const native = await callAddon((addon) => addon.studentBytes(engine(), model, settings));
      const window = windowShape(model, settings);
      return native + (window ? windowBytes(window) : 0) + NODE_GROWTH_BYTES;
    },
  };
}
