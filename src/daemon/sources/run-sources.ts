/** Decides where each launch of an attempt reads its sources and how it is isolated, and prepares both. */
import { posix } from 'node:path';
import { isDeepStrictEqual as same } from 'node:util';
import { TritiumError } from '../../errors.js';
import type { FrozenPlan, FrozenService, FrozenStage } from '../../events/frozen-plan.js';
import type { Isolation, SourcesRead } from '../../events/sources.js';
import type { EventData } from '../../events/vocabulary.js';
import type { Sandbox } from '../../executors/executor.js';
import { findExecutor } from '../../executors/index.js';
import { displayPath } from '../../platform/files/names.js';
import { contains, joinUnnormalised, pathIdentity } from '../../platform/files/paths.js';
import { withFolderUmask } from '../../platform/files/umask.js';
import { isFolder, workingTree } from '../../platform/run-folder.js';
import { isolationOf } from '../../projections/run/isolation.js';
import { frozenHoldouts, stageHoldouts } from '../../projections/run/looks.js';
import { placementOf, runsAsJob } from '../../projections/run/placement.js';
import { policyOf } from '../../projections/run/policy.js';
import { openLaunches, type Launch } from '../../projections/run/state.js';
import type { Environment } from '../../protocol/environment.js';
import { isAtOrUnder } from '../../sources/shape.js';
import { isCodeFile, storedSources } from '../../store/manifest.js';
import type { RunContext } from '../context.js';
import type { SourceView } from '../integrity/checks.js';
import { prepareBytecodeFolder } from '../python/bytecode.js';
import type { LaunchCommand } from '../python/scripts.js';
import { findAdditions } from './additions.js';
import { findDelegate, launchCommand, originsRead, whyReadsWorkingTree } from './delegation.js';
import { hiddenRecords, holdoutAliases } from './hidden.js';
import { MountWatch, stampMountPoints, type MountPoints } from './mount-points.js';
import { copyMounts, fillMountedCopies, mountedScanner, tidyMountedCopies } from './mounted-copies.js';
import { fillOwnFolder, ownFolderScanner, projectMounts, tidyOwnFolder } from './own-folder.js';
import { readLayout, saveLayout, type Layout } from './trees.js';

const NO_LAYOUT: Layout = { mounts: [], holes: [], linked: [], placeholders: [] };

export interface LaunchSources {
  readonly views: readonly SourceView[];
  readonly intent: Pick<EventData<'launch.started'>, 'isolation' | 'mount_points' | 'origins'> & {
    reads: SourcesRead;
  };
  /** Prepares the launch's PYTHONPYCACHEPREFIX, if it needs one. */
  readonly bytecodeFolder: () => string | undefined;
  /** Call it last, once the launch's folder and the parents of its outputs exist. */
  readonly sandbox: (exposed: readonly string[]) => Sandbox | undefined;
}

/** Returns how a launch will be isolated, or undefined for a job, whose node decides. With no stage, it is a service's. */
export async function findIsolation(plan: FrozenPlan, stage?: FrozenStage): Promise<Isolation | undefined> {
  const setting = isolationOf(plan, stage);
  if (setting === 'none') {
    const isOld = (stage?.isolation ?? plan.isolation) === undefined;
    return {
      method: 'none',
      reason: isOld ? 'its plan was frozen without isolation' : 'its plan has `isolation: none`',
    };
  }
  const executor = findExecutor(placementOf(stage).name);
  if (runsAsJob(stage) && !executor.isolation) return undefined;
  const found = (await executor.isolation?.()) ?? {
    method: 'none',
    reason: `${executor.name} cannot isolate a launch`,
  };
  if (setting !== 'required' || found.method === 'namespaces') return found;
  throw new TritiumError(
    'unestablished',
    `${stage?.isolation ? `stage ${stage.name}` : 'the plan'} has \`isolation: required\`, but ${String(found.reason)}; \`tritium doctor\` says how to allow it, or use \`isolation: auto\``,
  );
}

/** Cleans up after an attempt, when none of its launches is left. */
export async function tidySources(context: RunContext): Promise<void> {
  if (!isFolder(context.run.folder)) return;
  if (context.plan.own_folder) tidyOwnFolder(context);
  else await tidyMountedCopies(context);
}

export class RunSources {
  private layout: Layout | undefined;
  private isFilled = false;
  private copies: SourceView | undefined;
  private readonly isolations = new Map<string, Promise<Isolation | undefined>>();
  private readonly aliases = new Map<string, string[]>();
  private readonly watches = new Map<number, MountWatch>();

  constructor(private readonly context: RunContext) {}

  /** Prepares the run's next launch. */
  async prepare(part: FrozenStage | FrozenService, submitted: Environment): Promise<LaunchSources> {
    const { context } = this;
    const { run, plan, ledger } = context;
    const stage = 'needs' in part ? part : undefined;
    const isolation = await this.isolation(stage);
    const command = launchCommand(context, part, submitted);
    const enforced = this.enforcedOn(command, isolation, stage);
    const why = this.whyWorkingTree(part, command, enforced);
    const reads: SourcesRead = why === undefined ? 'copies' : 'working tree';
    if (plan.own_folder && why !== undefined)
      context.log('info', `run ${run.id}: ${part.name} is watched in the working tree too, since ${why}`);
    const origins = originsRead(context, command);
    for (const { name, origins: theirs = [] } of this.servicesOf(part))
      for (const tree of theirs) origins.set(tree, `its service ${name} may`);
    const isMounted = reads === 'copies' && !plan.own_folder;
    if (!isMounted && !plan.own_folder) await this.returnToWorkingTree();
    const layout = isMounted || plan.own_folder ? await this.fill() : NO_LAYOUT;
    const mounts = isMounted ? copyMounts(context, layout) : [];
    const added = isMounted ? this.hideAdditions(layout) : [];
    const method = isolation?.method ?? (isolationOf(plan, stage) === 'required' ? 'required' : 'best');
    const holdouts = method === 'none' ? [] : this.withheld(stage);

    const needed = (root: string): boolean =>
      !stage || stage.inputs.some((path) => path === '.' || contains(root, path) || contains(path, root));
    const project = workingTree(run, plan);
    const points: MountPoints = {
      copies: stampMountPoints(
        project,
        [...layout.mounts, ...added.filter(isCodeFile)].filter((path) => isMounted && needed(path)),
      ),
      holdouts: stampMountPoints(
        project,
        holdouts.map(({ path }) => path),
      ),
    };
    const hasPoints = points.copies.length + points.holdouts.length > 0;
    this.watches.get(run.launchCount + 1)?.close();
    this.watches.set(run.launchCount + 1, new MountWatch(project, points, false));
    const sandbox = (exposed: readonly string[]): Sandbox | undefined => {
      if (method === 'none') return undefined;
      const records = hiddenRecords(context);
      const showsFolder = plan.own_folder && method !== 'landlock';
      return {
        method,
        hidden: [
          ...records.hidden,
          ...added.map((path) => posix.resolve(run.folder, path)),
          ...holdouts.flatMap(({ places }) => places),
        ],
        exposed: [...records.exposed, ...exposed],
        mounts: showsFolder ? withFolderUmask(run.folder, () => projectMounts(context)) : mounts,
      };
    };
    const intent = {
      reads,
      ...(enforced && { isolation: enforced }),
      ...(origins.size > 0 && { origins: [...origins.keys()] }),
      ...(hasPoints && { mount_points: ledger.store.blobs.put(JSON.stringify(points)) }),
    };
    const views = this.views(intent).map((view) => ({ ...view, why: origins.get(view.origin ?? '') ?? why }));
    const isOnCopies = views.every(({ isCopy }) => isCopy);
    const bytecodeFolder = (): string | undefined =>
      prepareBytecodeFolder(context, isOnCopies ? this.inPrivateFolder(layout) : () => false);
    return { views, intent, bytecodeFolder, sandbox };
  }

  /** Where a launch may read its inputs. Each view must match the frozen digests, and is watched. */
  views({ reads, origins = [] }: Pick<Launch, 'reads' | 'origins'>): SourceView[] {
    const { run, scannerIn } = this.context;
    const others = origins.map((origin) => ({
      scanner: scannerIn(origin),
      prefix: posix.relative(run.folder, origin),
      isCopy: false,
      origin,
    }));
    return [...this.ownViews(reads), ...others];
  }

  /** The inputs whose mounted copy the launch may have lost. */
  uncovered(launch: Launch): string[] {
    return this.watch(launch).replaced('copies');
  }

  /** A number that grows when one of the launch's mount points is replaced. Reads nothing from disk. */
  displacedCount(launch: Launch): number {
    return this.watch(launch).displacedCount;
  }

  /** Records each holdout that was replaced since it was hidden from the launch. */
  recordExposures(launch: Launch): void {
    const { run, ledger } = this.context;
    if (launch.mount_points === undefined || launch.isolation?.method === 'none' || !launch.isolation) return;
    const known = run.exposures.filter((each) => each.launch === launch.launch).map(({ path }) => path);
    const paths = this.watch(launch).replaced('holdouts').map(displayPath);
    const drafts = paths
      .filter((path) => !known.includes(path))
      .map((path) => ({ type: 'holdout.exposed' as const, data: { launch: launch.launch, path } }));
    if (drafts.length > 0) ledger.append(run, drafts);
  }

  /** Stops watching the launches that are over, or with `all` every one. */
  release({ all = false } = {}): void {
    for (const [launch, watch] of this.watches) {
      if (!all && this.context.run.launches.has(launch)) continue;
      watch.close();
      this.watches.delete(launch);
    }
  }

  private watch({ launch, mount_points }: Launch): MountWatch {
    const { run, plan, ledger } = this.context;
    let watch = this.watches.get(launch);
    if (!watch) {
      const stored = mount_points === undefined ? undefined : ledger.store.blobs.json(mount_points);
      const points = (stored as MountPoints | undefined) ?? { copies: [], holdouts: [] };
      this.watches.set(launch, (watch = new MountWatch(workingTree(run, plan), points, true)));
    }
    return watch;
  }

  private isolation(stage: FrozenStage | undefined): Promise<Isolation | undefined> {
    const { plan } = this.context;
    const key = `${placementOf(stage).name} ${isolationOf(plan, stage)}`;
    const found = this.isolations.get(key) ?? findIsolation(plan, stage);
    this.isolations.set(key, found);
    return found;
  }

  /** A launch that hands its work to a server still gets its sandbox, but the record must not claim that it held. */
  private enforcedOn(
    command: LaunchCommand,
    found: Isolation | undefined,
    stage: FrozenStage | undefined,
  ): Isolation | undefined {
    const { plan } = this.context;
    const mayDelegate = found?.method !== 'none' && policyOf(plan).hasPlanFile;
    const delegate = mayDelegate ? findDelegate(this.context, command, runsAsJob(stage)) : undefined;
    if (delegate === undefined) return found;
    const reason = `it may hand its work to ${delegate}, outside its sandbox`;
    if (isolationOf(plan, stage) !== 'required') return { method: 'none', reason };
    throw new TritiumError(
      'unestablished',
      `${stage ? `stage ${stage.name}` : 'a service'} has \`isolation: required\`, but ${reason}; give it \`isolation: auto\``,
    );
  }

  private ownViews(reads: SourcesRead | undefined): SourceView[] {
    const { context } = this;
    const { run, plan, workingTreeScanner: scanner } = context;
    const tree = { scanner, prefix: plan.own_folder ? posix.dirname(run.source) : '.', isCopy: false };
    if (reads !== 'copies' && !plan.own_folder) return [tree];
    const layout = this.layout ?? readLayout(run) ?? NO_LAYOUT;
    this.copies ??= {
      scanner: plan.own_folder ? ownFolderScanner(context, layout.linked) : mountedScanner(context, layout),
      prefix: '.',
      isCopy: true,
    };
    return reads === 'copies' ? [this.copies] : [this.copies, tree];
  }

  /** The running services that a stage uses. Its results also depend on what they read. */
  private servicesOf(part: FrozenStage | FrozenService): Launch[] {
    return openLaunches(this.context.run).filter(
      ({ role, name }) => role === 'service' && 'uses' in part && part.uses.includes(name),
    );
  }

  /** Says why a launch cannot be trusted to read only the copies, if it cannot. */
  private whyWorkingTree(
    part: FrozenStage | FrozenService,
    command: LaunchCommand,
    isolation: Isolation | undefined,
  ): string | undefined {
    const { run, plan } = this.context;
    const hasCopies = plan.own_folder ?? (policyOf(plan).mountsCopies && run.manifests.length > 0);
    if (!hasCopies) return 'it has no copies to mount';
    const withoutMounts =
      isolation?.method === 'namespaces' ? undefined : (isolation?.reason ?? 'it runs on another machine');
    const service = this.servicesOf(part).find(
      (launch) => launch.reads !== 'copies' || this.uncovered(launch).length > 0,
    );
    return (
      whyReadsWorkingTree(this.context, command, withoutMounts) ??
      (service && `its service ${service.name} does`)
    );
  }

  /** Returns a test of whether a file's copy lies in a folder that only this run writes to. */
  private inPrivateFolder({ mounts }: Layout): (path: string) => boolean {
    const { run, plan, ledger } = this.context;
    const [sources, roots] = [storedSources(run, ledger.store.blobs.json), new Set(mounts)];
    return (path) => {
      const file = sources?.files.get(path);
      if (!file || file.holdout) return false;
      return plan.own_folder ? !posix.isAbsolute(path) : isAtOrUnder(roots, posix.dirname(path));
    };
  }

  /** Brings the copies up to date once for each runner, unless an adopted launch is reading them. */
  private async fill(): Promise<Layout> {
    const { context } = this;
    const { run, plan } = context;
    if (!this.isFilled && !this.isInUse()) {
      this.layout = await (plan.own_folder ? fillOwnFolder(context) : fillMountedCopies(context));
      // A launch that still works in the working tree may add ignored files there.
      [this.copies, this.isFilled] = [undefined, run.launches.size === 0];
    }
    return (this.layout ??= readLayout(run) ?? { ...NO_LAYOUT, placeholders: [] });
  }

  /** Moves the ignored files that launches wrote among the copies to the working tree, where the next launch runs. */
  private async returnToWorkingTree(): Promise<void> {
    this.isFilled = false;
    if (this.isInUse()) return;
    await tidyMountedCopies(this.context);
    [this.layout, this.copies] = [undefined, undefined];
  }

  private isInUse(): boolean {
    const { run, plan } = this.context;
    return [...run.launches.values()].some(({ reads }) => reads === 'copies' || plan.own_folder);
  }

  /** Finds the newly added files that a launch is not to read, and takes them out of the view of the copies. */
  private hideAdditions(layout: Layout): string[] {
    const { run } = this.context;
    // Hiding a link would hide its target, which may be a source. So a new link counts as a change.
    const added = findAdditions(this.context, layout.mounts).filter(
      (path) => pathIdentity(path, run.folder) === posix.resolve(run.folder, path),
    );
    if (!same(added, layout.added ?? [])) {
      layout.added = added;
      saveLayout(run, layout);
      this.copies = undefined;
    }
    return added;
  }

  /** The holdouts that a launch is not given, each with all the places at which it can be read. */
  private withheld(stage: FrozenStage | undefined): { path: string; places: string[] }[] {
    const { run, plan } = this.context;
    const given = stage ? stageHoldouts(plan, stage) : [];
    return frozenHoldouts(run, plan)
      .filter(({ path }) => !given.includes(path))
      .map((holdout) => {
        const { path } = holdout;
        const aliases = this.aliases.get(path) ?? holdoutAliases(this.context, holdout);
        this.aliases.set(path, aliases);
        return { path, places: [pathIdentity(joinUnnormalised(workingTree(run, plan), path)), ...aliases] };
      });
  }
}
