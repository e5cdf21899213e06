/** Replays a run from its bundle. The plan is a stranger's, so even the daemon that reads it runs in the jail. */
import { mkdirSync, writeFileSync } from 'node:fs';
import { isAbsolute, join, posix } from 'node:path';
import { TritiumError } from '../../errors.js';
import type { FrozenStage, Submission } from '../../events/frozen-plan.js';
import type { LedgerEvent } from '../../events/vocabulary.js';
import { displayPath } from '../../platform/files/names.js';
import { contains, entryExists, joinUnnormalised, pathIdentity } from '../../platform/files/paths.js';
import { entryPath, walk } from '../../platform/files/walk.js';
import { packagePath } from '../../platform/installation.js';
import { isFolder } from '../../platform/run-folder.js';
import { sealedOutputs } from '../../projections/run/evidence.js';
import { placementOf } from '../../projections/run/placement.js';
import { planOf } from '../../projections/run/rules.js';
import type { RunState } from '../../projections/run/state.js';
import type { BundleFile } from '../bundle/file.js';
import { eventsIn } from '../bundle/history.js';
import { readFile } from '../run/readings.js';
import { Jail, JAIL_HOME, type Mount, type Toolset } from './jail.js';
import type { RecordedRun, Reexecution } from './reexecution.js';
import { filesMadeBy, neededFiles, placeIn, restoreFiles, type NeededFile } from './restore.js';
import type { Supply } from './supply.js';

const SUBMISSION_FILE = 'submission.json';

export function recordedIn(bundle: BundleFile, run: RunState): RecordedRun {
  const events = ({ after = 0, through = Infinity } = {}): LedgerEvent[] => {
    const own = [];
    for (const event of eventsIn(bundle))
      if (event.run === run.id && event.seq > after && event.seq <= through) own.push(event);
    return own;
  };
  const records = (_run: string, after: number): LedgerEvent<'stage.record'>[] =>
    events({ after }).filter((event) => event.type === 'stage.record');
  return { run, plan: planOf(run, bundle.json), store: { blobs: bundle, events, records } };
}

/** The jail reaches no scheduler, and has no room for a second sandbox. */
function onThisMachine(stage: FrozenStage): FrozenStage {
  const local = { ...stage, gpus: stage.gpus ?? placementOf(stage).settings.gpus };
  delete local.executor;
  delete local.slurm;
  delete local.isolation;
  return local;
}

export class BundledReplay {
  constructor(
    private readonly recorded: RecordedRun,
    private readonly supply: Supply,
    private readonly toolset: Toolset,
    /** A relative `target` is in the run's folder. */
    private readonly mounts: readonly Mount[],
  ) {}

  /** Searches `data`, and returns the needed files that are not there, in the bundle, or made by an earlier part. */
  async lackingFiles(planned: readonly Reexecution[], data: readonly string[]): Promise<NeededFile[]> {
    const { recorded, supply } = this;
    await supply.search(
      data,
      planned.flatMap((work) => neededFiles(recorded, work)),
    );
    const made = new Set<string>();
    const lacking = new Map<string, NeededFile>();
    for (const work of planned) {
      for (const file of neededFiles(recorded, work))
        if (!supply.has(file.digest) && !made.has(file.digest)) lacking.set(file.path, file);
      for (const { digest } of filesMadeBy(recorded, work)) made.add(digest);
    }
    return [...lacking.values()];
  }

  /** False if the work needs what an earlier part failed to reproduce. */
  canRun(work: Reexecution): boolean {
    return neededFiles(this.recorded, work).every(
      ({ digest, isOptional }) => isOptional || this.supply.has(digest),
    );
  }

  /** Runs the work in a new folder `root`, with its ledger in `home`. Returns the folder in which it worked. */
  async run(work: Reexecution, root: string, home: string, show: (text: string) => void): Promise<string> {
    const { recorded, toolset } = this;
    const folder = placeIn(root, recorded, '.');
    const original = posix.resolve('/', recorded.run.folder);
    // A folder such as /usr/src/app would be covered by the auditor's own /usr.
    const inside = this.isCovered(original) ? folder : original;
    const mounts = this.mounts.map(({ source, target }) => ({
      source,
      target: posix.resolve(inside, target),
    }));
    mkdirSync(root);
    const jail = new Jail(root, home, toolset, mounts);
    await this.requireSameSystemFiles(work);
    await restoreFiles(root, recorded, work, this.supply);
    const submission = await work.submissionIn({ folder, inside, root });
    const plan = { ...submission.plan, stages: submission.plan.stages.map(onThisMachine) };
    writeFileSync(join(home, SUBMISSION_FILE), JSON.stringify({ ...submission, plan } satisfies Submission));
    const tritium = [process.execPath, packagePath('bin/tritium.js')];
    await jail.run([...tritium, 'audit', 'replay-jailed', join(JAIL_HOME, SUBMISSION_FILE)], show);
    this.refuseLinksOut(work, root);
    return work.remakesOutputs ? folder : submission.folder;
  }

  /** Lets later parts read what this one has reproduced in `root`. Returns whether they may need to. */
  supplyFrom(work: Reexecution, root: string): boolean {
    const made = filesMadeBy(this.recorded, work).filter(({ digest }) => !this.supply.has(digest));
    for (const { path, digest } of made) this.supply.add(digest, placeIn(root, this.recorded, path));
    return made.length > 0;
  }

  private isCovered(path: string): boolean {
    const targets = this.mounts.map(({ target }) => target).filter(isAbsolute);
    return [...this.toolset.folders, ...targets, '/dev', '/proc'].some((shown) => contains(shown, path));
  }

  /** An input such as /usr/share/dict/words is read from the auditor's own machine, so it must match there. */
  private async requireSameSystemFiles(work: Reexecution): Promise<void> {
    for (const { path, digest } of neededFiles(this.recorded, work)) {
      if (!this.toolset.folders.some((shown) => contains(shown, path))) continue;
      if ((await readFile(path, digest))?.digest === digest) continue;
      throw new TritiumError(
        'unestablished',
        `the run read ${displayPath(path)} (${digest}), where this machine has another file or none; replay it in a container that has it`,
      );
    }
  }

  /** The outputs are compared outside the jail, where a link could pass off the auditor's own copy as a result. */
  private refuseLinksOut(work: Reexecution, root: string): void {
    const outputs = work.remakesOutputs ? sealedOutputs(this.recorded.run, [work.stage.name]) : [];
    const options = { followLinks: false };
    for (const { path } of outputs) {
      const output = joinUnnormalised(placeIn(root, this.recorded, '.'), path);
      const isInside = (each: string): boolean => contains(root, pathIdentity(each));
      const entries = isInside(output) && entryExists(output) ? [...walk(output, options)] : [];
      const links = entries
        .filter(({ kind }) => kind === 'link')
        .map((link) => entryPath(output, link.path, options));
      // A link to another folder is followed when the output is hashed, and that folder may hold further links.
      const isSafe = (link: string): boolean =>
        contains(pathIdentity(output), pathIdentity(link)) || (isInside(link) && !isFolder(link));
      if (isInside(output) && links.every(isSafe)) continue;
      throw new TritiumError(
        'unestablished',
        `the output ${displayPath(path)} came out with a link that leads out of it, so it cannot be compared; replay it in the run's own home`,
      );
    }
  }
}
