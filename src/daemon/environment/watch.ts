/** Records a run's environment when an attempt starts, and again whenever a launch starts or ends under a changed one. */
import { describeMachine, gitState } from '../../environment/probe.js';
import type { EnvironmentRecord } from '../../events/environment.js';
import type { FrozenService, FrozenStage } from '../../events/frozen-plan.js';
import { workingTree } from '../../platform/run-folder.js';
import { plannedStage } from '../../projections/run/rules.js';
import { openLaunches, type Launch } from '../../projections/run/state.js';
import { loadSubmitter, type Environment } from '../../protocol/environment.js';
import {
  commandKey,
  machineDifferences,
  pythonDifferences,
  type Difference,
  type Machine,
} from '../../scheduler/environment.js';
import type { Ending } from '../../scheduler/jobs.js';
import type { RunContext } from '../context.js';
import { changedPython } from './acceptance.js';
import {
  appendRecord,
  differenceLines,
  hasSavedWork,
  savedWork,
  storedRecord,
  survey,
  unaccepted,
  type Survey,
} from './survey.js';

export class EnvironmentWatch {
  private recordedAttempt = 0;
  private launchedAttempt = 0;
  /** When an earlier daemon last heard of the run. */
  private readonly lastHeardAt: number;

  constructor(
    private readonly context: RunContext,
    private readonly submitted: () => Environment,
  ) {
    this.lastHeardAt = context.run.latestAt;
  }

  /** Does nothing if the open attempt has its record. */
  async recordAttempt(): Promise<void> {
    const { run, plan, ledger } = this.context;
    if (this.recordedAttempt === run.attempts.length) return;
    const git = await gitState(workingTree(run, plan), ledger.home.gitScratch(run.id));
    const now = survey(this.context, this.submitted());
    const machine = { ...describeMachine(), git };
    const latest = this.latest();
    const changes = latest ? [...pythonDifferences(latest, now), ...machineDifferences(latest, machine)] : [];
    this.append(machine, now, changes, this.isForeign(now, changes, openLaunches(run)));
    this.recordedAttempt = run.attempts.length;
  }

  /** Throws if the launch would resume the run, or the stage's saved work, under a Python that is not accepted. */
  beforeLaunch(launch: Pick<Launch, 'role' | 'name'>): void {
    const { context } = this;
    const { run } = context;
    const parts = this.planned(launch);
    const [latest, wasPending] = [this.latest(), run.environments.at(-1)?.pending];
    if (latest && (wasPending || this.hasChanged(latest, parts))) {
      const now = survey(context, this.submitted());
      const changes = pythonDifferences(latest, now);
      const isForeign = this.isForeign(now, changes, openLaunches(run));
      const resumes =
        this.launchedAttempt !== run.attempts.length ||
        parts.some((part) => 'keep' in part && hasSavedWork(context, part));
      // A stage that starts from nothing runs wholly under the new Python, so that need not stop an attempt.
      const pending = isForeign && (resumes || savedWork(context, latest).hasUnfinished);
      if (changes.length > 0 || pending !== wasPending) this.append(latest, now, changes, pending);
      if (isForeign && resumes) throw changedPython(run, unaccepted(context, now));
    }
    this.launchedAttempt = run.attempts.length;
  }

  /** Call it before the launch's end is recorded. `inherited` means that it ended while no daemon watched. */
  afterLaunch(launch: Launch, ending: Ending | null, inherited: boolean): void {
    const { run, ledger } = this.context;
    const latest = this.latest();
    // A run may be stopped without its saved variables, and the daemon's own would lead to another Python.
    if (!latest || (inherited && !loadSubmitter(ledger.home, run.id))) return;
    if (!this.installs([launch]) && !this.hasChanged(latest, this.planned(launch))) return;
    const now = survey(this.context, this.submitted());
    const changes = pythonDifferences(latest, now);
    if (changes.length === 0) return;
    const wasDead = inherited && ending?.cause !== 'exit' && now.changedAt > this.lastHeardAt;
    const running = wasDead ? [] : openLaunches(run);
    this.append(latest, now, changes, this.isForeign(now, changes, running), running);
  }

  private planned({ role, name }: Pick<Launch, 'role' | 'name'>): (FrozenStage | FrozenService)[] {
    const { plan } = this.context;
    return role === 'stage'
      ? [plannedStage(plan, name)]
      : plan.services.filter((service) => service.name === name);
  }

  private latest(): EnvironmentRecord | undefined {
    const latest = this.context.run.environments.at(-1);
    return latest && storedRecord(this.context, latest);
  }

  /** Looks at these parts only, so that a launch costs the same in a plan of any size. */
  private hasChanged(latest: EnvironmentRecord, parts: readonly (FrozenStage | FrozenService)[]): boolean {
    return pythonDifferences(latest, survey(this.context, this.submitted(), parts)).length > 0;
  }

  private installs(launches: readonly Launch[]): boolean {
    const keys = launches.map(commandKey);
    return this.latest()?.commands.some((each) => each.installs && keys.includes(commandKey(each))) ?? false;
  }

  /**
   * Whether the Python differs from the agreed one through someone else's doing. A change counts as the run's own if
   * a running command calls an installer, or if packages were only added, as some libraries do by themselves.
   */
  private isForeign(now: Survey, changes: readonly Difference[], running: readonly Launch[]): boolean {
    const onlyAdds = running.length > 0 && changes.every(({ kind }) => kind !== 'changed');
    const isOwn = !this.context.run.environments.at(-1)?.pending && (onlyAdds || this.installs(running));
    return !isOwn && unaccepted(this.context, now).length > 0;
  }

  private append(
    machine: Machine,
    now: Survey,
    changes: readonly Difference[],
    pending: boolean,
    running = openLaunches(this.context.run),
  ): void {
    const during = changes.length > 0 ? running.map(({ name }) => name) : [];
    appendRecord(this.context, machine, now, {
      changes: differenceLines(changes),
      during,
      accepted: null,
      pending,
    });
  }
}
