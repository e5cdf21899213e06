/** The engine on PyTorch, in child processes that start with its first call. See docs/gpus.md. */
import { z } from 'zod';
import { TritiumError } from '../../../../errors.js';
import { bytesOf } from '../../../../formats/bytes.js';
import { startingMemory, type TorchChoice } from '../../rules/ranks.js';
import type {
  BlockCalibrator,
  Calibration,
  CalibratorOptions,
  Engine,
  EngineIdentity,
  FixedModel,
  FixedOptions,
  GpuNeed,
  ModelPair,
  ModelSource,
  PairOptions,
  Sampler,
  SamplingStep,
  Scorer,
  Student,
  TrainingSettings,
} from '../engine.js';
import { chooseThreads } from '../native.js';
import {
  CONSISTENCY_CHECKS,
  exportStatistics,
  requireAlike,
  requireSame,
  started,
  studentMemory,
  windowComparison,
  type Request,
  type Started,
} from './protocol.js';
import { findPython } from './python.js';
import { RankGroup } from './rank-group.js';
import { Session, StepStream } from './session.js';

const DEFAULT_TIMEOUT_SECONDS = 1800;
export const TIMEOUT_VARIABLE = 'TRITIUM_WORKER_TIMEOUT_SECONDS';
/** Importing PyTorch from a cold network disk can take minutes, however short the steps are. */
const MIN_START_MS = 600_000;
/** The memory of Python and PyTorch before any model is loaded. */
const PROCESS_BYTES = { cpu: 500e6, cuda: 2e9 };

export class TorchEngine implements Engine {
  private readonly group: RankGroup;
  private spawning: Promise<void> | undefined;
  private starting: ReturnType<TorchEngine['start']> | undefined;
  private handles = 0;

  constructor(
    private readonly choice: TorchChoice,
    private readonly environment: NodeJS.ProcessEnv = process.env,
  ) {
    this.group = new RankGroup(choice);
  }

  async startEarly(): Promise<void> {
    this.running().catch(() => undefined);
    await this.spawned().catch(() => undefined);
  }

  async identify(): Promise<EngineIdentity> {
    return (await this.running()).identity;
  }

  async confirmPlan(path: string, digest: string): Promise<void> {
    const { session } = await this.running();
    requireSame(CONSISTENCY_CHECKS.plan, await session.askAll({ call: 'digest_file', path }), digest);
  }

  async loadFixed(model: ModelSource, options: FixedOptions = {}): Promise<FixedModel> {
    return torchFixedModel((await this.running()).session, await this.fixedHandle(model, options));
  }

  async loadPair(model: ModelSource, other: ModelSource, options: PairOptions = {}): Promise<ModelPair> {
    const { session } = await this.running();
    const handle = await this.fixedHandle(model, options);
    const reference = await this.fixedHandle(other, {}, options.streamsReference);
    return {
      compareWindow: async (tokens) =>
        windowComparison.parse(await session.ask({ call: 'compare', handle, reference, tokens })),
      async close() {
        for (const each of [handle, reference]) await torchScorer(session, each).close();
      },
    };
  }

  async loadSampler(model: ModelSource, text: Parameters<Engine['loadSampler']>[1]): Promise<Sampler> {
    const { session } = await this.running();
    const handle = this.handles++;
    const capacity = z.int().parse(await session.ask({ call: 'load_sampler', handle, model, text }));
    const scorer = torchScorer(session, handle);
    return {
      capacity,
      sampleNext: (step) => sampleNext(session, handle, step),
      close: () => scorer.close(),
    };
  }

  async loadStudent(model: ModelSource, settings: TrainingSettings): Promise<Student> {
    const { session } = await this.running();
    const handle = this.handles++;
    const [memory] = await session.askAll({ call: 'load_student', handle, model, settings });
    const measured = startingMemory.nullable().parse(memory) ?? undefined;
    await compareWeights(session, handle, 'start');
    return { ...torchStudent(session, handle), startingMemory: measured };
  }

  async *calibrate(model: ModelSource, calibration: Calibration): ReturnType<Engine['calibrate']> {
    yield* (await this.running()).session.follow({ call: 'calibrate', model, calibration });
  }

  async loadCalibrator(model: ModelSource, options: CalibratorOptions): Promise<BlockCalibrator> {
    const { session } = await this.running();
    const handle = this.handles++;
    await session.ask({ call: 'load_calibrator', handle, model, options });
    return {
      async observe(windows) {
        await session.ask(use(handle, 'observe', windows));
      },
      estimateDamage: async (...given) =>
        z.array(z.number()).parse(await session.ask(use(handle, 'estimate_damage', ...given))),
      async quantise(...given) {
        await session.ask(use(handle, 'quantise', ...given));
      },
      async writeNorms(targets) {
        await session.ask(use(handle, 'write_norms', targets));
      },
      close: () => torchScorer(session, handle).close(),
    };
  }

  async calibratorBytes(model: ModelSource, options: CalibratorOptions): Promise<number> {
    // Only rank 0 calibrates.
    const { host } = await this.memoryFor({ call: 'calibrator_memory', model, options });
    return host + this.ranksPerNode * PROCESS_BYTES[this.choice.device];
  }

  async calibratorGpuNeed(model: ModelSource, options: CalibratorOptions): Promise<GpuNeed | null> {
    return (await this.memoryFor({ call: 'calibrator_memory', model, options })).gpu;
  }

  async studentBytes(model: ModelSource, settings: TrainingSettings): Promise<number> {
    const { host } = await this.memoryFor({ call: 'student_memory', model, settings });
    return this.ranksPerNode * (host + PROCESS_BYTES[this.choice.device]);
  }

  async studentGpuNeed(model: ModelSource, settings: TrainingSettings): Promise<GpuNeed | null> {
    return (await this.memoryFor({ call: 'student_memory', model, settings })).gpu;
  }

  close(): Promise<void> {
    return this.group.close();
  }

  private get ranksPerNode(): number {
    return this.choice.distributed?.ranks_per_node ?? 1;
  }

  private get threads(): number {
    return Math.max(1, Math.floor(chooseThreads({}) / this.ranksPerNode));
  }

  private async fixedHandle(
    model: ModelSource,
    { naivePlanes }: FixedOptions,
    streams = false,
  ): Promise<number> {
    const { session } = await this.running();
    const handle = this.handles++;
    await session.askAll({ call: 'load_fixed', handle, model, planes: naivePlanes ?? null, streams });
    return handle;
  }

  private async memoryFor(request: Request) {
    const { session } = await this.running();
    return studentMemory.parse(await session.ask(request));
  }

  private spawned(): Promise<void> {
    return (this.spawning ??= findPython(this.choice.device).then((python) =>
      this.group.spawn(python, this.environment, this.threads),
    ));
  }

  private running() {
    return (this.starting ??= this.start());
  }

  private async start(): Promise<{ session: Session; identity: EngineIdentity }> {
    const { group, environment, threads } = this;
    const { device } = this.choice;
    const seconds = Number(environment[TIMEOUT_VARIABLE]) || DEFAULT_TIMEOUT_SECONDS;
    // A single rank cannot deadlock with another, so only the budget limits it.
    const timeoutMs = group.size > 1 ? seconds * 1000 : Infinity;
    const startTimeoutMs = Math.max(timeoutMs, MIN_START_MS);
    const began = performance.now();
    await this.spawned();
    await group.connected(startTimeoutMs);
    const request = { call: 'start', device, threads, ranks: group.size };
    const ranks = (await new Session(group, startTimeoutMs).askAll(request)).map((answer) =>
      started.parse(answer),
    );
    requireAlike(ranks);
    const [{ numerics, instructionSet, torch }] = ranks as [Started];
    const identity = {
      name: 'torch',
      numerics,
      // The bits depend on PyTorch's version and, on a CPU, on the number of threads.
      instructionSet: `${instructionSet}${device === 'cpu' ? `x${threads}` : ''} torch-${torch}`,
      threads,
      ranks: ranks.map(({ host, gpu }) => ({ host, gpu })),
      startMs: performance.now() - began,
    };
    return { session: new Session(group, timeoutMs), identity };
  }
}

/** Builds the request that calls a method of a loaded model. */
function use(handle: number, method: string, ...values: unknown[]): Request {
  return { call: 'use', handle, method, arguments: values };
}

/** The arrays go as base64. For thousands of windows, JSON's numbers would take a quarter of a GPU's step. */
async function sampleNext(session: Session, handle: number, step: SamplingStep): Promise<number[]> {
  const tokens = bytesOf(new Int32Array(step.tokens)).toString('base64');
  const draws = bytesOf(new Float32Array(step.draws)).toString('base64');
  const reply = await session.ask({ call: 'sample_next', handle, ...step, tokens, draws });
  const bytes = Buffer.from(z.string().parse(reply), 'base64');
  return step.tokens.map((_, index) => bytes.readInt32LE(index * Int32Array.BYTES_PER_ELEMENT));
}

function torchScorer(session: Session, handle: number): Scorer {
  let isClosed = false;
  return {
    scoreWindow: async (tokens) => z.number().parse(await session.ask(use(handle, 'score_window', tokens))),
    async close() {
      if (isClosed) return;
      isClosed = true;
      await session.askAll({ call: 'close', handle }).catch((error: unknown) => {
        // An engine that has exited holds no memory, and the cause has already been reported.
        if (!(error instanceof TritiumError)) throw error;
      });
    },
  };
}

function torchFixedModel(session: Session, handle: number): FixedModel {
  return {
    ...torchScorer(session, handle),
    async writeProbabilities(windows, target) {
      await session.ask(use(handle, 'write_probabilities', windows, target));
    },
    async writeSamples(windows, entries, target) {
      await session.ask(use(handle, 'write_samples', windows, entries, target));
    },
  };
}

/** Ranks exchange only gradients, so nothing else would show that their weights have drifted apart. */
async function compareWeights(session: Session, handle: number, check: 'start' | 'weights'): Promise<void> {
  if (session.group.size > 1)
    requireSame(CONSISTENCY_CHECKS[check], await session.askAll(use(handle, 'weights_digest')));
}

function torchStudent(session: Session, handle: number): Student {
  const stream = new StepStream(session, handle);
  return {
    ...torchScorer(session, handle),
    train: (steps) => stream.train(steps),
    async restore(step, ranges) {
      await session.askAll(use(handle, 'restore', step, ranges));
      await compareWeights(session, handle, 'start');
    },
    async save(ranges) {
      await compareWeights(session, handle, 'weights');
      await session.ask(use(handle, 'save', ranges));
    },
    async exportWeights(targets) {
      return exportStatistics.parse(await session.ask(use(handle, 'export_weights', targets)));
    },
  };
}
