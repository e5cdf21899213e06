/** What the campaign's commands print: progress bars, warnings and results. */
import { once } from 'node:events';
import { createReadStream, statSync } from 'node:fs';
import { readRange } from '../../../formats/bytes.js';
import { formatBytes, printable } from '../../../views/format.js';
import { ProgressView } from '../../../views/progress.js';
import type { OnProgress } from '../data/teacher-cache.js';
import type { OnDownload } from '../model/hub.js';
import { closenessCells, type Closeness } from '../rules/comparison.js';

const view = new ProgressView(process.stderr);

/** Clears the progress bar however the work ends, so that an error gets its own line. */
export function withProgress<Result>(work: Promise<Result>): Promise<Result> {
  return work.finally(() => view.finish());
}

function advance(stage: string, done: number, total: number, unit: string): void {
  view.advance({ stage, done, total, unit }, Date.now());
  if (done === total) view.finish();
}

export function windowProgress(task: string): OnProgress {
  return (done, total) => advance(task, done, total, 'window');
}

export const downloadProgress: OnDownload = (file, bytes, total) => {
  const [done, all] = [Math.ceil(bytes / 1e6), Math.ceil(total / 1e6)];
  if (done < all || bytes === total) advance(`fetch ${file}`, done, all, 'MB');
};

const MAX_NAMED_FILES = 3;

/** Says which files of a folder were not read as text. */
export function warnSkipped(files: readonly string[]): void {
  const more = files.length > MAX_NAMED_FILES ? ` and ${files.length - MAX_NAMED_FILES} more` : '';
  const names = files.slice(0, MAX_NAMED_FILES).join(', ');
  console.error(printable(`skipped ${names}${more}; only texts and records with a text field are read`));
}

const TAIL_BYTES = 32_768;

interface Outcome {
  readonly artifact: { readonly path: string; readonly package_id: string; readonly physical_bytes: number };
  readonly evaluation: {
    readonly token_count: number;
    readonly source_fp_perplexity: number;
    readonly naive_salt_ptq: { readonly perplexity: number };
    readonly perplexity: number;
  };
  /** Only for the ladder. */
  readonly quantisation?: {
    readonly calibration: { readonly perplexity: number };
    readonly bits_per_weight: number;
    readonly perplexity_over_source: number;
  };
  readonly comparison?: Readonly<Record<'held_out' | 'general', Closeness | null>>;
}

/** Reads a completed report's last sections, skipping the step lists before them, which may be very long. */
export function readOutcome(report: string): Outcome {
  const tail = readRange(report, Math.max(0, statSync(report).size - TAIL_BYTES), TAIL_BYTES).toString();
  return JSON.parse(`{${tail.slice(tail.lastIndexOf('\n  "artifact": '))}`) as Outcome;
}

export async function printReport(path: string): Promise<void> {
  for await (const chunk of createReadStream(path)) {
    if (!process.stdout.write(chunk as Buffer)) await once(process.stdout, 'drain');
  }
  process.stdout.write('\n');
}

function comparisonLines({ held_out, general }: NonNullable<Outcome['comparison']>): string[] {
  const row = (name: string, cells: readonly string[]) =>
    `${name.padEnd(22)}${cells.map((cell) => cell.padStart(14)).join('')}`;
  const texts = Object.entries({ 'held-out text': held_out, 'general text': general });
  return [
    row('against the source', ['KL divergence', 'top-1 agrees', 'perplexity']),
    ...texts.flatMap(([name, figures]) => (figures ? [row(`  ${name}`, closenessCells(figures))] : [])),
  ];
}

export function outcomeText({ artifact, evaluation, quantisation, comparison }: Outcome): string {
  const row = (name: string, perplexity: number) =>
    `  ${name.padEnd(20)}${perplexity.toFixed(2).padStart(14)}`;
  return [
    `perplexity on ${evaluation.token_count} held-out tokens`,
    row('source', evaluation.source_fp_perplexity),
    row('naive quantisation', evaluation.naive_salt_ptq.perplexity),
    ...(quantisation ? [row('calibrated', quantisation.calibration.perplexity)] : []),
    row('distilled', evaluation.perplexity),
    ...(quantisation
      ? [
          `${quantisation.bits_per_weight.toFixed(2)} bits a weight, at ${quantisation.perplexity_over_source.toFixed(3)} times the source's perplexity`,
        ]
      : []),
    ...(comparison ? comparisonLines(comparison) : []),
    `artifact  ${artifact.path} (${formatBytes(artifact.physical_bytes)})`,
    `package   ${artifact.package_id}`,
  ].join('\n');
}
