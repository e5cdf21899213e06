import { join } from 'node:path';
import type { Command } from 'commander';
import { newPath, printResult, type JsonFlag } from '../../../cli/shared/io.js';
import { TritiumError } from '../../../errors.js';
import type { Submission } from '../../../events/frozen-plan.js';
import { makeFolder, readTextIfPresent, writeDurably } from '../../../platform/files/durable.js';
import { entryExists, pathIdentity } from '../../../platform/files/paths.js';
import { formatBytes } from '../../../views/format.js';
import type { ExportRequest, ExportSummary } from '../export/export.js';
import { withExportFlags } from './flags.js';
import { downloadProgress, withProgress } from './output.js';

interface ExportOptions extends JsonFlag, Pick<ExportRequest, 'format' | 'output' | 'pad' | 'gpu'> {
  readonly config?: string;
  readonly tokenizer?: string;
  readonly fresh?: boolean;
}

async function buildRequest(model: string | undefined, options: ExportOptions): Promise<ExportRequest> {
  const { readCampaign } = await import('../config/paths.js');
  const { findTokenizerFolder, openModel } = await import('../model/open.js');
  const paths = options.config === undefined ? undefined : readCampaign(options.config).paths;
  const given = model ?? paths?.artifact.path;
  if (given === undefined || (model !== undefined && paths))
    throw new TritiumError('input', 'name either an artifact or model, or a campaign with --config FILE');
  const opened = await openModel(given, downloadProgress);
  const lacksTokenizer = opened.kind === 'artifact' && !opened.model.tokenizer;
  const other = options.tokenizer ?? (lacksTokenizer ? paths?.model_dir.path : undefined);
  const tokenizerFolder = await findTokenizerFolder(opened, other, downloadProgress);
  const { format, pad, gpu } = options;
  return { opened, tokenizerFolder, format, pad, gpu, output: pathIdentity(options.output) };
}

/** Whether this same export is in progress, or has already written its output. */
async function hasStarted({ folder, source, source_text }: Submission, output: string): Promise<boolean> {
  if (readTextIfPresent(join(folder, source)) !== source_text) return false;
  if (entryExists(output)) return true;
  const { withReader } = await import('../../../client/ledger-reader.js');
  const state = await withReader((reader) => reader.newestIn([['folder', folder]])?.state);
  return state === 'queued' || state === 'running' || state === 'interrupted';
}

function summaryText(output: string, summary: ExportSummary): string {
  const { types, bytes, bits_per_weight: bits } = summary;
  const rows = types.map(
    (each) =>
      `  ${each.type.padEnd(6)}${String(each.tensors).padStart(5)} tensors${formatBytes(each.bytes).padStart(12)}  ${each.exact ? 'exact' : 'rounded'}`,
  );
  rows.push(...summary.differences.map((difference) => `  warning: ${difference}`));
  rows.push(...summary.advice.map((advice) => `  note: ${advice}`));
  return [`${output}  ${formatBytes(bytes)}, ${bits.toFixed(2)} bits a weight`, ...rows].join('\n');
}

async function exportModel(model: string | undefined, options: ExportOptions): Promise<void> {
  const { driveRun } = await import('../../../cli/shared/drive-run.js');
  const { checkDisk } = await import('../engine/disk.js');
  const { exportContents, exportSubmission, summariseExport } = await import('../export/export.js');
  const newest = await withProgress(buildRequest(model, options));
  const older = { ...newest, tokenizerVersion: 1 } as const;
  const request = (await hasStarted(exportSubmission(older), older.output)) ? older : newest;
  const { format, output } = request;
  const summary = summariseExport(request, await exportContents(request));
  const submission = exportSubmission(request);
  const isResuming = await hasStarted(submission, output);
  if (!isResuming) {
    newPath(options.output);
    checkDisk([{ what: 'the export', path: output, bytes: summary.bytes }], 'choose another --output');
    makeFolder(submission.folder);
    writeDurably(join(submission.folder, submission.source), submission.source_text);
  }
  const { id } = await driveRun(submission, { fresh: options.fresh ?? !isResuming });
  printResult(options, { run: id, format, output, ...summary }, () => summaryText(options.output, summary));
}

export const examples = [
  'campaign export whale/model.gguf --format gguf --output whale.gguf',
  'campaign export --config campaign.json --format hf --output whale-hf',
];

export function define(command: Command): void {
  withExportFlags(command)
    .argument('[model]', 'an artifact or other GGUF file, a model folder or a hub name')
    .option('--config <file>', "export this campaign's artifact")
    .option('--fresh', 'start a new run for this output; the old one stays in the ledger')
    .action(exportModel);
}
