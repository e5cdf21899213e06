/** The small plan and the small campaign that are broken, and what must be the same after each break. */
import { planSubmission } from '../../dist/plan/load.js';
import { readCampaign } from '../../dist/recipes/campaign/config/paths.js';
import { campaignSubmission } from '../../dist/recipes/campaign/config/submission.js';
import { familyCampaign } from '../recipes/campaign/campaign-folder.js';
import { given, say, sha256 } from '../support/plans.js';

/** A stage must sync what it reports as a checkpoint. */
function checkpoint(step) {
  const path = `kept/${step}`;
  const line = { type: 'checkpoint', step, files: [{ path, digest: sha256(`${step}\n`) }] };
  return `grep -q '"step":${step}' "$TRITIUM_RESUME" || { echo ${step} > ${path}; sync ${path} kept .; ${say(line)}; }`;
}

const PLAN = {
  // The injector cannot see what bash writes, since that goes through stdio.
  shell: ['sh', '-c'],
  budget: '1h',
  inputs: ['data'],
  stages: {
    prepare: { run: 'read -r text < data; echo "$text" > tokens', outputs: ['tokens'] },
    train: {
      run: `set -e; mkdir -p kept model; grep -q '"step":2' "$TRITIUM_RESUME" || ${checkpoint(1)}; ${checkpoint(2)}; echo weights > model/weights`,
      keep: ['kept'],
      keep_checkpoints: 1,
      outputs: ['model'],
    },
  },
};

/** It runs in a folder of its own. */
const VARIANT = {
  shell: ['sh', '-c'],
  inputs: ['src'],
  stages: {
    join: {
      run: 'for f in src/data src/lib/more notes; do read -r a < $f; echo $a; done > out',
      outputs: ['out'],
    },
  },
};

/** Each makes a sandbox. `varies` names the files whose bytes may differ, and `summary` gives what lasts of them. */
export const SUBJECTS = {
  plan: {
    make: (t) => given(t, PLAN, { data: 'text\n' }),
    submission: (box) => planSubmission(box.path('plan.yaml')),
    varies: /^$/,
    summary: () => null,
  },
  variant: {
    make: (t) => given(t, VARIANT, { 'src/data': 'text\n', 'src/lib/more': 'more\n', notes: 'linked\n' }),
    submission: (box) => planSubmission(box.path('plan.yaml'), { as: 'a' }),
    varies: /^$/,
    summary: () => null,
  },
  campaign: {
    make: (t) => familyCampaign(t, 'llama', { steps: 2, checkpoint_every: 1, keep_checkpoints: 1 }),
    submission: (box) => campaignSubmission(readCampaign(box.path('campaign.json'))),
    varies: /^report\.json$/,
    summary(box) {
      const { artifact, evaluation, step_losses, completed_step } = box.report();
      return [artifact.package_id, evaluation.perplexity, step_losses, completed_step];
    },
  },
};
