/** Starts a stage or a service: prepare, commit the intent, anchor it, and only then hand over to the executor. */
import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { TritiumError } from '../../../errors.js';
import type { Command, FrozenPlan, FrozenService, FrozenStage } from '../../../events/frozen-plan.js';
import type { Draft, EventData } from '../../../events/vocabulary.js';
import { launchId, type LaunchLimits, type LaunchOrder } from '../../../executors/executor.js';
import { findExecutor } from '../../../executors/index.js';
import { chosenValues } from '../../../plan/freeze-select.js';
import { throughShell } from '../../../plan/shell/shell.js';
import { fill, fillCommand, type Lookup } from '../../../plan/templates.js';
import { contains, joinUnnormalised, pathIdentity } from '../../../platform/files/paths.js';
import { withUmask } from '../../../platform/files/umask.js';
import { packagePath } from '../../../platform/installation.js';
import type { ProcessSettings } from '../../../platform/os.js';
import { LAUNCH_VARIABLE } from '../../../platform/processes.js';
import { launchFiles } from '../../../platform/run-folder.js';
import { refuseBackwardsClock, tickTo } from '../../../projections/run/budget.js';
import { sealedOutputs, type SealedOutput } from '../../../projections/run/evidence.js';
import { stageHoldouts } from '../../../projections/run/looks.js';
import { placementOf, runsAsJob } from '../../../projections/run/placement.js';
import { policyOf } from '../../../projections/run/policy.js';
import { upstreamOf } from '../../../projections/run/rules.js';
import { openLaunches } from '../../../projections/run/state.js';
import {
  filterVariables,
  serviceEnvironment,
  withStageModules,
  type Environment,
} from '../../../protocol/environment.js';
import { settingsPrefix, umaskOf } from '../../../protocol/process-settings.js';
import { buildResumeFile } from '../../../protocol/resume-file.js';
import { allowanceFor, reservedMs } from '../../../scheduler/allowance.js';
import { nextCharge } from '../../../scheduler/jobs.js';
import { findBash } from '../../admission/requirements.js';
import type { RunContext } from '../../context.js';
import type { EnvironmentWatch } from '../../environment/watch.js';
import { checkInputs, checkOutputs } from '../../integrity/checks.js';
import type { InputChecks } from '../../integrity/input-checks.js';
import { aroundLinkTargets, movableOutputs, setAside } from '../../integrity/set-aside.js';
import { withRedirection } from '../../python/imports.js';
import { withOwnWrites } from '../../sources/own-writes.js';
import type { RunSources } from '../../sources/run-sources.js';
import type { Launches } from '../launches.js';
import type { RunLocks } from '../locks.js';
import { freePort, LOOPBACK } from '../probe.js';
import { holdoutEvents } from './select.js';

export interface LaunchContext extends RunContext {
  readonly runLocks: RunLocks;
  readonly launches: Launches;
  readonly sources: RunSources;
  readonly environment: EnvironmentWatch;
  readonly inputChecks: InputChecks;
  readonly submitted: Environment;
  readonly processSettings: ProcessSettings | undefined;
}

type Intent = Omit<EventData<'launch.started'>, 'launch' | 'clock' | 'allowance_ms' | 'grace_ms' | 'bound'>;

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

function resolveCommand({ plan, submitted }: LaunchContext, command: Command, lookup: Lookup): string[] {
  return throughShell(plan, fillCommand(command, lookup, true), () => findBash(submitted));
}

function launchEnvironment(
  context: RunContext,
  launch: number,
  { base, own, bytecode }: { base: Environment; own: Environment; bytecode: string | undefined },
  lookup: Lookup,
): Environment {
  const { run } = context;
  const variables = withRedirection(context, {
    // Python buffers its output to a file, and loses the buffer at a signal.
    PYTHONUNBUFFERED: '1',
    // The submitter's own cache could be stale too.
    ...filterVariables(base, (name) => name !== 'PYTHONPYCACHEPREFIX'),
    ...(bytecode !== undefined && { PYTHONPYCACHEPREFIX: bytecode }),
    ...Object.fromEntries(
      Object.entries(own).map(([name, value]) => [name, fill(value, lookup, { last: true })]),
    ),
    PWD: run.folder,
    TRITIUM_RUN: run.id,
    TRITIUM_ATTEMPT: String(run.attempts.length),
    [LAUNCH_VARIABLE]: launchId(run, launch),
  });
  return withOwnWrites(context, variables);
}

/** Commits the intent, and returns the launch's limits. Returns nothing if the launch must wait or has no time left. */
function commitIntent(
  context: LaunchContext,
  launch: number,
  intent: Intent,
  stage?: FrozenStage,
): LaunchLimits | undefined {
  const { run, plan, ledger, launches } = context;
  const now = context.clock();
  // What is left is not known until every job that has started or ended in the meantime is charged.
  if (nextCharge(run, plan, { observed: launches.observeJobs(), now })) return undefined;
  if (run.budget.terms.deadline !== null) refuseBackwardsClock(now, run.latestAt);
  ledger.append(run, tickTo(run, now.mono_ms), now.wall);
  const allowance = allowanceFor(run, plan, now.wall, stage);
  if (typeof allowance === 'string') return undefined;
  const clock = { boot: now.boot, mono_ms: now.mono_ms };
  const started: Draft = { type: 'launch.started', data: { ...intent, ...allowance, launch, clock } };
  ledger.append(run, [...(stage ? holdoutEvents(context, stage, launch) : []), started], now.wall);
  ledger.anchor(run);
  const path = runsAsJob(stage) ? launches.moveFence(now) : undefined;
  const fence = stage && path ? { path, reserveMs: reservedMs(run, plan, stage) } : undefined;
  return { now, allowanceMs: allowance.allowance_ms ?? Infinity, graceMs: allowance.grace_ms, fence };
}

/** Starts the launch, unless a pause or the deadline has come since the decision. `makeOrder` runs once it has a folder. */
function start(
  context: LaunchContext,
  intent: Intent,
  makeOrder: (launch: number) => LaunchOrder,
  stage?: FrozenStage,
): void {
  const { run, launches, processSettings } = context;
  if (run.halting) return;
  context.environment.beforeLaunch(intent);
  const launch = run.launchCount + 1;
  const handle = launches.attach(launch, placementOf(stage).name);
  let hasStarted = false as boolean;
  try {
    // The launch's folder, log and records get the submitter's umask.
    withUmask(umaskOf(processSettings), () => {
      handle.prepare();
      const order = { ...makeOrder(launch), prefix: settingsPrefix(processSettings) };
      const limits = commitIntent(context, launch, intent, stage);
      if (limits) handle.start(order, limits, placementOf(stage).settings);
      hasStarted = limits !== undefined;
    });
  } finally {
    if (!hasStarted) launches.forget(launch);
  }
}

/** Throws if a path leads out of the run's folder. An earlier stage may have made a link since the plan was checked. */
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

export function prepareOutputPaths(context: RunContext, stage: FrozenStage): void {
  const { run } = context;
  const written = [...stage.outputs.map(({ path }) => path), ...stage.keep];
  refuseEscapes(context, written.map(dirname));
  const stale = stage.keep.filter((path) => !run.kept.has(path));
  setAside(context, [...movableOutputs(stage), ...aroundLinkTargets(context, stale)]);
  for (const path of written) mkdirSync(dirname(joinUnnormalised(run.folder, path)), { recursive: true });
}

function gpuVariables(submitted: Environment, stage: FrozenStage, gpus: readonly string[]): Environment {
  if (stage.gpus === null || runsAsJob(stage)) return {};
  // nvidia-smi numbers devices by bus, and CUDA by speed unless told otherwise.
  const order: Environment =
    submitted.CUDA_VISIBLE_DEVICES === undefined ? { CUDA_DEVICE_ORDER: 'PCI_BUS_ID' } : {};
  return { ...order, CUDA_VISIBLE_DEVICES: gpus.join(',') };
}

/** Returns the sealed outputs to check before a launch. Reading a holdout is irreversible, so then all are checked. */
function outputsToCheck({ run, plan }: RunContext, stage: FrozenStage): SealedOutput[] {
  if (stageHoldouts(plan, stage).length > 0) return sealedOutputs(run);
  const known = run.altered.size > 0 ? sealedOutputs(run).filter(({ path }) => run.altered.has(path)) : [];
  return [...sealedOutputs(run, upstreamOf(plan, stage)), ...known];
}

/** Returns a label for each device of a job, so that its GPU time is counted. */
function jobDevices(stage: FrozenStage): string[] {
  const { name, settings } = placementOf(stage);
  return Array.from({ length: settings.nodes * (settings.gpus ?? 0) }, (_, index) => `${name}:${index}`);
}

function stallOrder(
  { one_line }: FrozenPlan,
  { stall_ms, outputs, keep }: FrozenStage,
): LaunchOrder['stall'] {
  const paths = one_line ? ['.'] : [...outputs.map(({ path }) => path), ...keep];
  return stall_ms === undefined ? undefined : { ms: stall_ms, paths };
}

export async function launchStage(
  context: LaunchContext,
  stage: FrozenStage,
  gpus: readonly string[],
): Promise<void> {
  const { run, ledger, runLocks, submitted } = context;
  const { name, settings } = placementOf(stage);
  const executor = findExecutor(name);
  executor.admit?.(run, stage.name, () => ledger.store.events({ run: run.id }));
  const locks = runLocks.forGuard(stage);
  const sources = await context.sources.prepare(stage, submitted);
  const stamps = await context.inputChecks.begin(sources.views, stage);
  await checkInputs(context, sources, stage.inputs, context.inputChecks.verified(run.launchCount + 1));
  await checkOutputs(context, outputsToCheck(context, stage));
  withUmask(umaskOf(context.processSettings), () => prepareOutputPaths(context, stage));

  const lookup = launchLookup(context, null);
  const makeOrder = (launch: number): LaunchOrder => {
    const files = launchFiles(run, launch);
    writeFileSync(files.spool, '');
    writeFileSync(files.resume, JSON.stringify(buildResumeFile(context, stage)));
    const inherited = executor.environment?.(submitted, settings) ?? submitted;
    const bytecode = sources.bytecodeFolder();
    const base = launchEnvironment(context, launch, { base: inherited, own: stage.env, bytecode }, lookup);
    return {
      run: resolveCommand(context, stage.run, lookup),
      check: stage.check === null ? null : resolveCommand(context, stage.check, lookup),
      environment: {
        ...(policyOf(run).importsStageModules ? withStageModules(base) : base),
        ...gpuVariables(submitted, stage, gpus),
        TRITIUM_STAGE: stage.name,
        TRITIUM_EVENTS: files.spool,
        TRITIUM_RESUME: files.resume,
      },
      outputs: stage.collects ? ['.'] : stage.outputs.map(({ path }) => path),
      memoryBytes: stage.memory_bytes,
      stall: stallOrder(context.plan, stage),
      locks,
      whileLocked: null,
      sandbox: sources.sandbox([files.log, files.spool, files.resume, bytecode ?? []].flat()),
    };
  };
  const devices = runsAsJob(stage) ? jobDevices(stage) : [...gpus];
  const intent: Intent = {
    role: 'stage',
    name: stage.name,
    gpus: devices,
    port: null,
    ...stamps,
    ...sources.intent,
  };
  start(context, intent, makeOrder, stage);
}

export async function launchService(context: LaunchContext, service: FrozenService): Promise<void> {
  const { run, plan, runLocks, submitted } = context;
  const sources = await context.sources.prepare(service, submitted);
  await checkInputs(context, sources, [...run.inputs.keys()]);
  const port = await freePort();
  const lookup = launchLookup(context, port);
  const makeOrder = (launch: number): LaunchOrder => {
    runLocks.need(launch);
    const [base, bytecode] = [serviceEnvironment(submitted, service, plan), sources.bytecodeFolder()];
    return {
      run: resolveCommand(context, service.run, lookup),
      check: null,
      environment: launchEnvironment(context, launch, { base, own: service.env, bytecode }, lookup),
      outputs: [],
      locks: runLocks.forGuard(),
      whileLocked: launchFiles(run, launch).needLock,
      sandbox: sources.sandbox([launchFiles(run, launch).log, bytecode ?? []].flat()),
    };
  };
  start(
    context,
    { role: 'service', name: service.name, gpus: [], port, stamps: null, ...sources.intent },
    makeOrder,
  );
}
