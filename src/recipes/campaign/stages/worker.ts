/** The worker of a campaign's stage, and its checks that the corpus and engine are those that `prepare` recorded. */
import { isDeepStrictEqual } from 'node:util';
import { TritiumError } from '../../../errors.js';
import { bareHex } from '../../../proofs/chain.js';
import { formatBytes } from '../../../views/format.js';
import { StageWorker, type StageLink } from '../../stage-worker.js';
import { inputPath, withPathsResolved, type CorpusKey } from '../config/paths.js';
import { campaignCorpus } from '../data/corpus.js';
import { wholeGeneralWindows } from '../data/general-text.js';
import { Windows } from '../data/windows.js';
import type { Engine, EngineIdentity } from '../engine/engine.js';
import { readSource, type SourceModel } from '../model/folder.js';
import type { Model } from '../model/model.js';
import { readTokenizer, type Tokenizer, type TokenizerChoice } from '../model/tokenizer.js';
import { SIDECAR_FILE } from '../rules/files.js';
import { campaignParams, type CampaignParams } from '../rules/params.js';
import { modelOfGpu, type GpuModel } from '../rules/ranks.js';
import { CAMPAIGN_RECORDS, type CampaignRecord } from '../rules/records.js';

export class CampaignWorker extends StageWorker<CampaignParams, typeof CAMPAIGN_RECORDS> {
  constructor(
    readonly engine: Engine,
    link: StageLink,
  ) {
    super(link, {
      parseParams: (params) => withPathsResolved(campaignParams.parse(params)),
      records: CAMPAIGN_RECORDS,
      syncRecords: false,
      restartRemedy: 'start again with --fresh',
    });
  }

  get prepared(): CampaignRecord<'prepared'> {
    return this.resultOf('prepare', 'prepared');
  }

  /** Opens the source model from the files that the run froze. */
  readSource(): SourceModel {
    return readSource(this.params, (name) => this.frozenDigest('model_dir', name) !== undefined);
  }

  /** Returns the digest under which the daemon froze one of the plan's paths, or a file inside it. */
  frozenDigest(key: CorpusKey | 'model_dir', name?: string): string | undefined {
    const wanted = inputPath(this.resume.params as CampaignParams, key, name);
    return this.resume.inputs.find((input) => input.path === wanted)?.digest;
  }
}

/** Reads a corpus. One that the campaign lacks is empty, except that the general text stands in for held-out text. */
export async function corpusOrDefault(
  model: Model,
  params: CampaignParams,
  key: CorpusKey,
  tokenizer: TokenizerChoice,
): Promise<Windows> {
  if (params[key] !== undefined) return campaignCorpus(model, params, key, tokenizer);
  if (key !== 'evaluation_corpus') return new Windows(new Uint32Array(), params.seq_len);
  return wholeGeneralWindows(model, readTokenizer(params.model_dir, tokenizer), params.seq_len);
}

/** Reads a corpus. Each stage tokenises a text again, so the tokens are checked against `prepare`'s digest. */
export async function preparedCorpus(worker: CampaignWorker, model: Model, key: CorpusKey): Promise<Windows> {
  const { tokenizer_version: version = 1, tokenizer_files: frozen = {} } = worker.prepared;
  // Version 1 also reads the files that appeared after the run began.
  const files = version === 1 ? undefined : Object.keys(frozen);
  const windows = await corpusOrDefault(model, worker.params, key, { version, files });
  if (`blake3:${windows.digest()}` === worker.prepared.digests[key]) return windows;
  throw new TritiumError(
    'altered',
    `${key} ${worker.params[key] ?? '(the general text)'} gives other tokens than when the campaign began; restore it, or start again with --fresh`,
  );
}

/** Reads the tokenizer from the files that `prepare` recorded, leaving out any that have appeared since. */
export function frozenTokenizer({ params, prepared }: CampaignWorker): Tokenizer {
  return readTokenizer(params.model_dir, { files: Object.keys(prepared.tokenizer_files ?? {}) });
}

/** The ranks were checked to be alike, so rank 0's GPU stands for all. */
export function gpuModelOf({ ranks }: EngineIdentity): GpuModel | undefined {
  const gpu = ranks?.[0]?.gpu;
  return gpu ? modelOfGpu(gpu) : undefined;
}

function describe(gpu: GpuModel | undefined): string {
  return gpu ? `${gpu.device_name} with ${formatBytes(gpu.total_memory_bytes)}` : 'no GPU';
}

/**
 * Refuses a different engine, numerics or GPU model, since the fingerprint promises the same bits. It waits for the
 * engine to start, so a stage reads and hashes its inputs first.
 */
export async function checkEngine(worker: CampaignWorker): Promise<void> {
  const { engine: planned, gpu_model: gpu } = worker.prepared;
  const identity = await worker.engine.identify(worker.params.packed_compute);
  const { name, numerics } = identity;
  if (name !== planned.name || numerics !== planned.numerics) {
    throw new TritiumError(
      'input',
      `this campaign began on the ${planned.name} engine with numerics ${planned.numerics}, and this is ${name} with numerics ${numerics}; finish it with that release, or start again with --fresh`,
    );
  }
  if (!isDeepStrictEqual(gpuModelOf(identity), gpu)) {
    throw new TritiumError(
      'input',
      `this campaign began on ${describe(gpu)}, and was given ${describe(gpuModelOf(identity))}; name such a GPU with cuda_device, or start again with --fresh`,
    );
  }
  const sealed = worker.need('prepare').outputs.find(({ path }) => path === SIDECAR_FILE);
  if ((identity.ranks?.length ?? 1) > 1)
    await worker.engine.confirmPlan?.(SIDECAR_FILE, bareHex(sealed?.digest ?? ''));
}
