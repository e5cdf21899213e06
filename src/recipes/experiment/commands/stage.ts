import { Launch } from '../stages/launch.js';
import { runStage } from '../stages/run-stage.js';

export async function stage(name: string): Promise<void> {
  await runStage(name, Launch.fromEnvironment());
}
