import { campaignFigures, campaignView } from '../../recipes/campaign/view.js';
import { experimentFigures, experimentView } from '../../recipes/experiment/view.js';
import type { Markup } from './html.js';
import type { Fact } from './parts.js';
import type { ReportedRun } from './reported-run.js';
import { selectionFigures, selectionView } from './results-selection.js';

interface Results {
  /** The chief one comes first. */
  readonly figures: (run: ReportedRun) => Fact[];
  readonly view: (run: ReportedRun) => Markup | undefined;
}

const OF_RECIPES = new Map<string | null, Results>([
  ['campaign', { figures: campaignFigures, view: campaignView }],
  ['experiment', { figures: experimentFigures, view: experimentView }],
]);

export function resultsOf({ plan }: ReportedRun): Results {
  return OF_RECIPES.get(plan.recipe) ?? { figures: selectionFigures, view: selectionView };
}
