/** Folds what launches use of their machines, and gives it as `status` shows it. */
import type { UsageSample, UsageTotals } from '../events/usage.js';
import type { LedgerEvent } from '../events/vocabulary.js';
import { assertLegal, openLaunch, stageState } from './run/rules.js';
import type { CurrentUsage, Launch, RunState, StageState, StageUsage } from './run/state.js';

export type { CurrentUsage };

/** What a stage's launches have used together. */
export interface UsageStatus {
  cpu_seconds: number;
  peak_memory_bytes: number;
  /** The mean, over the time in which they used a GPU. */
  gpu_percent: number | null;
  peak_gpu_memory_bytes: number | null;
  /** Only while a daemon follows its launch. */
  now?: CurrentUsage;
}

type Times = Pick<UsageSample, 'elapsed_ms' | 'cpu_ms'>;
const AT_START: Times = { elapsed_ms: 0, cpu_ms: 0 };

export function usageBetween(previous: Times | undefined, sample: UsageSample): CurrentUsage {
  const { elapsed_ms, cpu_ms } = previous ?? AT_START;
  const cores = Math.max(0, sample.cpu_ms - cpu_ms) / Math.max(1, sample.elapsed_ms - elapsed_ms);
  return {
    cpu_cores: Math.round(100 * cores) / 100,
    memory_bytes: sample.memory_bytes,
    gpu_percent: sample.gpu_percent ?? null,
    gpu_memory_bytes: sample.gpu_memory_bytes ?? null,
  };
}

/** Adds to the stage what `totals` hold beyond the launch's earlier samples. A service has no such sums. */
export function addUsage(run: RunState, launch: Launch, totals: UsageTotals): StageUsage | undefined {
  if (launch.role !== 'stage') return undefined;
  const stage = stageState(run, launch.name);
  const sums = (stage.usage ??= { cpuMs: 0, peakBytes: 0, peakGpuBytes: 0, gpuMs: 0, gpuBusyMs: 0 });
  sums.cpuMs += Math.max(0, totals.cpu_ms - (launch.usage?.cpu_ms ?? 0));
  sums.peakBytes = Math.max(sums.peakBytes, totals.peak_memory_bytes);
  sums.peakGpuBytes = Math.max(sums.peakGpuBytes, totals.peak_gpu_memory_bytes ?? 0);
  return sums;
}

export function recordSample(run: RunState, { data }: LedgerEvent<'launch.sampled'>): void {
  const { offset, elapsed_ms, cpu_ms, memory_bytes, gpu_percent, gpu_memory_bytes } = data;
  const launch = openLaunch(run, data.launch);
  const previous = launch.usage;
  assertLegal(offset > (previous?.offset ?? 0), 'a sample was read twice');
  const totals = { cpu_ms, peak_memory_bytes: memory_bytes, peak_gpu_memory_bytes: gpu_memory_bytes };
  const sums = addUsage(run, launch, totals);
  if (sums && gpu_percent !== undefined) {
    const ms = Math.max(0, elapsed_ms - (previous?.elapsed_ms ?? 0));
    sums.gpuMs += ms;
    sums.gpuBusyMs += Math.round((ms * gpu_percent) / 100);
  }
  launch.usage = { offset, elapsed_ms, cpu_ms, now: usageBetween(previous, data) };
}

/** `live` is the stage's running launch, if a daemon is reading its samples. */
export function usageStatus({ usage }: StageState, live: Launch | undefined): UsageStatus | undefined {
  if (!usage) return undefined;
  return {
    cpu_seconds: usage.cpuMs / 1000,
    peak_memory_bytes: usage.peakBytes,
    gpu_percent: usage.gpuMs > 0 ? Math.round((100 * usage.gpuBusyMs) / usage.gpuMs) : null,
    peak_gpu_memory_bytes: usage.peakGpuBytes > 0 ? usage.peakGpuBytes : null,
    ...(live?.usage && { now: live.usage.now }),
  };
}

/** Uses powers of 1024, as `memory` does, so that a limit of 32G reads 32 GiB. */
export function formatMemory(bytes: number): string {
  const power = Math.min(4, Math.max(1, Math.floor(Math.log2(Math.max(1, bytes)) / 10)));
  const amount = bytes / 1024 ** power;
  const rounded = amount < 100 ? Number(amount.toPrecision(3)) : Math.round(amount);
  return `${rounded} ${'KMGT'.charAt(power - 1)}iB`;
}

export function peakText(bytes: number | undefined): string {
  return bytes ? ` at a peak of ${formatMemory(bytes)}` : '';
}
