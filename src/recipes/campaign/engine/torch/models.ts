/** Models that live in the engine's processes, each known there by a handle. */
import { z } from 'zod';
import { TritiumError } from '../../../../errors.js';
import type { StartingMemory } from '../../rules/ranks.js';
import type {
  ExportStatistics,
  FilePosition,
  FixedModel,
  SampledWindow,
  Scorer,
  StateRange,
  StepInput,
  StepResult,
  Student,
} from '../engine.js';
import { demandSame, exportStatistics, MATTERS, type Matter, type Request } from './protocol.js';
import { StepStream, type Session } from './session.js';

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
      // An engine that has ended holds no memory, and why it ended has been told.
      if (!(error instanceof TritiumError)) throw error;
    });
  }

  protected use(method: string, ...values: unknown[]): Request {
    return { call: 'use', handle: this.handle, method, arguments: values };
  }
}

export class TorchFixedModel extends TorchScorer implements FixedModel {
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

export class TorchStudent extends TorchScorer implements Student {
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
    await this.compareWeights(MATTERS.start);
  }

  train(steps: Iterable<StepInput>): AsyncIterable<StepResult> {
    return this.stream.train(steps);
  }

  async save(ranges: readonly StateRange[]): Promise<void> {
    await this.compareWeights(MATTERS.weights);
    await this.session.ask(this.use('save', ranges));
  }

  async exportPlanes(targets: readonly FilePosition[]): Promise<ExportStatistics> {
    return exportStatistics.parse(await this.session.ask(this.use('export_planes', targets)));
  }

  /** Ranks exchange only gradients, so nothing else would show that their weights have drifted apart. */
  async compareWeights(matter: Matter): Promise<void> {
    if (this.session.world.size > 1)
      demandSame(matter, await this.session.askAll(this.use('weights_digest')));
  }
}
