/** Decides where each launch of an attempt reads its sources and how it is isolated, and prepares both. */
import { posix } from 'node:path';
import { isDeepStrictEqual as same } from 'node:util';
import type { FrozenService, FrozenStage } from '../../events/frozen-plan.js';
import type { Isolation, SourcesRead } from '../../events/sources.js';
import type { EventData } from '../../events/vocabulary.js';
import type { Sandbox } from '../../executors/executor.js';
import { contains, pathIdentity } from '../../platform/files/paths.js';
import { withFolderUmask } from '../../platform/files/umask.js';
import { isFolder, workingTree } from '../../platform/run-folder.js';
import { isolationOf } from '../../projections/run/isolation.js';
import { placementOf } from '../../projections/run/placement.js';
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
import { launchCommand, originsRead, whyReadsWorkingTree } from './delegation.js';
import { hiddenRecords } from './hidden.js';
import { enforcedIsolation, findIsolation } from './isolation.js';
import { LaunchMounts } from './launch-mounts.js';
import { stampMountPoints, type MountPoints } from './mount-points.js';
import { copyMounts, fillMountedCopies, mountedScanner, tidyMountedCopies } from './mounted-copies.js';
import { fillOwnFolder, ownFolderScanner, projectMounts, tidyOwnFolder } from './own-folder.js';
import { readLayout, saveLayout, type Layout } from './trees.js';
import { WithheldHoldouts } from './withheld.js';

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

/** Cleans up after an attempt, when none of its launches is left. */
export async function tidySources(context: RunContext): Promise<void> {
  if (!isFolder(context.run.folder)) return;
  if (context.plan.own_folder) tidyOwnFolder(context);
  else await tidyMountedCopies(context);
}

export class RunSources {
  readonly mounts: LaunchMounts;
  private readonly withheld: WithheldHoldouts;
  private layout: Layout | undefined;
  private isFilled = false;
  /** Whether no copies are left to tidy. Looking again would list the folders of all earlier launches. */
  private isTidy = false;
  private copies: SourceView | undefined;
  private readonly isolations = new Map<string, Promise<Isolation | undefined>>();

  constructor(private readonly context: RunContext) {
    this.mounts = new LaunchMounts(context);
    this.withheld = new WithheldHoldouts(context);
  }

  /** Prepares the run's next launch. */
  async prepare(part: FrozenStage | FrozenService, submitted: Environment): Promise<LaunchSources> {
    const { context } = this;
    const { run, plan, ledger } = context;
    const stage = 'needs' in part ? part : undefined;
    const isolation = await this.isolation(stage);
    const command = launchCommand(context, part, submitted);
    const enforced = enforcedIsolation(context, command, isolation, stage);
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
    const holdouts = method === 'none' ? [] : await this.withheld.from(stage);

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
    this.mounts.watchNext(points);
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

  private isolation(stage: FrozenStage | undefined): Promise<Isolation | undefined> {
    const { plan } = this.context;
    const key = `${placementOf(stage).name} ${isolationOf(plan, stage)}`;
    const found = this.isolations.get(key) ?? findIsolation(plan, stage);
    this.isolations.set(key, found);
    return found;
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
      (launch) => launch.reads !== 'copies' || this.mounts.uncovered(launch).length > 0,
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
    this.isTidy = false;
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
    if (this.isTidy || this.isInUse()) return;
    await tidyMountedCopies(this.context);
    this.isTidy = readLayout(this.context.run) === undefined;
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
}
