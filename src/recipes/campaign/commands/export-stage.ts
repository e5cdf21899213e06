/** The worker of an export's one stage. */
import { resolve } from 'node:path';
import { Option, type Command } from 'commander';
import type { SpoolLine } from '../../../events/spool.js';
import { appendToSpool, fromDaemon, reportingRefusals } from '../../stage-worker.js';
import { exportContents, type ExportRequest } from '../export/export.js';
import { publishExport } from '../export/publish.js';
import { openModel } from '../model/open.js';
import { sum } from '../rules/tensors.js';
import { withExportFlags } from './flags.js';

/** Relative to the run's folder, which is beside the output and so on its file system. */
const DRAFT = 'draft';
const PROGRESS_LINES = 20;
const megabytes = (bytes: number) => Math.ceil(bytes / 1e6);

type StageOptions = Pick<ExportRequest, 'format' | 'output' | 'pad' | 'gpu'> & {
  readonly tokenizer?: string;
  readonly tokenizerVersion?: '2';
};

async function writeExport(
  model: string,
  { format, output, pad, gpu, tokenizer, tokenizerVersion }: StageOptions,
  emit: (line: SpoolLine) => void,
): Promise<void> {
  const opened = await openModel(model, () => undefined);
  const { files } = await exportContents({
    opened,
    tokenizerFolder: tokenizer,
    format,
    output,
    pad,
    gpu,
    tokenizerVersion: tokenizerVersion ? 2 : 1,
  });
  const total = sum(files.map(({ bytes }) => bytes));
  let [written, reported] = [0, 0];
  await publishExport(files, { draft: resolve(DRAFT), output: resolve(output) }, (bytes) => {
    written += bytes;
    if (written < total && written - reported < total / PROGRESS_LINES) return;
    reported = written;
    emit({ type: 'progress', done: megabytes(written), total: megabytes(total), unit: 'MB' });
  });
}

async function runExportStage(model: string, options: StageOptions): Promise<void> {
  const spool = fromDaemon('TRITIUM_EVENTS', 'tritium campaign export');
  const emit = (line: SpoolLine) => appendToSpool(spool, line);
  await reportingRefusals(emit, () => writeExport(model, options, emit));
}

export function define(command: Command): void {
  withExportFlags(command)
    .argument('<model>')
    .addOption(new Option('--tokenizer-version <n>').choices(['2']))
    .action(runExportStage);
}
