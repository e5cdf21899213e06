/** Second passes over a campaign's metrics, which leave out what a crash or a rewind made void. */
import type { LedgerEvent } from '../../../events/vocabulary.js';
import { stageFacts, type CampaignFacts, type Segment } from './facts.js';
import type { StepValues, ValidationValues } from './records.js';

export interface Committed<Values> {
  readonly step: number;
  readonly segment: Segment;
  readonly values: Values;
}

function* committedMetrics(
  facts: CampaignFacts,
  events: Iterable<LedgerEvent>,
): Generator<Committed<object>> {
  const byLaunch = new Map(stageFacts(facts, 'train').segments.map((segment) => [segment.launch, segment]));
  for (const event of events) {
    if (event.type !== 'stage.metric') continue;
    const { launch, step, values } = event.data;
    const segment = byLaunch.get(launch);
    if (segment && step !== null && step <= segment.completed_step) yield { step, segment, values };
  }
}

/** The steps that the final state of the weights came from. */
export function* committedSteps(
  facts: CampaignFacts,
  events: Iterable<LedgerEvent>,
): Generator<Committed<StepValues>> {
  for (const metric of committedMetrics(facts, events)) {
    if (!('validation_perplexity' in metric.values)) yield metric as Committed<StepValues>;
  }
}

/** A launch that resumes at a step which is due for validation repeats it. The first one counts. */
export function* committedValidations(
  facts: CampaignFacts,
  events: Iterable<LedgerEvent>,
): Generator<Committed<ValidationValues>> {
  let previous: number | undefined;
  for (const metric of committedMetrics(facts, events)) {
    const { step, segment, values } = metric;
    if (!('validation_perplexity' in values)) continue;
    if (step === previous && step === segment.resumed_from_step) continue;
    previous = step;
    yield metric as Committed<ValidationValues>;
  }
}
