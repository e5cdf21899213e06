/** The engine that needs nothing but the processor. See docs/engine.md. */
import { TritiumError } from '../../../errors.js';
import { windowBytes } from '../formats/teacher-cache.js';
import { callAddon, engineAddon, type EngineHandle } from './addon.js';
import { usableCores } from './cores.js';
import type { Compute, Engine, GeneratingModel } from './engine.js';
import { calibrateNatively, NativeFixedModel, NativeStudent } from './native-models.js';
import { windowShape } from './teacher-window.js';

/** Any change to the order or rounding of a mode's arithmetic takes a number that neither has had. */
const NUMERICS: Readonly<Record<Compute, number>> = { exact: 1, fast: 2 };
const MOST_THREADS = 1024;
/** What Node itself grows by once steps run: the hasher, its I/O threads and compiled code. */
const NODE_GROWTH_BYTES = 16 << 20;

export interface NativeEngineOptions {
  /** By default `$TRITIUM_THREADS`, else the cores that the process may use. */
  readonly threads?: number;
  /** By default `$TRITIUM_ISA`, else the first of `instructionSets()`. */
  readonly instructionSet?: string;
}

export interface NativeEngine extends Engine {
  loadFixed(...given: Parameters<Engine['loadFixed']>): Promise<GeneratingModel>;
}

/** Those that this processor can run, fastest first. All give the same bits. */
export function instructionSets(): readonly [string, ...string[]] {
  return engineAddon().instructionSets();
}

/** An option if it was given, else a variable if it is not empty, with the name to blame. */
function setting(option: string, value: number | string | undefined, variable: string): [string, string] {
  return value === undefined ? [variable, process.env[variable] ?? ''] : [option, String(value)];
}

export function chooseThreads(options: NativeEngineOptions): number {
  const [name, text] = setting('threads', options.threads, 'TRITIUM_THREADS');
  if (text === '') return Math.min(usableCores(), MOST_THREADS);
  if (/^[1-9]\d*$/.test(text) && Number(text) <= MOST_THREADS) return Number(text);
  throw new TritiumError('input', `${name} is "${text}"; set it to a whole number from 1 to ${MOST_THREADS}`);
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

/** `exact` uses no VNNI instruction, so a replay finds the kernels that it recorded with or without them. */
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
      return new NativeFixedModel(handle, model.architecture.vocab);
    },

    async loadStudent(model, settings) {
      const handle = await callAddon((addon) => addon.loadStudent(engine(), model, settings));
      return new NativeStudent(handle, settings.windowsPerStep, windowShape(model, settings));
    },

    calibrate: (model, calibration) => calibrateNatively(engine(), model, calibration),

    async studentBytes(model, settings) {
      const native = await callAddon((addon) => addon.studentBytes(engine(), model, settings));
      const window = windowShape(model, settings);
      return native + (window ? windowBytes(window) : 0) + NODE_GROWTH_BYTES;
    },
  };
}
