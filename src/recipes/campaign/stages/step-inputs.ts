/** What the engine is given for each step: its rate, its windows, and where the teacher's rows for them are. */
import { readFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { TritiumError } from '../../../errors.js';
import { digestOf } from '../../../proofs/chain.js';
import type { StepInput, StepWindow } from '../engine/engine.js';
import { windowOffset } from '../formats/teacher-cache.js';
import { learningRate, windowOrder } from '../rules/schedule.js';
import { WINDOW_DIGESTS_FILE } from '../run-folder.js';
import type { Windows } from '../windows.js';
import type { CampaignWorker } from './launch.js';

function readWindowDigests(worker: CampaignWorker): string[] {
  const bytes = readFileSync(WINDOW_DIGESTS_FILE);
  const sealed = worker.need('prepare').outputs.find(({ path }) => path === WINDOW_DIGESTS_FILE);
  if (digestOf(bytes) === sealed?.digest) return bytes.toString().split('\n');
  throw new TritiumError(
    'altered',
    `${resolve(WINDOW_DIGESTS_FILE)} has changed; restore it, or start again with --fresh`,
  );
}

function teacherRows(worker: CampaignWorker): (window: number) => StepWindow['teacher'] {
  const { seq_len: seqLen, teacher_cache: path } = worker.params;
  if (path === undefined) return () => null;
  const { source, windows, teacher_samples: samples } = worker.resultOf('prepare', 'prepared');
  const cache = { seqLen, vocab: source.vocab, windows, samples };
  const digests = readWindowDigests(worker);
  return (window) => ({ path, offset: windowOffset(cache, window), digest: digests[window] ?? '' });
}

export function stepInputs(worker: CampaignWorker, corpus: Windows): (step: number) => StepInput {
  const rowsOf = teacherRows(worker);
  const windowsOf = windowOrder(worker.params, corpus.count);
  return (step) => ({
    step,
    lr: learningRate(worker.params, step),
    windows: windowsOf(step).map((window) => ({ tokens: corpus.at(window), teacher: rowsOf(window) })),
  });
}
