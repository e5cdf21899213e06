/** What really happened on the machine, kept apart from anything that the daemon believes. */
import { digestOf } from './plans.js';

export class Truth {
  /** By the id in their environment. */
  launches = new Map();
  /** The checkpoints that were written after an edit of the input, by digest, until a user accepts them. */
  tainted = new Map();
  clockWentBack = false;
  /** The sum of all jumps of the wall clock, in either direction. */
  jumpedMs = 0;
  #meters = new Map();

  /** `judge` is asked about each launch as its guard starts. */
  constructor(machine, judge) {
    Object.assign(this, { machine, judge });
  }

  /** How wrong a wall time can be when one machine writes it and another reads it. */
  get clockErrorMs() {
    return this.machine.cluster ? this.machine.cluster.maxSkewMs + this.jumpedMs : 0;
  }

  living() {
    return [...this.launches.values()].filter(({ isAlive }) => isAlive);
  }

  launched({ env, ...fields }) {
    const { TRITIUM_LAUNCH: id, TRITIUM_RUN: run, TRITIUM_STAGE: name } = env;
    this.machine.assert(!this.launches.has(id), `launch ${id} was started twice`);
    const blank = { said: [], wrote: undefined, succeeded: false, isAlive: false, livedMs: 0 };
    const launch = { id, run, name, env, boot: this.machine.boots, ...blank, ...fields };
    this.launches.set(id, launch);
    this.judge(launch);
    return launch;
  }

  born(launch) {
    const { machine } = this;
    for (const other of this.living()) {
      const isSameWork = other.folder === launch.folder && other.name === launch.name;
      machine.assert(!isSameWork, `${other.id} and ${launch.id} write the same files at once`);
      machine.assert(!other.usesGpu || !launch.usesGpu, `${other.id} and ${launch.id} share the one GPU`);
    }
    Object.assign(launch, { isAlive: true, bornAt: machine.now });
    this.#count(launch, true);
  }

  died(launch) {
    Object.assign(launch, { isAlive: false, livedMs: this.machine.now - launch.bornAt });
    launch.diedAtMonoMs = this.machine.read().mono_ms;
    this.#count(launch, false);
  }

  /** Once its guard is killed, nothing can hold a launch to its deadline, or learn how long after it it lived. */
  unguarded(launch) {
    const { machine } = this;
    if (Number.isFinite(launch.deadline))
      machine.after(machine.outside, launch.deadline - machine.now, () => this.#count(launch, false));
  }

  /** A line reaches the spool from elsewhere, after its launch has gone. */
  sayLate(launch, line) {
    const { machine } = this;
    machine.after(machine.outside, 10_000, () => {
      const spool = machine.disk.find(launch.env.TRITIUM_EVENTS);
      if (!spool?.text.endsWith('\n') || launch.boot !== machine.boots) return;
      machine.disk.append(launch.env.TRITIUM_EVENTS, `${JSON.stringify(line)}\n`);
      launch.said.push(line);
    });
  }

  resumedFrom({ id, folder }, { path, digest }) {
    const found = this.machine.disk.find(`${folder}/${path}`)?.text;
    this.machine.assert(found && digestOf(found) === digest, `${id} was offered ${path}, which is lost`);
    this.machine.assert(!this.tainted.has(digest), `${id} was offered ${path}, which an edited input made`);
  }

  #meter(run) {
    if (!this.#meters.has(run)) this.#meters.set(run, { ms: 0, at: 0, counted: new Set() });
    const meter = this.#meters.get(run);
    if (meter.counted.size > 0) meter.ms += this.machine.now - meter.at;
    meter.at = this.machine.now;
    return meter;
  }

  #count(launch, counts) {
    this.#meter(launch.run).counted[counts ? 'add' : 'delete'](launch);
  }

  /** The time during which any process of the run has lived. */
  spentMs(run) {
    return this.#meter(run).ms;
  }

  adjust(run, ms) {
    this.#meter(run).ms += ms;
  }
}
