/** The engine on PyTorch, in child processes that start with its first call. See docs/gpus.md. */
import { z } from 'zod';
import { TritiumError } from '../../../../errors.js';
import { startingMemory, type StartingMemory, type TorchChoice } from '../../rules/ranks.js';
import type {
  Calibration,
  Engine,
  EngineIdentity,
  ExportStatistics,
  FilePosition,
  FixedModel,
  GpuNeed,
  ModelSource,
  SampledWindow,
  Scorer,
  StateRange,
  StepInput,
  StepResult,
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
  type ConsistencyCheck,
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

interface Running {
  readonly session: Session;
  readonly identity: EngineIdentity;
}

export class TorchEngine implements Engine {
  private readonly group: RankGroup;
  private starting: Promise<Running> | undefined;
  private handles = 0;

  constructor(
    private readonly choice: TorchChoice,
    private readonly environment: NodeJS.ProcessEnv = process.env,
  ) {
    this.group = new RankGroup(choice);
  }

  async identify(): Promise<EngineIdentity> {
    return (await this.running()).identity;
  }

  async confirmPlan(path: string, digest: string): Promise<void> {
    const { session } = await this.running();
    requireSame(CONSISTENCY_CHECKS.plan, await session.askAll({ call: 'digest_file', path }), digest);
  }

  async loadFixed(model: ModelSource, options: { readonly naivePlanes?: number } = {}): Promise<FixedModel> {
    const { session } = await this.running();
    const handle = this.handles++;
    await session.askAll({ call: 'load_fixed', handle, model, planes: options.naivePlanes ?? null });
    return new TorchFixedModel(session, handle);
  }

  async loadStudent(model: ModelSource, settings: TrainingSettings): Promise<Student> {
    const { session } = await this.running();
    const handle = this.handles++;
    const [memory] = await session.askAll({ call: 'load_student', handle, model, settings });
    const student = new TorchStudent(session, handle, startingMemory.nullable().parse(memory) ?? undefined);
    await student.compareWeights(CONSISTENCY_CHECKS.start);
    return student;
  }

  async *calibrate(
    model: ModelSource,
    calibration: Calibration,
  ): AsyncGenerator<{ done: number; total: number }> {
    yield* (await this.running()).session.follow({ call: 'calibrate', model, calibration });
  }

  async studentBytes(model: ModelSource, settings: TrainingSettings): Promise<number> {
    const { host } = await this.memoryFor(model, settings);
    return this.ranksPerNode * (host + PROCESS_BYTES[this.choice.device]);
  }

  async studentGpuNeed(model: ModelSource, settings: TrainingSettings): Promise<GpuNeed | null> {
    return (await this.memoryFor(model, settings)).gpu;
  }

  close(): Promise<void> {
    return this.group.close();
  }

  private get ranksPerNode(): number {
    return this.choice.distributed?.ranks_per_node ?? 1;
  }

  private async memoryFor(model: ModelSource, settings: TrainingSettings) {
    const { session } = await this.running();
    return studentMemory.parse(await session.ask({ call: 'student_memory', model, settings }));
  }

  private running(): Promise<Running> {
    return (this.starting ??= this.start());
  }

  private async start(): Promise<Running> {
    const { group, environment } = this;
    const { device } = this.choice;
    const threads = Math.max(1, Math.floor(chooseThreads({}) / this.ranksPerNode));
    const seconds = Number(environment[TIMEOUT_VARIABLE]) || DEFAULT_TIMEOUT_SECONDS;
    // A single rank cannot deadlock with another, so only the budget limits it.
    const timeoutMs = group.size > 1 ? seconds * 1000 : Infinity;
    const startMs = Math.max(timeoutMs, MIN_START_MS);
    await group.start(await findPython(device), environment, threads, startMs);
    const answers = await new Session(group, startMs).askAll({
      call: 'start',
      device,
      threads,
      ranks: group.size,
    });
    const ranks = answers.map((answer) => started.parse(answer));
    requireAlike(ranks);
    const [{ numerics, instructionSet, torch }] = ranks as [Started];
    const identity = {
      name: 'torch',
      numerics,
      // The bits depend on PyTorch's version and, on a CPU, on the number of threads.
      instructionSet: `${instructionSet}${device === 'cpu' ? `x${threads}` : ''} torch-${torch}`,
      threads,
      ranks: ranks.map(({ host, gpu }) => ({ host, gpu })),
    };
    return { session: new Session(group, timeoutMs), identity };
  }
}

class TorchScorer implements Scorer {
  private isClosed = false;

  constructor(
    protected readonly session: Session,
    protected readonly handle: number,
  ) {}

  async scoreWindow(tokens: readonly number[]): Promise<number> {
    return z.number().parse(await this.session.ask(this.use('score_window', tokens)));
  }

  async close(): Promise<void> {
    if (this.isClosed) return;
    this.isClosed = true;
    await this.session.askAll({ call: 'close', handle: this.handle }).catch((error: unknown) => {
      // An engine that has exited holds no memory, and the cause has already been reported.
      if (!(error instanceof TritiumError)) throw error;
    });
  }

  protected use(method: string, ...values: unknown[]): Request {
    return { call: 'use', handle: this.handle, method, arguments: values };
  }
}

class TorchFixedModel extends TorchScorer implements FixedModel {
  async writeProbabilities(windows: readonly (readonly number[])[], target: FilePosition): Promise<void> {
    await this.session.ask(this.use('write_probabilities', windows, target));
  }

  async writeSamples(
    windows: readonly SampledWindow[],
    entries: number,
    target: FilePosition,
  ): Promise<void> {
    await this.session.ask(this.use('write_samples', windows, entries, target));
  }
}

class TorchStudent extends TorchScorer implements Student {
  private readonly stream: StepStream;

  constructor(
    session: Session,
    handle: number,
    readonly startingMemory?: StartingMemory,
  ) {
    super(session, handle);
    this.stream = new StepStream(session, handle);
  }

  async restore(step: number, ranges: readonly StateRange[]): Promise<void> {
    await this.session.askAll(this.use('restore', step, ranges));
    await this.compareWeights(CONSISTENCY_CHECKS.start);
  }

  train(steps: Iterable<StepInput>): AsyncIterable<StepResult> {
    return this.stream.train(steps);
  }

  async save(ranges: readonly StateRange[]): Promise<void> {
    await this.compareWeights(CONSISTENCY_CHECKS.weights);
    await this.session.ask(this.use('save', ranges));
  }

  async exportPlanes(targets: readonly FilePosition[]): Promise<ExportStatistics> {
    return exportStatistics.parse(await this.session.ask(this.use('export_planes', targets)));
  }

  /** Ranks exchange only gradients, so nothing else would show that their weights have drifted apart. */
  async compareWeights(check: ConsistencyCheck): Promise<void> {
    if (this.session.group.size > 1)
      requireSame(check, await this.session.askAll(this.use('weights_digest')));
  }
}
