import { join } from 'node:path';
import type { Command } from 'commander';
import { driveRun } from '../../../cli/shared/drive-run.js';
import { newPath } from '../../../cli/shared/new-path.js';
import { printResult, type JsonFlag } from '../../../cli/shared/output.js';
import { withReader } from '../../../client/ledger-reader.js';
import { TritiumError } from '../../../errors.js';
import type { Submission } from '../../../events/frozen-plan.js';
import { makeFolder, readTextIfPresent, writeDurably } from '../../../platform/files/durable.js';
import { entryExists, pathIdentity } from '../../../platform/files/paths.js';
import { formatBytes } from '../../../views/format.js';
import { readCampaign } from '../config/submission.js';
import { checkDisk } from '../engine/capacity.js';
import {
  exportContents,
  exportSubmission,
  summaryOf,
  type ExportRequest,
  type ExportSummary,
} from '../export/export.js';
import { readSubject, tokenizerFolderOf } from '../model/open.js';
import { withExportFlags } from './flags.js';
import { downloadProgress, withProgress } from './output.js';

interface ExportOptions extends JsonFlag, Pick<ExportRequest, 'format' | 'output'> {
  readonly config?: string;
  readonly tokenizer?: string;
  readonly fresh?: boolean;
}

async function requestOf(model: string | undefined, options: ExportOptions): Promise<ExportRequest> {
  const places = options.config === undefined ? undefined : readCampaign(options.config).places;
  const given = model ?? places?.artifact.path;
  if (given === undefined || (model !== undefined && places))
    throw new TritiumError('input', 'name either an artifact or model, or a campaign with --config FILE');
  const subject = await readSubject(given, downloadProgress);
  const lacksTokenizer = subject.kind === 'artifact' && !subject.model.tokenizer;
  const other = options.tokenizer ?? (lacksTokenizer ? places?.model_dir.path : undefined);
  const tokenizerFolder = await tokenizerFolderOf(subject, other, downloadProgress);
  return { subject, tokenizerFolder, format: options.format, output: pathIdentity(options.output) };
}

/** Whether this very export is under way, or has made what is at its output. */
async function hasBegun({ folder, source, source_text }: Submission, output: string): Promise<boolean> {
  if (readTextIfPresent(join(folder, source)) !== source_text) return false;
  if (entryExists(output)) return true;
  const runs = await withReader((reader) => reader.status().runs);
  const state = runs.findLast((run) => run.folder === folder)?.state;
  return state === 'queued' || state === 'running' || state === 'interrupted';
}

function summaryText(output: string, { types, bytes, bits_per_weight: bits }: ExportSummary): string {
  const rows = types.map(
    (each) =>
      `  ${each.type.padEnd(6)}${String(each.tensors).padStart(5)} tensors${formatBytes(each.bytes).padStart(12)}  ${each.exact ? 'exact' : 'rounded'}`,
  );
  return [`${output}  ${formatBytes(bytes)}, ${bits.toFixed(2)} bits a weight`, ...rows].join('\n');
}

async function exportModel(model: string | undefined, options: ExportOptions): Promise<void> {
  const request = await withProgress(requestOf(model, options));
  const { format, output } = request;
  const summary = summaryOf(request, await exportContents(request));
  const submission = exportSubmission(request);
  const goesOn = await hasBegun(submission, output);
  if (!goesOn) {
    newPath(options.output);
    checkDisk([{ what: 'the export', path: output, bytes: summary.bytes }], 'choose another --output');
    makeFolder(submission.folder);
    writeDurably(join(submission.folder, submission.source), submission.source_text);
  }
  const { id } = await driveRun(submission, { fresh: options.fresh ?? !goesOn });
  printResult(options, { run: id, format, output, ...summary }, () => summaryText(options.output, summary));
}

export const examples = [
  'campaign export whale/model.gguf --format gguf --output whale.gguf',
  'campaign export --config campaign.json --format hf --output whale-hf',
];

export function define(command: Command): void {
  withExportFlags(command)
    .argument('[model]', 'an artifact, a model folder or a hub name')
    .option('--config <file>', "export this campaign's artifact")
    .option('--fresh', 'start a new run for this output; the old one stays in the ledger')
    .action(exportModel);
}
