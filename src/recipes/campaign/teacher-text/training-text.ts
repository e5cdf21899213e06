/** The windows that a campaign trains on: those of its corpus, numbered from 0, and then the teacher's own. */
import { existsSync } from 'node:fs';
import { resolve } from 'node:path';
import { TritiumError } from '../../../errors.js';
import { digestFile } from '../../../platform/hashing/digest.js';
import { WindowSource } from '../data/windows.js';
import { readWindow } from '../formats/teacher-text.js';
import type { Model } from '../model/model.js';
import { TEXT_FILE } from '../rules/files.js';
import { preparedCorpus, type CampaignWorker } from '../stages/worker.js';

/** Reads the teacher's windows as they are needed, since there may be hundreds of millions of tokens. */
class Mixture extends WindowSource {
  constructor(
    seqLen: number,
    private readonly corpus: WindowSource | undefined,
    private readonly generated: { readonly path: string; readonly vocab: number; readonly windows: number },
  ) {
    super(seqLen, (corpus?.count ?? 0) + generated.windows);
  }

  at(index: number): number[] {
    const { corpus, generated, seqLen } = this;
    if (corpus && index < corpus.count) return corpus.at(index);
    return readWindow(generated.path, { ...generated, seqLen }, index - (corpus?.count ?? 0));
  }
}

export async function trainingText(worker: CampaignWorker, model: Model): Promise<WindowSource> {
  const { params } = worker;
  if (!params.generated) return preparedCorpus(worker, model, 'corpus');
  const path = resolve(TEXT_FILE);
  const { digest, windows } = worker.resultOf('generate-text', 'generated');
  if (!existsSync(path) || (await digestFile(path)) !== digest) {
    throw new TritiumError(
      'altered',
      `${path} is not what the teacher wrote; restore it, or start again with --fresh`,
    );
  }
  const corpus = params.corpus === undefined ? undefined : await preparedCorpus(worker, model, 'corpus');
  return new Mixture(params.seq_len, corpus, { path, vocab: model.dimensions.vocab, windows });
}
