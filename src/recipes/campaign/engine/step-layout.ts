/** Chooses how the torch engine divides a step. That decides the order of its sums, so `prepare` freezes it. */
import { withoutUndefined } from '../rules/params.js';
import type { StepLayout } from '../rules/ranks.js';
import { trainingSettings, type CampaignSettings, type TrainingParts } from './capacity.js';
import type { Engine } from './engine.js';

/** The batch of a campaign that froze none, as in training/settings.py. */
const DEFAULT_BATCH_TOKENS = 2048;
const MAX_BATCH_TOKENS = 16_384;
/** Libraries index a matrix with 32 bits. */
const MAX_LOGITS = 2 ** 31 - 1;
/** The rest is for CUDA, NCCL and other programs. */
const GPU_SHARE = 0.8;

/** Returns the largest even share of a rank's windows that fits, unless that is the default batch. */
async function largerBatchTokens(
  engine: Engine,
  parts: TrainingParts,
  params: CampaignSettings,
): Promise<number | undefined> {
  const gpu = (await engine.identify()).ranks?.[0]?.gpu;
  // A dense teacher's step waits for its input, and small batches let the reading run ahead.
  if (!gpu || parts.teacher.kind === 'dense') return undefined;
  const settings = await trainingSettings(engine, parts, params);
  const { seq_len: seqLen, windows_per_step: windows = 1 } = params;
  const most = Math.min(MAX_BATCH_TOKENS, MAX_LOGITS / parts.student.architecture.vocab);
  const usual = Math.max(1, Math.floor(DEFAULT_BATCH_TOKENS / seqLen));
  for (let count = Math.min(windows, Math.floor(most / seqLen)); count > usual; count--) {
    if (windows % count !== 0) continue;
    const batchTokens = count * seqLen;
    const need = await engine.studentGpuNeed?.(parts.student, { ...settings, batchTokens });
    if (need && need.needed <= Math.min(need.free, GPU_SHARE * gpu.total_memory_bytes)) return batchTokens;
  }
  return undefined;
}

/** Returns undefined where the defaults apply, which leaves such a campaign's fingerprint without it. */
export async function chooseStepLayout(
  engine: Engine,
  parts: TrainingParts,
  params: CampaignSettings,
  ranks: number,
): Promise<StepLayout | undefined> {
  const layout = withoutUndefined({
    batch_tokens: await largerBatchTokens(engine, parts, params),
    overlaps_averaging: ranks > 1 || undefined,
  });
  return Object.keys(layout).length > 0 ? layout : undefined;
}
