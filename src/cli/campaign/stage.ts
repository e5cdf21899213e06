import { withEngine } from '../../campaign/engine/choice.js';
import { engineOfStage } from '../../campaign/placement.js';
import { Launch } from '../../campaign/stages/launch.js';
import { runStage } from '../../campaign/stages/run-stage.js';
import { campaignParams } from '../../events/campaign/params.js';
import { openStageLink } from '../../platform/stage-link.js';

export async function stage(name: string): Promise<void> {
  const { resume, spool } = openStageLink('tritium campaign run --config FILE');
  const choice = engineOfStage(name, campaignParams.parse(resume.params).engine);
  await withEngine({ engine: choice, environment: process.env }, (engine) =>
    runStage(name, new Launch(engine, resume, spool)),
  );
}
