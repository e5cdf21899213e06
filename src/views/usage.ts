/** What stages use of their machines, in words. */
import type { StageStatus } from '../projections/status.js';
import { formatMemory, type CurrentUsage, type UsageStatus } from '../projections/usage.js';
import { formatSeconds } from './format.js';

/** A shorter stage has had no sample, and is not worth a line. */
const MIN_SECONDS = 2;

function gpuText(percent: number | null, bytes: number | null, prefix = ''): string[] {
  const parts = [percent !== null && `${percent}%`, bytes !== null && prefix + formatMemory(bytes)].filter(
    Boolean,
  );
  return parts.length > 0 ? [`GPU ${parts.join(' with ')}`] : [];
}

function currentText(now: CurrentUsage, peakBytes: number): string {
  const [memory, peak] = [formatMemory(now.memory_bytes), formatMemory(peakBytes)];
  return [
    `CPU ${Math.round(100 * now.cpu_cores)}%`,
    `memory ${memory}${peak === memory ? '' : ` (peak ${peak})`}`,
    ...gpuText(now.gpu_percent, now.gpu_memory_bytes),
  ].join(', ');
}

function usageText(usage: UsageStatus): string {
  if (usage.now) return currentText(usage.now, usage.peak_memory_bytes);
  return [
    `CPU time ${formatSeconds(usage.cpu_seconds)}`,
    `peak memory ${formatMemory(usage.peak_memory_bytes)}`,
    ...gpuText(usage.gpu_percent, usage.peak_gpu_memory_bytes, 'up to '),
  ].join(', ');
}

/** Describes each stage that is running, up to `count` of them, or else the stage that held the most memory. */
export function usageTexts(stages: readonly StageStatus[], count: number): string[] {
  const measured = stages.flatMap(({ name, usage, seconds, state }) =>
    usage && (state === 'running' || seconds >= MIN_SECONDS) ? [{ name, usage }] : [],
  );
  const live = measured.filter(({ usage }) => usage.now).slice(0, count);
  const [largest] = measured.toSorted((a, b) => b.usage.peak_memory_bytes - a.usage.peak_memory_bytes);
  const shown = live.length > 0 || !largest ? live : [largest];
  return shown.map(({ name, usage }) => `${stages.length > 1 ? `${name}: ` : ''}${usageText(usage)}`);
}
