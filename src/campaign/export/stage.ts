/** The worker of an export's one stage. */
import { appendFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { expectedFailure, TritiumError } from '../../events/errors.js';
import type { SpoolLine } from '../../events/spool.js';
import { sum } from '../../projections/campaign/tensors.js';
import { readSubject } from '../subject.js';
import { exportContents, type ExportRequest } from './export.js';
import { publishExport } from './publish.js';

/** In the run's folder, which lies beside the output. */
const DRAFT = 'draft';
const PROGRESS_LINES = 20;
const MEGABYTE = 1e6;

export type StageOptions = Pick<ExportRequest, 'format' | 'output'> & { readonly tokenizer?: string };

export async function runExportStage(
  model: string,
  { format, output, tokenizer }: StageOptions,
): Promise<void> {
  const spool = process.env.TRITIUM_EVENTS;
  if (!spool)
    throw new TritiumError('input', 'only the daemon starts a stage; use `tritium campaign export`');
  const say = (line: SpoolLine) => appendFileSync(spool, `${JSON.stringify(line)}\n`);
  try {
    const subject = await readSubject(model, () => undefined);
    const { files } = await exportContents({ subject, tokenizerFolder: tokenizer, format, output });
    const total = sum(files.map(({ bytes }) => bytes));
    let [written, said] = [0, 0];
    await publishExport(files, { draft: resolve(DRAFT), output: resolve(output) }, (bytes) => {
      written += bytes;
      if (written < total && written - said < total / PROGRESS_LINES) return;
      said = written;
      say({
        type: 'progress',
        done: Math.ceil(written / MEGABYTE),
        total: Math.ceil(total / MEGABYTE),
        unit: 'MB',
      });
    });
  } catch (error) {
    const failure = expectedFailure(error);
    if (failure?.kind === 'input' || failure?.kind === 'altered')
      say({ type: 'refusal', kind: failure.kind, message: failure.message });
    throw error;
  }
}
