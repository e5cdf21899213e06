import { TritiumError } from '../../../errors.js';
import type { WindowShape } from '../formats/teacher-cache.js';
import { callAddon, type ModelHandle } from './addon.js';
import type {
  ExportStatistics,
  FilePosition,
  StateRange,
  StepInput,
  StepResult,
  StepWindow,
  Student,
} from './engine.js';
import { NativeScorer } from './native-models.js';
import { TeacherWindowReader } from './teacher-window.js';

export class NativeStudent extends NativeScorer implements Student {
  /** It holds the one teacher window, which the addon reads in place. */
  private reader: TeacherWindowReader | undefined;
  private stepping = false;

  constructor(
    model: ModelHandle,
    private readonly windowsPerStep: number,
    private readonly shape: WindowShape | null,
  ) {
    super(model);
  }

  async *train(steps: Iterable<StepInput>): AsyncIterable<StepResult> {
    for (const input of steps) yield await this.takeStep(input);
  }

  restore(step: number, ranges: readonly StateRange[]): Promise<void> {
    return callAddon((addon) => addon.restore(this.model, step, ranges));
  }

  save(ranges: readonly StateRange[]): Promise<void> {
    return callAddon((addon) => addon.save(this.model, ranges));
  }

  exportPlanes(targets: readonly FilePosition[]): Promise<ExportStatistics> {
    return callAddon((addon) => addon.exportRows(this.model, targets));
  }

  override close(): Promise<void> {
    this.reader = undefined;
    return super.close();
  }

  private async takeStep({ step, lr, windows }: StepInput): Promise<StepResult> {
    if (this.stepping) throw new Error('this student is in the middle of another step');
    if (windows.length !== this.windowsPerStep) {
      throw new TritiumError(
        'input',
        `step ${step} has ${windows.length} windows; give it ${this.windowsPerStep}`,
      );
    }
    this.stepping = true;
    try {
      const started = performance.now();
      let outcome = { loss: NaN };
      for (const [window, { tokens, teacher }] of windows.entries()) {
        const cached = await this.readCached(step, teacher);
        outcome = await callAddon((addon) => addon.step(this.model, { step, lr, window, tokens }, cached));
      }
      return { step, ...outcome, elapsedMs: performance.now() - started };
    } finally {
      this.stepping = false;
    }
  }

  private async readCached(step: number, teacher: StepWindow['teacher']): Promise<Float32Array> {
    if (this.shape && teacher)
      return (this.reader ??= new TeacherWindowReader(this.shape)).read(step, teacher);
    if (!this.shape && !teacher) return new Float32Array(0);
    throw new TritiumError(
      'input',
      teacher
        ? `step ${step} names a cached window, but the teacher is live; give null instead`
        : `step ${step} names no cached window, but the teacher is a cache; say where it lies`,
    );
  }
}
