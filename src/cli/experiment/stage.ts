import { Launch } from '../../experiment/stages/launch.js';
import { runStage } from '../../experiment/stages/run-stage.js';

export async function stage(name: string): Promise<void> {
  await runStage(name, Launch.fromEnvironment());
}
