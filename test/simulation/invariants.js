/** Holds each event, as it is written, to the truth. Only `passedOver` and the comparison with a replay use a projection. */
import { evolve } from '../../dist/projections/run/fold.js';
import { emptyState } from '../../dist/projections/table/run-table.js';
import { digestOf } from '../../dist/proofs/chain.js';
import { fileOf, INPUT } from './plans.js';

/** The fields through which an event names a blob. */
const BLOB_FIELDS = [
  'environment',
  'manifest',
  'mount_points',
  'plan',
  'source_digest',
  'stamps',
  'touched',
  'answer',
  'envelope',
];
/** How far past its true end a launch with no record may be charged, and how long a guard takes to start or end. */
const HEARTBEAT_BOUND_MS = 50_000;
const GUARD_SLACK_MS = 100;
/** How long after a job's end its record may appear, if the disk was full. A daemon counts on until then. */
const RECORD_LAG_MS = 4500;
const COUNTED_LINES = { metric: 'stage.metric', record: 'stage.record', checkpoint: 'checkpoint.saved' };

function isSame(left, right) {
  if (left === right) return true;
  if (typeof left !== 'object' || typeof right !== 'object' || !left || !right) return false;
  if (left instanceof Map || left instanceof Set) return isSame([...left], [...right]);
  const keys = Object.keys(left);
  return keys.length === Object.keys(right).length && keys.every((key) => isSame(left[key], right[key]));
}

const withRunsListed = (state) => ({ ...state, runs: [...state.runs.values()] });

const mayOverlap = ({ written }) => written.parallel > 1 || written.services !== undefined;

export class Invariants {
  events = [];
  /** The events up to here have been acknowledged to a user, or acted on. */
  acknowledged = 0;
  #bodies = [];
  #replayed = { state: emptyState(), seq: 0 };
  #comparedWith;
  #blobs = new Map();
  #forgiven = new Set();
  /** The version of the package under which each launch began, by its event. */
  #torchVersions = new WeakMap();

  /** `projectAt` gives the user's project in a folder. */
  constructor(machine, home, projectAt) {
    Object.assign(this, { machine, home, projectAt });
    this.assert = machine.assert.bind(machine);
  }

  of(run, type) {
    return this.events.filter((event) => event.run === run && event.type === type);
  }

  hasOpenAttempt(run) {
    return this.of(run, 'attempt.started').length > this.of(run, 'attempt.ended').length;
  }

  folderOf(run) {
    return this.events.findLast((event) => event.run === run && event.data.folder).data.folder;
  }

  spentMs(run) {
    const carried = this.of(run, 'run.created')[0].data.carry?.spent_ms;
    return this.of(run, 'budget.tick').at(-1)?.data.spent_ms ?? carried ?? 0;
  }

  acknowledge(run) {
    this.acknowledged = Math.max(
      this.acknowledged,
      this.events.findLastIndex((each) => each.run === run) + 1,
    );
  }

  keptThrough(seq) {
    this.assert(seq >= this.acknowledged, `event ${this.acknowledged} was acknowledged, and then lost`);
    this.events.length = this.#bodies.length = seq;
    this.#replayed = { state: emptyState(), seq: 0 };
  }

  written(body) {
    const event = JSON.parse(body);
    const { type, data } = event;
    this.machine.note('event', type, data);
    const listing = data.kind === 'folder' ? data.digest : undefined;
    for (const blob of [listing, data.carry?.note, ...BLOB_FIELDS.map((field) => data[field])].filter(
      Boolean,
    ))
      this.assert(
        this.machine.disk.findSafe(this.#blobPath(blob)),
        `${type} names a blob that is not synced`,
      );
    this.#rules[type]?.(event, this.machine.truth.launches.get(`${event.run}-${data.launch}`));
    this.events.push(event);
    this.#bodies.push(body);
  }

  /** A launch is handed to a guard or to sbatch. */
  handingOver(id) {
    const { machine } = this;
    const [run, number] = id.split('-');
    const intent = this.of(run, 'launch.started')[number - 1];
    this.assert(intent?.seq <= machine.store.safeSeq, `${id} started before its intent was synced`);
    const anchor = machine.disk.findSafe(`${this.home}/anchors/ledger.anchor`)?.text.split('\n')[1] ?? '{}';
    this.assert(JSON.parse(anchor).seq >= intent?.seq, `${id} started before a synced anchor covered it`);
    this.acknowledge(run);
  }

  /** A guard is about to start. */
  launching(launch) {
    const { machine } = this;
    const { id, run, name, folder, deadline, outputs } = launch;
    if (!launch.isJob) this.handingOver(id);
    const project = this.projectAt(folder);
    this.assert(!project.halted.has(run), `${id} started after its run was ${project.halted.get(run)}`);
    this.assert(!outputs.some((path) => machine.disk.find(path)), `${id} found an old output in its way`);
    const maxMs = machine.truth.spentMs(run) + deadline - machine.now;
    // The fence is a wall time, so a job that may run beside others depends on the clocks agreeing.
    const { clockErrorMs } = machine.truth;
    const errorMs = this.#misplacedMs(run) + (launch.isJob && mayOverlap(project) ? clockErrorMs : 0);
    this.assert(
      deadline === machine.now || maxMs - errorMs <= project.limitMs,
      `${id} may bring spend to ${maxMs} of ${project.limitMs} ms`,
    );
    const lateMs =
      machine.read().wall + deadline - machine.now - Date.parse(project.written.budget?.deadline);
    const isLate = launch.isJob && deadline > machine.now && lateMs > clockErrorMs;
    this.assert(!isLate, `${id} may run ${lateMs} ms past the plan's deadline`);
    launch.usesGpu = !launch.isJob && project.written.stages[name]?.gpus === 1;
  }

  /** `ledger` is the living daemon's. */
  compareWithReplay(ledger) {
    if (ledger === this.#comparedWith && this.#replayed.seq === this.#bodies.length) return;
    const [replayed, live] = [this.#replay(), ledger.state].map(withRunsListed);
    this.assert(isSame(replayed, live), 'the live state is not that of a replay');
    this.#comparedWith = ledger;
  }

  /** The stages that the run does without, by a replay. */
  passedOver(run) {
    const { stages } = this.#replay().runs.get(run);
    return [...stages.values()].filter(({ passedOver }) => passedOver).map(({ name }) => name);
  }

  #replay() {
    const replayed = this.#replayed;
    while (replayed.seq < this.#bodies.length)
      evolve(replayed.state, JSON.parse(this.#bodies[replayed.seq++]), this.#blob);
    return replayed.state;
  }

  #blobPath(digest) {
    return `${this.home}/blobs/${digest.replace(':', '-')}`;
  }

  #blob = (digest) => {
    if (!this.#blobs.has(digest))
      this.#blobs.set(digest, JSON.parse(this.machine.disk.get(this.#blobPath(digest)).text));
    return this.#blobs.get(digest);
  };

  #appliedOnce = ({ type, data: { request } }) => {
    const isRepeat = this.events.some((event) => event.type === type && event.data.request === request);
    this.assert(request === null || !isRepeat, `request ${request} led to a second ${type}`);
  };

  #checkLines({ run, data }, launch) {
    const spool = this.machine.disk.find(launch.env.TRITIUM_EVENTS ?? '/none')?.text ?? '';
    const surviving = launch.said.slice(0, spool.split('\n').length - 1);
    for (const [kind, type] of Object.entries(COUNTED_LINES)) {
      const stepOf = (line) => line.step ?? line.data;
      const steps = (lines) => lines.filter((line) => line.type === kind).map(stepOf);
      const recorded = this.of(run, type).flatMap((each) =>
        each.data.launch === data.launch && each.data.offset ? [stepOf(each.data)] : [],
      );
      const expected = steps(launch.said).slice(0, Math.max(recorded.length, steps(surviving).length));
      this.assert(isSame(recorded, expected), `${launch.id} said ${kind} ${expected}, not ${recorded}`);
    }
    const printed = this.of(run, 'stage.metric').filter(
      (each) => each.data.launch === data.launch && each.data.writer,
    );
    const isOnceEach = new Set(printed.map((each) => each.data.step)).size === printed.length;
    this.assert(isOnceEach, `a line of the log of ${launch.id} was recorded twice`);
  }

  #checkSpend({ run, data }, launch) {
    const { truth, boots } = this.machine;
    // Only the wall clock spans a reboot, so one that was set back can hide the time of a launch with no record.
    const isHidden =
      launch && !launch.isJob && data.cause === 'lost' && launch.boot !== boots && truth.clockWentBack;
    if (isHidden && !this.#forgiven.has(launch)) truth.adjust(run, -launch.livedMs);
    if (isHidden) this.#forgiven.add(launch);
    if (this.of(run, 'launch.started').length > this.of(run, 'launch.ended').length + 1) return;
    const [charged, spent] = [this.spentMs(run), truth.spentMs(run)];
    this.assert(
      charged >= spent - this.#misplacedMs(run),
      `spend is under the truth: ${charged} ms were charged for ${spent}`,
    );
  }

  /**
   * How much of a run's true spend wrong clocks may hide. A job's start is placed by wall time, which matters only
   * if it left no exit record or may overlap another launch. A carry brings the error along.
   */
  #misplacedMs(run) {
    const { launches, clockErrorMs } = this.machine.truth;
    if (clockErrorMs === 0) return 0;
    const carried = this.of(run, 'run.created')[0].data.carry?.run;
    const overlaps = mayOverlap(this.projectAt(this.folderOf(run)));
    return [...launches.values()]
      .filter((each) => each.run === run && each.isJob && each.bornAt && (overlaps || !each.record))
      .map(({ isAlive, bornAt, livedMs }) => (isAlive ? this.machine.now - bornAt : livedMs))
      .reduce((sum, ms) => sum + Math.min(ms, clockErrorMs), carried ? this.#misplacedMs(carried) : 0);
  }

  /** A job with an exit record is charged what it ran, and a job that never started nothing. */
  #checkJobCharge({ run, data }, launch) {
    if (launch && !launch.record) return;
    const overMs = data.duration_ms - (launch?.livedMs ?? 0);
    this.assert(overMs >= 0 && overMs <= 1, `job ${data.launch} was charged ${overMs} ms more than it ran`);
    const { truth } = this.machine;
    const ends = [...this.of(run, 'launch.ended').map((each) => each.data), data];
    const isExact = truth.clockErrorMs === 0 && !this.of(run, 'run.created')[0].data.carry;
    if (!isExact || ends.some(({ cause }) => cause === 'lost')) return;
    if (this.of(run, 'launch.started').length > ends.length) return;
    const unspentMs = this.spentMs(run) - truth.spentMs(run);
    this.assert(unspentMs <= ends.length * RECORD_LAG_MS, `${unspentMs} ms in the queue were charged`);
  }

  /** Overlapping launches are charged together, so the charge may reach the bound of whichever lived last. */
  #checkDowntime({ run, data }) {
    const intents = this.of(run, 'launch.started').map((event) => event.data);
    const { clock } = intents.find(({ launch }) => launch === data.launch);
    const boundOf = (intent) => {
      const launch = this.machine.truth.launches.get(`${run}-${intent.launch}`);
      const endMs = launch?.isAlive ? this.machine.read().mono_ms : launch?.diedAtMonoMs;
      return (endMs ?? intent.clock.mono_ms) + (launch?.boundMs ?? HEARTBEAT_BOUND_MS) + GUARD_SLACK_MS;
    };
    const maxMs = Math.max(...intents.filter((intent) => intent.clock.boot === clock.boot).map(boundOf));
    const overMs = clock.mono_ms + data.duration_ms - maxMs;
    this.assert(overMs <= 0, `launch ${data.launch} was charged ${overMs} ms of downtime beyond its bound`);
  }

  /** What its guard has recorded is in the ledger, even if the disk was full. */
  #checkRecord({ run, data }, { id, record }) {
    const killed = this.of(run, 'launch.killed').find((each) => each.data.launch === data.launch);
    this.assert(isSame(killed?.data.processes ?? [], record.killed), `what ${id} left running was not named`);
    this.assert(data.cause !== 'lost' || record.cause === 'lost', `the exit record of ${id} was lost`);
  }

  /** A stage goes on from a checkpoint only under the package that wrote it, unless the user has decided since. */
  #checkPackage = (event) => {
    const { run, data } = event;
    const { version } = this.machine.torch;
    this.#torchVersions.set(event, version);
    const saved = this.of(run, 'checkpoint.saved').findLast((each) => each.data.stage === data.name);
    const writer = saved && this.of(run, 'launch.started')[saved.data.launch - 1];
    if (!writer || this.#torchVersions.get(writer) === version) return;
    const isDecided = ({ run: id, type, data: { accepted, stage, as } }) =>
      id === run &&
      (accepted || as === 'discarded' || (/^stage\.(reset|sealed)$/.test(type) && stage === data.name));
    this.assert(
      this.events.slice(writer.seq).some(isDecided),
      `${data.name} resumed under another package, unasked`,
    );
  };

  #rules = {
    'launch.started': this.#checkPackage,
    'attempt.started': (event) => {
      if (this.events.at(-1).data.outcome !== 'interrupted') this.#appliedOnce(event);
    },
    'sources.stored': ({ data }) => {
      for (const { path, digest } of this.#blob(data.manifest).files) {
        const copy = this.machine.disk.findSafe(`${this.home}/store/${digest.replace(':', '-')}`);
        this.assert(copy && digestOf(copy.text) === digest, `the stored copy of ${path} is not synced`);
      }
    },
    'run.amended': this.#appliedOnce,
    'run.created': (event) => {
      const { truth } = this.machine;
      this.#appliedOnce(event);
      if (event.data.carry) truth.adjust(event.run, truth.spentMs(event.data.carry.run));
    },
    'budget.tick': ({ run, data }) => this.assert(data.spent_ms >= this.spentMs(run), 'spend fell'),
    'launch.ended': (event, launch) => {
      this.assert(!launch?.isAlive, `${launch?.id} was recorded as ended while it lives`);
      if (launch) this.#checkLines(event, launch);
      if (launch?.record) this.#checkRecord(event, launch);
      this.#checkSpend(event, launch);
      const { name } = this.of(event.run, 'launch.started')[event.data.launch - 1].data;
      if (this.projectAt(this.folderOf(event.run)).written.stages[name]?.slurm)
        this.#checkJobCharge(event, launch);
      else this.#checkDowntime(event);
    },
    'stage.interrupted': ({ run, data }, launch) => {
      const wasRequested = this.of(run, 'launch.stopping').some((each) => each.data.launch === data.launch);
      const isShutdown = launch?.record?.cause === 'stopped' && !wasRequested && !launch.isJob;
      this.assert(isShutdown === (data.by === 'shutdown'), `${launch?.id} was not interrupted by ${data.by}`);
    },
    'recovery.moved': ({ run, data }) => {
      const path = `${this.folderOf(run)}/${data.path}`;
      const isWriter = ({ outputs, folder, words }) =>
        outputs.includes(path) || path === `${folder}/${words[2]}`;
      this.assert(!this.machine.truth.living().some(isWriter), `${path} was moved under its writer`);
    },
    'evidence.recorded': ({ run, data }, launch) => {
      const file = this.machine.disk.findSafe(`${this.folderOf(run)}/${fileOf(data.path)}`);
      this.assert(file, `${data.path} was recorded before it was synced`);
      const digest = data.kind === 'file' ? data.digest : this.#blob(data.digest)[0]?.digest;
      const wrote = launch?.wrote ?? file?.text ?? '';
      this.assert(digest === digestOf(wrote), `${data.path} is not what its launch wrote`);
    },
    'output.reused': ({ run, data }) => {
      const file = this.machine.disk.findSafe(`${this.folderOf(run)}/${fileOf(data.path)}`);
      const digest = data.kind === 'file' ? data.digest : this.#blob(data.digest)[0]?.digest;
      this.assert(
        file && digest === digestOf(file.text),
        `the copy of ${data.path} is not synced, or differs`,
      );
    },
    'stage.failed': ({ run, data }, launch) => {
      const isCancelled = this.of(run, 'attempt.halting').some((each) => each.data.outcome === 'cancelled');
      const isWasted = launch?.succeeded && data.failure.message.includes('ENOSPC') && !isCancelled;
      this.assert(!isWasted, `the finished work of ${launch?.id} was thrown away for want of space`);
    },
    'input.changed': ({ run, data }) => {
      const { wasEdited, hasOwnFolder } = this.projectAt(this.folderOf(run));
      const isSource = /^(data|spare|late)\.txt$/.test(data.path);
      this.assert(
        !isSource || (wasEdited && !hasOwnFolder),
        `${data.path} was doubted, but the launch saw no edit`,
      );
    },
    'stage.kept': ({ run, data }) => {
      const { tainted } = this.machine.truth;
      for (const [digest, launch] of tainted)
        if (launch.run === run && launch.name === data.stage) tainted.delete(digest);
    },
    'stage.sealed': ({ run, data }, launch) => {
      this.assert(!launch?.sawEdit, `${data.stage} was sealed, but its input was edited while it ran`);
      const frozen = this.of(run, 'input.frozen').findLast((each) => each.data.path === INPUT).data.digest;
      const hasReadFrozen = launch?.read === undefined || digestOf(launch.read) === frozen;
      this.assert(hasReadFrozen, `${data.stage} was sealed, but did not read the frozen input`);
      this.assert(launch?.succeeded, `${data.stage} was sealed, but its launch did not succeed`);
      const recorded = this.of(run, 'evidence.recorded').filter((each) => each.data.launch === data.launch);
      this.assert(
        recorded.length === launch?.outputs.length,
        `${data.stage} was sealed without its evidence`,
      );
      const last = (type) =>
        this.of(run, type).findLast((each) => (each.data.stage ?? data.stage) === data.stage);
      const { every_attempt: repeats } = this.projectAt(this.folderOf(run)).written.stages[data.stage];
      const reopened = Math.max(last('stage.reset')?.seq ?? 0, repeats ? last('attempt.started').seq : 0);
      this.assert((last('stage.sealed')?.seq ?? 0) <= reopened, `${data.stage} was sealed twice`);
    },
  };
}
