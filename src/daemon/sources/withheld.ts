/** Finds the holdouts that a launch is not given, and all the places at which it could read them. */
import { gitObjectsHolding } from '../../environment/probe.js';
import type { FrozenStage } from '../../events/frozen-plan.js';
import { joinUnnormalised, pathIdentity } from '../../platform/files/paths.js';
import { workingTree } from '../../platform/run-folder.js';
import { frozenHoldouts, stageHoldouts } from '../../projections/run/looks.js';
import type { RunContext } from '../context.js';
import { holdoutAliases } from './hidden.js';

export class WithheldHoldouts {
  private readonly aliases = new Map<string, string[]>();

  constructor(private readonly context: RunContext) {}

  /** With no stage, the launch is a service's, which is given no holdout. */
  async from(stage: FrozenStage | undefined): Promise<{ path: string; places: string[] }[]> {
    const { run, plan } = this.context;
    const given = stage ? stageHoldouts(plan, stage) : [];
    const withheld = [];
    for (const holdout of frozenHoldouts(run, plan).filter(({ path }) => !given.includes(path))) {
      const { path } = holdout;
      const aliases = this.aliases.get(path) ?? holdoutAliases(this.context, holdout);
      this.aliases.set(path, aliases);
      const places = [pathIdentity(joinUnnormalised(workingTree(run, plan), path)), ...aliases];
      // Git is asked for each launch, since the user may commit the holdout while the run is under way.
      withheld.push({ path, places: [...places, ...(await gitObjectsHolding(places))] });
    }
    return withheld;
  }
}
