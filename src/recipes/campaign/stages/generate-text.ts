/** The `generate-text` stage: the teacher writes its windows, a batch at a time. A kill loses only the batch in hand. */
import { appendFileSync, constants, copyFileSync, existsSync, truncateSync, writeFileSync } from 'node:fs';
import { readRange } from '../../../formats/bytes.js';
import { syncPath } from '../../../platform/files/durable.js';
import { BulkHasher, digestFile } from '../../../platform/hashing/digest.js';
import { bareHex } from '../../../proofs/chain.js';
import type { Sampler } from '../engine/engine.js';
import { encodeWindows, textHeader, textOffset, type TextShape } from '../formats/teacher-text.js';
import { modelSource } from '../model/model.js';
import { TEXT_DRAFT_FILE, TEXT_FILE } from '../rules/files.js';
import { tokeniseOpenings } from '../teacher-text/openings.js';
import { countOpenings, writeBatch, type TextPlan } from '../teacher-text/writing.js';
import { checkEngine, frozenTokenizer, type CampaignWorker } from './worker.js';

const partDigest = (bytes: Buffer) => `blake3:${new BulkHasher().update(bytes).hex()}`;

/** Cuts the draft back to the windows that the ledger vouches for, and returns their number. */
function resumeDraft(worker: CampaignWorker, shape: TextShape): number {
  if (!existsSync(TEXT_DRAFT_FILE)) writeFileSync(TEXT_DRAFT_FILE, '');
  let done = 0;
  for (const { first, windows, digest } of worker.records('written')) {
    const [start, end] = [textOffset(shape, first), textOffset(shape, first + windows)];
    if (first === done && partDigest(readRange(TEXT_DRAFT_FILE, start, end - start)) === digest)
      done += windows;
  }
  truncateSync(TEXT_DRAFT_FILE, textOffset(shape, done));
  writeFileSync(TEXT_DRAFT_FILE, textHeader(shape, bareHex(worker.prepared.fingerprint)), { flag: 'r+' });
  syncPath('.');
  return done;
}

async function fillDraft(
  worker: CampaignWorker,
  sampler: Sampler,
  plan: TextPlan,
  from: number,
): Promise<void> {
  const { seqLen } = plan;
  for (let first = from; first < plan.windows;) {
    // Equal batches, since a small last one would take nearly as long as a full one.
    const left = plan.windows - first;
    const windows = Math.ceil(left / Math.ceil(left / sampler.capacity));
    const onPosition = (position: number) =>
      worker.progress(first * seqLen + windows * position, plan.windows * seqLen, 'token');
    const bytes = encodeWindows(plan, await writeBatch(sampler, plan, { first, windows, onPosition }));
    appendFileSync(TEXT_DRAFT_FILE, bytes, { flush: true });
    worker.record('written', { first, windows, digest: partDigest(bytes) });
    first += windows;
  }
}

export async function generateTeacherText(worker: CampaignWorker): Promise<void> {
  const { params } = worker;
  if (!params.generated) throw new RangeError('this campaign generates no text');
  const { model } = worker.readSource();
  const { vocab } = model.dimensions;
  const tokenizer = frozenTokenizer(worker);
  const { windows, seed } = params.generated;
  const text = { seqLen: params.seq_len, windows };
  const plan = { ...text, vocab, seed: BigInt(seed), openings: await tokeniseOpenings(tokenizer, vocab) };

  await checkEngine(worker);
  const done = resumeDraft(worker, plan);
  if (done < windows) {
    const sampler = await worker.engine.loadSampler(modelSource(model), text);
    await fillDraft(worker, sampler, plan, done).finally(() => sampler.close());
  }
  const result = { digest: await digestFile(TEXT_DRAFT_FILE), windows, openings: countOpenings(plan) };
  // The draft stays, since a kill before the seal sends the output to recovery/.
  copyFileSync(TEXT_DRAFT_FILE, TEXT_FILE, constants.COPYFILE_FICLONE);
  worker.record('generated', result);
}
