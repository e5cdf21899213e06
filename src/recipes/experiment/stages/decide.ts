/** Ties the daemon's choice to the chosen model's digest, in the file that the TEST suites and the summary cite. */
import { writeJson } from '../files.js';
import { SELECTION_FILE } from '../rules/layout.js';
import type { Launch } from './launch.js';
import { modelOf, sealedSelection } from './specify.js';

export function decide(launch: Launch): void {
  const { step, accepted, ...choice } = sealedSelection(launch);
  writeJson(SELECTION_FILE, {
    selected: modelOf(launch, 'candidate'),
    selected_step: step,
    dev_acceptance: accepted,
    plan_sha256: launch.params.plan.evaluation_plan_sha256,
    ...choice,
  });
}
