/** Starts a stage or a service: prepare, commit the intent, anchor it, and only then hand over to the guard. */
import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { TritiumError } from '../../../errors.js';
import type { Command, FrozenService, FrozenStage } from '../../../events/frozen-plan.js';
import type { EventData } from '../../../events/vocabulary.js';
import { launchId, type LaunchOrder } from '../../../executors/executor.js';
import type { Jobs } from '../../../executors/slurm/jobs.js';
import { deviceLabels, forJob } from '../../../executors/slurm/sbatch.js';
import { chosenValues } from '../../../plan/freeze-select.js';
import type { FrozenSlurm } from '../../../executors/slurm/schema.js';
import { throughShell } from '../../../plan/shell/shell.js';
import { fill, fillCommand, type Lookup } from '../../../plan/templates.js';
import { contains, joinUntidied, pathIdentity } from '../../../platform/files/paths.js';
import { withUmask } from '../../../platform/files/umask.js';
import { packagePath } from '../../../platform/installation.js';
import type { ProcessSettings } from '../../../platform/os.js';
import { LAUNCH_VARIABLE } from '../../../platform/processes.js';
import { launchFiles } from '../../../platform/run-folder.js';
import { upstreamOf } from '../../../projections/run/ancestry.js';
import { refuseBackwardsClock, tickTo } from '../../../projections/run/budget.js';
import { sealedOutputs, type SealedOutput } from '../../../projections/run/evidence.js';
import { holdoutsOf } from '../../../projections/run/looks.js';
import { policyOf } from '../../../projections/run/policy.js';
import { openLaunches, type RunState } from '../../../projections/run/state.js';
import {
  bytecodeFolder,
  scrubbed,
  withStageModules,
  type Environment,
} from '../../../protocol/environment.js';
import { settingsPrefix, umaskOf } from '../../../protocol/process-settings.js';
import { resumeFileOf } from '../../../protocol/resume-file.js';
import { allowanceFor } from '../../../scheduler/allowance.js';
import { nextCharge } from '../../../scheduler/jobs.js';
import { findBash } from '../../admission/shell.js';
import type { RunContext } from '../../context.js';
import { checkInputs, checkOutputs } from '../../integrity/checks.js';
import type { InputChecks } from '../../integrity/input-checks.js';
import { aroundLinkTargets, movableOutputs, setAside } from '../../integrity/set-aside.js';
import type { Holdings } from '../locks.js';
import { freePort, LOOPBACK } from '../probe.js';
import { looksOf } from './select.js';

export interface LaunchContext extends RunContext {
  readonly holdings: Holdings;
  readonly jobs: Jobs;
  readonly inputChecks: InputChecks;
  readonly submitted: Environment;
  readonly processSettings: ProcessSettings | undefined;
  readonly onEnd: () => void;
}

type Intent = Pick<EventData<'launch.started'>, 'role' | 'name' | 'gpus' | 'port' | 'stamps'>;

/** Fills in what is known only at launch: this installation, the ports of services, and what was chosen. */
function launchLookup({ run, plan }: RunContext, port: number | null): Lookup {
  const values = new Map<string, string | string[]>([
    ['tritium', [process.execPath, packagePath('bin/tritium.js')]],
    ...chosenValues(run, plan),
  ]);
  for (const launch of openLaunches(run).filter(({ role }) => role === 'service')) {
    values
      .set(launch.name, `http://${LOOPBACK}:${String(launch.port)}`)
      .set(`${launch.name}.port`, String(launch.port));
  }
  if (port !== null) values.set('port', String(port));
  return (name) => values.get(name);
}

/** A job gets the submitter's settings as Slurm passes them on from sbatch. */
function wordsFor(context: LaunchContext, command: Command, lookup: Lookup, isJob = false): string[] {
  const { plan, submitted, processSettings } = context;
  const words = throughShell(plan, fillCommand(command, lookup, true), () => findBash(submitted));
  return isJob ? words : [...settingsPrefix(processSettings), ...words];
}

function environmentOf(run: RunState, base: Environment, own: Environment, lookup: Lookup): Environment {
  return {
    // A log is a file, for which Python holds its output back and loses it at a signal.
    PYTHONUNBUFFERED: '1',
    ...base,
    PYTHONPYCACHEPREFIX: bytecodeFolder(run),
    ...Object.fromEntries(
      Object.entries(own).map(([name, value]) => [name, fill(value, lookup, { last: true })]),
    ),
    PWD: run.folder,
    TRITIUM_RUN: run.id,
    TRITIUM_ATTEMPT: String(run.attempts.length),
    [LAUNCH_VARIABLE]: launchId(run, run.launchCount + 1),
  };
}

/** It does nothing when a pause or the deadline has come since the decision. `order` runs once the launch has a folder. */
function start(context: LaunchContext, intent: Intent, order: () => LaunchOrder, stage?: FrozenStage): void {
  const { run, plan, ledger, executor, jobs } = context;
  if (run.halting) return;
  const launch = run.launchCount + 1;
  const prepared = stage?.slurm
    ? jobs.prepare(launch, stage, stage.slurm as FrozenSlurm, settingsPrefix(context.processSettings))
    : executor.prepare(run, launch);
  try {
    const ordered = order();
    const now = context.clock();
    // What is left is not known until every job that has started or ended in the meantime is charged.
    if (nextCharge(run, plan, jobs.look(), now)) return;
    if (run.budget.terms.deadline !== null) refuseBackwardsClock(now, run.latestAt);
    ledger.append(run, tickTo(run, now.mono_ms), now.wall);
    const allowance = allowanceFor(run, plan, now.wall, stage);
    if (typeof allowance === 'string') return;
    const clock = { boot: now.boot, mono_ms: now.mono_ms };
    ledger.append(
      run,
      [
        ...(stage ? looksOf(context, stage, launch) : []),
        { type: 'launch.started', data: { ...intent, ...allowance, launch, clock } },
      ],
      now.wall,
    );
    ledger.anchor(run);
    const allowanceMs = allowance.allowance_ms ?? Infinity;
    prepared.start(ordered, { now, allowanceMs, graceMs: allowance.grace_ms }, context.onEnd);
  } finally {
    prepared.release();
  }
}

/** The launch's folder, log and records are made under the submitter's umask. */
function begin(context: LaunchContext, intent: Intent, order: () => LaunchOrder, stage?: FrozenStage): void {
  withUmask(umaskOf(context.processSettings), () => start(context, intent, order, stage));
}

/** An earlier stage may have made a link since the plan was checked. */
export function refuseEscapes({ run, plan }: RunContext, paths: readonly string[]): void {
  const escaping = paths.find((path) => !contains(run.folder, pathIdentity(path, run.folder)));
  if (!policyOf(plan).writesOutsideFolder && escaping !== undefined) {
    const target = pathIdentity(escaping, run.folder);
    throw new TritiumError(
      'input',
      `${escaping} leads out of the run's folder, to ${target}; remove the link`,
    );
  }
}

function clearTheWay(context: RunContext, stage: FrozenStage): void {
  const { run } = context;
  const written = [...stage.outputs.map(({ path }) => path), ...stage.keep];
  refuseEscapes(context, written.map(dirname));
  const stale = stage.keep.filter((path) => !run.kept.has(path));
  setAside(context, [...movableOutputs(stage), ...aroundLinkTargets(context, stale)]);
  for (const path of written) mkdirSync(dirname(joinUntidied(run.folder, path)), { recursive: true });
}

function gpuVariables(submitted: Environment, stage: FrozenStage, gpus: readonly string[]): Environment {
  if (stage.gpus === null || stage.slurm) return {};
  // nvidia-smi numbers devices by bus, and CUDA by speed unless told otherwise.
  const order: Environment =
    submitted.CUDA_VISIBLE_DEVICES === undefined ? { CUDA_DEVICE_ORDER: 'PCI_BUS_ID' } : {};
  return { ...order, CUDA_VISIBLE_DEVICES: gpus.join(',') };
}

/** A look cannot be taken back, so it waits for a check of everything that led to it. */
function outputsToCheck({ run, plan }: RunContext, stage: FrozenStage): SealedOutput[] {
  if (holdoutsOf(plan, stage).length > 0) return sealedOutputs(run);
  const known = run.altered.size > 0 ? sealedOutputs(run).filter(({ path }) => run.altered.has(path)) : [];
  return [...sealedOutputs(run, upstreamOf(plan, stage)), ...known];
}

export async function launchStage(
  context: LaunchContext,
  stage: FrozenStage,
  gpus: readonly string[],
): Promise<void> {
  const { run, holdings, submitted } = context;
  const locks = holdings.forGuard(stage);
  const stamps = await context.inputChecks.begin(stage);
  await checkInputs(context, stage.inputs);
  await checkOutputs(context, outputsToCheck(context, stage));
  withUmask(umaskOf(context.processSettings), () => clearTheWay(context, stage));

  const lookup = launchLookup(context, null);
  const filled = (command: Command): Command => wordsFor(context, command, lookup, stage.slurm !== undefined);
  const order = (): LaunchOrder => {
    const files = launchFiles(run, run.launchCount + 1);
    writeFileSync(files.spool, '');
    writeFileSync(files.resume, JSON.stringify(resumeFileOf(context, stage)));
    const base = environmentOf(
      run,
      stage.slurm ? forJob(submitted, stage.slurm as FrozenSlurm) : submitted,
      stage.env,
      lookup,
    );
    return {
      run: filled(stage.run),
      check: stage.check === null ? null : filled(stage.check),
      environment: {
        ...(policyOf(run).importsStageModules ? withStageModules(base) : base),
        ...gpuVariables(submitted, stage, gpus),
        TRITIUM_STAGE: stage.name,
        TRITIUM_EVENTS: files.spool,
        TRITIUM_RESUME: files.resume,
      },
      outputs: stage.outputs.map(({ path }) => path),
      locks,
      whileLocked: null,
    };
  };
  begin(
    context,
    {
      role: 'stage',
      name: stage.name,
      gpus: stage.slurm ? deviceLabels(stage.slurm as FrozenSlurm) : [...gpus],
      port: null,
      stamps,
    },
    order,
    stage,
  );
}

export async function launchService(context: LaunchContext, service: FrozenService): Promise<void> {
  const { run, holdings, submitted } = context;
  await checkInputs(context, run.inputs.keys());
  const port = await freePort();
  const lookup = launchLookup(context, port);
  const order = (): LaunchOrder => {
    holdings.need(run.launchCount + 1);
    return {
      run: wordsFor(context, service.run, lookup),
      check: null,
      environment: environmentOf(run, scrubbed(submitted, service, context.plan), service.env, lookup),
      outputs: [],
      locks: holdings.forGuard(),
      whileLocked: launchFiles(run, run.launchCount + 1).needLock,
    };
  };
  begin(context, { role: 'service', name: service.name, gpus: [], port, stamps: null }, order);
}
