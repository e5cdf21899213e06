/** A campaign's part of the HTML report: its perplexities and its artifact's size. */
import type { StageRecord } from '../../projections/history/report-history.js';
import { formatBytes } from '../../views/format.js';
import { html, type Markup } from '../../views/report/html.js';
import { meter, table, type Fact, type ReportedRun } from '../../views/report/parts.js';
import type { RecipeView } from '../recipe.js';
import { typeTotals } from './rules/blocks/sizes.js';
import { studentShape } from './rules/derived.js';
import { closenessCells, closenessOn } from './rules/comparison.js';
import { SCORING_STAGES } from './rules/facts.js';
import { bitsPerWeight } from './rules/ladder.js';
import {
  COMPARED_TEXTS,
  blockAllocation,
  type CampaignRecord,
  type Evaluation,
  type RecordKind,
} from './rules/records.js';

/** Returns the scores so far, from the source's to the artifact's, and the artifact's size. */
function campaignResults(records: readonly StageRecord[]) {
  const ofKind = <Kind extends RecordKind>(kind: Kind) =>
    records.filter((record) => record.kind === kind).map(({ data }) => data as CampaignRecord<Kind>);
  const [prepared, artifact] = [ofKind('prepared').at(-1), ofKind('artifact').at(-1)];
  const latestScore = (name: string) => ofKind('score').findLast(({ evaluation }) => evaluation === name);
  const tensorBytes = artifact?.tensor_bytes;
  const allocation = blockAllocation(ofKind('calibrated').at(-1));
  return {
    types: prepared && allocation ? typeTotals(studentShape(prepared), allocation) : [],
    scores: Object.keys(SCORING_STAGES).flatMap((name) => latestScore(name) ?? []),
    source: latestScore('source-fp'),
    compared: COMPARED_TEXTS.flatMap((text) => {
      const figures = closenessOn(text, ofKind('comparison'));
      return figures ? [{ text, figures }] : [];
    }),
    scoredTokens: prepared?.digests.evaluation_corpus_file ? 'held-out tokens' : 'tokens of general text',
    hubModel: prepared?.hub_model,
    artifactBytes: artifact?.physical_bytes,
    bitsPerWeight: prepared && tensorBytes ? bitsPerWeight(tensorBytes, studentShape(prepared)) : undefined,
  };
}

const MODELS: Record<Evaluation, string> = {
  'source-fp': 'Source',
  'grown-fp': 'Grown',
  'naive-salt-ptq': 'Naive quantisation',
  calibrated: 'Calibrated',
  'training-salt-artifact': 'Distilled',
};

function decimals(value: number, places: number): string {
  return value.toLocaleString('en', { minimumFractionDigits: places, maximumFractionDigits: places });
}

function headline({ history }: ReportedRun): Fact[] {
  const { scores, source, bitsPerWeight } = campaignResults(history.results);
  const metrics = scores.toReversed().map((score) => ({
    name: `${MODELS[score.evaluation]} perplexity`,
    value: decimals(score.perplexity, 2),
    ...(score.evaluation === 'training-salt-artifact' && { cost: score.perplexity }),
    detail:
      source && score !== source && `${decimals(score.perplexity / source.perplexity, 3)}× the source's`,
  }));
  return bitsPerWeight === undefined
    ? metrics
    : [...metrics, { name: 'Bits a weight', value: decimals(bitsPerWeight, 2) }];
}

const TEXTS = { 'held-out': 'Held-out text', general: 'General text' };

function comparisonTable({
  compared,
  artifactBytes,
}: ReturnType<typeof campaignResults>): Markup | undefined {
  if (compared.length === 0) return undefined;
  const size = artifactBytes !== undefined && formatBytes(artifactBytes);
  const rows = compared.map(({ text, figures }) => [TEXTS[text], ...closenessCells(figures), size]);
  return table(
    ['Against the source', 'KL divergence', 'Top-1 agreement', 'Perplexity', 'File'],
    rows,
    'figures',
  );
}

function typeTable({ types }: ReturnType<typeof campaignResults>): Markup | undefined {
  if (types.length === 0) return undefined;
  const rows = types.map(({ type, matrices, weights, bytes }) => [
    type,
    decimals(matrices, 0),
    decimals(weights, 0),
    decimals((8 * bytes) / weights, 2),
    formatBytes(bytes),
  ]);
  return table(['Block type', 'Matrices', 'Weights', 'Bits a weight', 'Size'], rows, 'figures');
}

function results({ history }: ReportedRun): Markup | undefined {
  const found = campaignResults(history.results);
  const { scores, source, hubModel, artifactBytes, bitsPerWeight } = found;
  const [first] = scores;
  if (!first) return undefined;
  const worst = Math.max(...scores.map(({ perplexity }) => perplexity));
  const rows = scores.map(({ evaluation, perplexity }) => [
    MODELS[evaluation],
    meter(Math.log(perplexity) / Math.log(worst), evaluation === 'training-salt-artifact' ? '' : 'muted'),
    decimals(perplexity, 2),
    source && `${decimals(perplexity / source.perplexity, 3)}×`,
  ]);
  const bits = bitsPerWeight === undefined ? '' : `, at ${decimals(bitsPerWeight, 2)} bits a weight`;
  return html`${table(['Model', '', 'Perplexity', 'Of source'], rows, 'figures')}
    <p class="note">
      On ${decimals(first.token_count, 0)} ${found.scoredTokens}. Lower is better, and the bars are
      logarithmic.
      ${artifactBytes !== undefined && `The artifact takes ${formatBytes(artifactBytes)}${bits}.`}
      ${hubModel && `The source is ${hubModel.name}, at commit ${hubModel.commit}.`}
    </p>
    ${comparisonTable(found)} ${typeTable(found)}`;
}

export const campaignView: RecipeView = {
  resultKinds: ['prepared', 'calibrated', 'score', 'artifact', 'comparison'],
  headline,
  results,
};
