import { createNativeEngine } from '../../campaign/engine/native.js';
import { Launch } from '../../campaign/stages/launch.js';
import { runStage } from '../../campaign/stages/run-stage.js';

export async function stage(name: string): Promise<void> {
  await runStage(name, Launch.fromEnvironment(createNativeEngine()));
}
