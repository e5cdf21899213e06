import { withEngine } from '../../campaign/engine/choice.js';
import { engineOfStage } from '../../campaign/placement.js';
import { Launch, readLaunchFiles } from '../../campaign/stages/launch.js';
import { runStage } from '../../campaign/stages/run-stage.js';
import { campaignParams } from '../../events/campaign/params.js';

export async function stage(name: string): Promise<void> {
  const { resume, spool } = readLaunchFiles();
  const choice = engineOfStage(name, campaignParams.parse(resume.params).engine);
  await withEngine({ engine: choice, environment: process.env }, (engine) =>
    runStage(name, new Launch(engine, resume, spool)),
  );
}
