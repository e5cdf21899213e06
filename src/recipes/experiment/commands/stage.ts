import type { Command } from 'commander';
import { Launch } from '../stages/launch.js';
import { runStage } from '../stages/run-stage.js';

async function stage(name: string): Promise<void> {
  await runStage(name, Launch.fromEnvironment());
}

export function define(command: Command): void {
  command.argument('<name>').action(stage);
}
