/** One history: a storm of faults, then a calm in which every run must come to its end, then an audit. */
import { verifyHome } from '../../dist/audit/verify.js';
import { Home } from '../../dist/platform/home.js';
import { Cluster } from './cluster.js';
import { Daemons } from './daemons.js';
import { ROOT } from './disk.js';
import { disturb, setAnyTrap } from './disturbances.js';
import { Invariants } from './invariants.js';
import { Machine } from './machine.js';
import { Project } from './project.js';
import { Random } from './random.js';
import { Store } from './store.js';
import { Truth } from './truth.js';

const HOME = `${ROOT}/home`;
const PATIENCE_MS = 300_000;
const MAX_REMEDIES = 8;
/** One history in this many has a Slurm cluster. */
const CLUSTER_PERIOD = 5;

export class History {
  /** How often users have changed sealed outputs, and how many changes to those or to inputs are yet to be undone. */
  changes = 0;
  unsettled = 0;

  /** By default the seed chooses the plans too. */
  constructor(seed, { note = () => {}, plans, hasCluster, hasNamespaces } = {}) {
    const machine = (this.machine = new Machine(new Random(seed), note));
    machine.caller = machine.outside;
    const projectAt = (folder) => this.projects.find((project) => project.folder === folder);
    this.home = new Home(HOME, {});
    this.invariants = new Invariants(machine, HOME, projectAt);
    if (hasCluster ?? seed % CLUSTER_PERIOD === CLUSTER_PERIOD - 1)
      machine.cluster = new Cluster(machine, (id) => this.invariants.handingOver(id));
    machine.hasNamespaces = hasNamespaces ?? machine.random.chance(0.6);
    this.daemons = new Daemons(machine, this.home);
    machine.store = new Store(machine, HOME, this.invariants);
    machine.truth = new Truth(machine, (launch) => this.invariants.launching(launch));
    machine.afterStep = () => this.daemons.ledger && this.invariants.compareWithReplay(this.daemons.ledger);
    plans ??= machine.random.chance(0.08) ? [undefined, undefined] : [undefined];
    this.projects = plans.map((plan, index) => new Project(this, `${ROOT}/project-${index}`, plan));
  }

  /** Throws a Violation at the first step after which an invariant does not hold. */
  async play(storm = () => this.#storm()) {
    const { machine } = this;
    await storm();
    await this.#calm();
    for (const project of this.projects) await this.#complete(project);
    if (machine.random.chance(0.15)) await this.#collectGarbage();
    this.#checkTidiness();
    await this.#verify();
    if (machine.random.chance(0.05)) await this.#rollBack();
    if (machine.violation) throw machine.violation;
  }

  async until(what, isDone) {
    const { machine } = this;
    machine.assert(await machine.runUntil(isDone, PATIENCE_MS), `${what} never came`);
    if (machine.violation) throw machine.violation;
  }

  wait(ms) {
    let isOver = false;
    this.machine.after(this.machine.outside, ms, () => (isOver = true));
    return this.until('the time', () => isOver);
  }

  quiet() {
    return this.until('the end of the work', () => !this.daemons.isBusy && this.unsettled === 0);
  }

  async #storm() {
    const { random, cluster } = this.machine;
    // Jobs wait in a queue and are polled, so they need a longer storm.
    const pace = cluster ? 3 : 1;
    if (random.chance(0.5)) setAnyTrap(this);
    for (const project of this.projects) project.submit();
    for (let count = random.between(1, random.pick([2, 3, 8])); count > 0; count--) {
      await this.wait(pace * random.between(0, random.pick([200, 600, 1500])));
      disturb(this);
      if (this.changes === 0 && random.chance(0.03)) await this.#verify();
    }
    await this.wait(pace * random.between(0, 3000));
  }

  /** With the faults over, a daemon needs nobody's help to bring each attempt to an end and to tidy up. */
  async #calm() {
    const { machine, daemons, invariants } = this;
    Object.assign(machine, { isCalm: true, trap: undefined, diskIsFull: false });
    machine.wallOffset = Math.max(machine.wallOffset, machine.latestWallOffset ?? 0);
    machine.note('phase', 'calm');
    const openRuns = () => this.#runs().filter((run) => invariants.hasOpenAttempt(run));
    await this.wait(2000);
    // A run that a daemon has let go waits for the next daemon, and keeps its GPU from the others until then.
    await this.until('a lull', () => this.unsettled === 0 && (!daemons.isBusy || daemons.hasLetGo));
    if (!daemons.isBusy && openRuns().length === 0 && !this.#junkFile() && !this.#hasOpenGc()) return;
    if (daemons.living) machine.kill(daemons.living);
    daemons.start({ onDemand: false });
    await this.quiet();
    machine.assert(openRuns().length === 0, `run ${openRuns()} was not resumed`);
  }

  /** One that met a fault has told its user to repeat it, and the next daemon finishes it too. */
  #hasOpenGc() {
    const steps = this.invariants.events.filter(({ type }) => type.startsWith('gc.'));
    return [...new Map(steps.map(({ run, type }) => [run, type])).values()].includes('gc.started');
  }

  #runs() {
    return this.invariants.events.filter(({ type }) => type === 'run.created').map(({ run }) => run);
  }

  /** The user repeats the command, and does what each refusal says. */
  async #complete(project) {
    const { invariants } = this;
    const newest = () => this.#runs().findLast((run) => invariants.folderOf(run) === project.folder);
    const ending = () => invariants.of(newest(), 'attempt.ended').at(-1)?.data;
    const check = () => project.checkResults(invariants.passedOver(newest()));
    const isDone = !project.wasEdited && ending()?.outcome === 'completed';
    if (isDone && invariants.passedOver(newest()).length === 0) return check();
    for (let remedies = 0, fresh = false, accept_environment; remedies < MAX_REMEDIES; remedies++) {
      let answer;
      project.submit({ fresh, accept_environment }, (given) => (answer = given));
      await this.quiet();
      const failure = answer.failure ?? ending().failure;
      if (!failure) return check();
      fresh = failure.kind === 'stopped';
      if (failure.kind === 'budget') project.raiseBudget(failure.message);
      if (failure.message.includes('another Python')) accept_environment = 'as told';
      else if (!failure.message.includes('is in doubt')) {
        if (failure.kind === 'budget' || failure.kind === 'altered') project.amend(newest());
      } else if (remedies === 0 && this.machine.random.chance(0.5)) project.amendKeeping(newest());
      else project.discard(newest());
      await this.quiet();
    }
    this.machine.assert(false, `the run in ${project.folder} never completed`);
  }

  async #collectGarbage() {
    for (const project of this.projects.filter(({ run }) => run)) project.collectGarbage();
    await this.quiet();
  }

  #junkFile() {
    return this.machine.disk.filesAt(ROOT).find((path) => /\.tmp-|environment\.json/.test(path));
  }

  #checkTidiness() {
    const { machine, invariants } = this;
    const [left] = machine.truth.living();
    machine.assert(!left, `${left?.id} outlived its run`);
    const junk = this.#junkFile();
    machine.assert(!junk, `${junk} was left behind`);
    for (const { run } of this.projects) {
      for (const { data } of invariants
        .of(run, 'checkpoint.dropped')
        .filter((each) => each.data.as === 'pruned')) {
        const { launch, files } = invariants.events[data.checkpoint - 1].data;
        const text = machine.disk.find(`${invariants.folderOf(run)}/${files[0].path}`)?.text;
        machine.assert(!text?.endsWith(`${run}-${launch}`), `the pruned ${files[0].path} is still there`);
      }
    }
  }

  async #audit() {
    const { machine } = this;
    let found;
    const hear = (verification) => (found = verification);
    const refuse = (error) => hear({ problems: [error] });
    machine.after(machine.outside, 0, () => verifyHome(this.home).then(hear, refuse));
    await this.until('the verdict', () => found);
    return found.problems;
  }

  async #verify() {
    if (this.invariants.events.length === 0) return;
    const { changes } = this;
    const [problem] = await this.#audit();
    this.machine.note('phase', 'verified');
    this.machine.assert(!problem || this.changes > changes, `an honest history failed: ${problem?.message}`);
  }

  /** An older copy of the ledger is put back, and must neither be served nor verify. */
  async #rollBack() {
    const { machine, daemons, invariants } = this;
    if (daemons.living) machine.kill(daemons.living);
    machine.note('fault', 'ledger rolled back');
    machine.wasRolledBack = true;
    invariants.acknowledged = 0;
    const lastLaunch = invariants.events.findLast(({ type }) => type === 'launch.started');
    while (invariants.events.length >= lastLaunch.seq) machine.store.takeBack(1);
    machine.assert((await this.#audit()).length > 0, 'a ledger that was rolled back verified');
    const process = daemons.start({ onDemand: false });
    await this.until('a refusal', () => !process.alive || process.server);
    machine.assert(process.failure?.kind === 'altered', 'a ledger that was rolled back was served');
  }
}
