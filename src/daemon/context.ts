import type { FrozenPlan } from '../events/frozen-plan.js';
import { EvidenceScanner } from '../evidence/comparison.js';
import { inputRules } from '../evidence/filters/input-filter.js';
import type { Executors } from '../executors/index.js';
import type { Ledger } from '../ledger/ledger.js';
import type { Clock } from '../platform/clock.js';
import type { DigestCache } from '../platform/hashing/digest-cache.js';
import { workingTree } from '../platform/run-folder.js';
import { planOf } from '../projections/run/rules.js';
import type { RunState } from '../projections/run/state.js';
import type { RulesByRecipe } from '../recipes/recipe.js';
import type { Log } from './log.js';
import type { DevicePool } from './run/devices.js';
import type { SettingsFile } from './settings-file.js';

/** The effects that are handed to the daemon's parts. */
export interface Context {
  readonly ledger: Ledger;
  readonly clock: Clock;
  readonly cache: DigestCache;
  readonly executors: Executors;
  readonly devices: DevicePool;
  readonly settings: SettingsFile;
  readonly log: Log;
  readonly recipes: RulesByRecipe;
}

/** The context of one run under its current plan. */
export interface RunContext extends Context {
  readonly run: RunState;
  readonly plan: FrozenPlan;
  /** Measures in the run's folder. */
  readonly scanner: EvidenceScanner;
  /** Measures the inputs where the user edits them. */
  readonly workingTreeScanner: EvidenceScanner;
  /** Measures the inputs in any other folder. */
  readonly scannerIn: (folder: string) => EvidenceScanner;
}

export function forRun(context: Context, run: RunState): RunContext {
  const { ledger, clock, cache, executors, devices, settings, log, recipes } = context;
  const plan = planOf(run, ledger.store.blobs.json);
  const scannerIn = (folder: string): EvidenceScanner =>
    new EvidenceScanner(folder, inputRules(ledger.state, run, plan), cache, {
      run,
      blobs: ledger.store.blobs,
    });
  const scanner = scannerIn(run.folder);
  return {
    ledger,
    clock,
    cache,
    executors,
    devices,
    settings,
    log,
    recipes,
    run,
    plan,
    scanner,
    scannerIn,
    workingTreeScanner: plan.own_folder ? scannerIn(workingTree(run, plan)) : scanner,
  };
}
