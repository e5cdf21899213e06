/** The worker of an export's one stage. */
import { resolve } from 'node:path';
import type { Command } from 'commander';
import type { SpoolLine } from '../../../events/spool.js';
import { appendToSpool, fromDaemon, reportingRefusals } from '../../stage-worker.js';
import { exportContents, type ExportRequest } from '../export/export.js';
import { publishExport } from '../export/publish.js';
import { readSubject } from '../model/open.js';
import { sum } from '../rules/tensors.js';
import { withExportFlags } from './flags.js';

/** In the run's folder, which lies beside the output. */
const DRAFT = 'draft';
const PROGRESS_LINES = 20;
const MEGABYTE = 1e6;

export type StageOptions = Pick<ExportRequest, 'format' | 'output'> & { readonly tokenizer?: string };

async function writeExport(
  model: string,
  { format, output, tokenizer }: StageOptions,
  say: (line: SpoolLine) => void,
): Promise<void> {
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
}

async function runExportStage(model: string, options: StageOptions): Promise<void> {
  const spool = fromDaemon('TRITIUM_EVENTS', 'tritium campaign export');
  const say = (line: SpoolLine) => appendToSpool(spool, line);
  await reportingRefusals(say, () => writeExport(model, options, say));
}

export function define(command: Command): void {
  withExportFlags(command).argument('<model>').action(runExportStage);
}
