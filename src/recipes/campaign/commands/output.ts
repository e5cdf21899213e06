/** What the campaign's commands print: progress bars, warnings and results. */
import { once } from 'node:events';
import { createReadStream, statSync } from 'node:fs';
import { readRange } from '../../../formats/bytes.js';
import { namesText } from '../../../projections/history/enforcement.js';
import { formatBytes, printable } from '../../../views/format.js';
import { ProgressView } from '../../../views/progress.js';
import type { OnProgress } from '../data/teacher-cache.js';
import type { OnDownload } from '../model/hub.js';
import type { TypeTotal } from '../rules/blocks/sizes.js';
import { Q2_0_CAVEAT } from '../rules/blocks/types.js';
import { closenessCells, type Closeness } from '../rules/comparison.js';
import type { Widths } from '../rules/records.js';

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

/** Says which files of a folder were not read as text. */
export function warnSkipped(files: readonly string[]): void {
  console.error(printable(`skipped ${namesText(files)}; only texts and records with a text field are read`));
}

const TAIL_BYTES = 32_768;

interface Outcome {
  readonly artifact: { readonly path: string; readonly package_id: string; readonly physical_bytes: number };
  readonly evaluation: {
    /** Null if the general text stands in for held-out text. */
    readonly corpus_path: string | null;
    readonly token_count: number;
    readonly source_fp_perplexity: number;
    /** Absent for blocks. */
    readonly naive_salt_ptq?: { readonly perplexity: number };
    readonly perplexity: number;
  };
  /** Absent for absmean. */
  readonly quantisation?: {
    readonly kind: 'ladder' | 'blocks';
    readonly calibration: {
      readonly perplexity: number;
      readonly types?: readonly TypeTotal[];
      readonly padded_widths?: Widths | null;
    };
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

function typeLines({
  types,
  padded_widths: widths,
}: NonNullable<Outcome['quantisation']>['calibration']): string[] {
  if (!types) return [];
  const sizes = types.map(({ type, bytes }) => `${type} ${formatBytes(bytes)}`);
  const needsNewBuild = types.some(({ type }) => type === 'Q2_0');
  return [
    `types     ${sizes.join(', ')}`,
    ...(needsNewBuild ? [`warning   ${Q2_0_CAVEAT}; a larger size avoids it`] : []),
    ...(widths
      ? [`padded    with zeros, to widths of ${widths.hidden} and ${widths.intermediate} in the MLP`]
      : []),
  ];
}

export function outcomeText({ artifact, evaluation, quantisation, comparison }: Outcome): string {
  const { naive_salt_ptq: naive } = evaluation;
  const row = (name: string, perplexity: number) =>
    `  ${name.padEnd(20)}${perplexity.toFixed(2).padStart(14)}`;
  return [
    `perplexity on ${evaluation.token_count} ${evaluation.corpus_path === null ? 'tokens of general text' : 'held-out tokens'}`,
    row('source', evaluation.source_fp_perplexity),
    ...(naive ? [row('naive quantisation', naive.perplexity)] : []),
    ...(quantisation ? [row('calibrated', quantisation.calibration.perplexity)] : []),
    row('distilled', evaluation.perplexity),
    ...(quantisation
      ? [
          `${quantisation.bits_per_weight.toFixed(2)} bits a weight, at ${quantisation.perplexity_over_source.toFixed(3)} times the source's perplexity`,
        ]
      : []),
    ...(comparison ? comparisonLines(comparison) : []),
    ...(quantisation ? typeLines(quantisation.calibration) : []),
    `artifact  ${artifact.path} (${formatBytes(artifact.physical_bytes)})`,
    `package   ${artifact.package_id}`,
  ].join('\n');
}
