/** The engine on PyTorch, in child processes that start with its first call. See docs/gpus.md. */
import { startingMemory, type TorchChoice } from '../../rules/ranks.js';
import type {
  Calibration,
  Engine,
  EngineIdentity,
  FixedModel,
  GpuNeed,
  ModelSource,
  Student,
  TrainingSettings,
} from '../engine.js';
import { chooseThreads } from '../native.js';
import { TorchFixedModel, TorchStudent } from './models.js';
import { demandAlike, demandSame, MATTERS, started, studentMemory, type Started } from './protocol.js';
import { findPython } from './python.js';
import { Session } from './session.js';
import { World } from './world.js';

const DEFAULT_TIMEOUT_SECONDS = 1800;
export const TIMEOUT_VARIABLE = 'TRITIUM_WORKER_TIMEOUT_SECONDS';
/** Importing PyTorch from a cold network disk can take minutes, however short the steps are. */
const LEAST_START_MS = 600_000;
/** What Python and PyTorch hold before any model. */
const PROCESS_BYTES = { cpu: 500e6, cuda: 2e9 };

interface Running {
  readonly session: Session;
  readonly identity: EngineIdentity;
}

export class TorchEngine implements Engine {
  private readonly world: World;
  private starting: Promise<Running> | undefined;
  private handles = 0;

  constructor(
    private readonly choice: TorchChoice,
    private readonly environment: NodeJS.ProcessEnv = process.env,
  ) {
    this.world = new World(choice);
  }

  async identify(): Promise<EngineIdentity> {
    return (await this.running()).identity;
  }

  async confirmPlan(path: string, digest: string): Promise<void> {
    const { session } = await this.running();
    demandSame(MATTERS.plan, await session.askAll({ call: 'digest_file', path }), digest);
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
    await student.compareWeights(MATTERS.start);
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
    return this.world.close();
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
    const { world, environment } = this;
    const { device } = this.choice;
    const threads = Math.max(1, Math.floor(chooseThreads({}) / this.ranksPerNode));
    const seconds = Number(environment[TIMEOUT_VARIABLE]) || DEFAULT_TIMEOUT_SECONDS;
    // A lone rank waits for nobody, so only the budget limits it.
    const timeoutMs = world.size > 1 ? seconds * 1000 : Infinity;
    const startMs = Math.max(timeoutMs, LEAST_START_MS);
    await world.start(await findPython(device), environment, threads, startMs);
    const answers = await new Session(world, startMs).askAll({
      call: 'start',
      device,
      threads,
      ranks: world.size,
    });
    const ranks = answers.map((answer) => started.parse(answer));
    demandAlike(ranks);
    const [{ numerics, instructionSet, torch }] = ranks as [Started];
    const identity = {
      name: 'torch',
      numerics,
      // Its kernels are PyTorch's, whose bits depend on its release and, on the processor, on the threads.
      instructionSet: `${instructionSet}${device === 'cpu' ? `x${threads}` : ''} torch-${torch}`,
      threads,
      ranks: ranks.map(({ host, gpu }) => ({ host, gpu })),
    };
    return { session: new Session(world, timeoutMs), identity };
  }
}
