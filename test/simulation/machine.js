/** The simulated computer: clocks, processes, locks and a disk. Nothing happens on it but one step at a time. */
import { Disk, systemError } from './disk.js';

const FIRST_PID = 10_000_000;
const FIRST_WALL = Date.UTC(2027, 0, 1);

/** The machine on which the stand-ins act. */
export let machine;

export class Violation extends Error {}

export class Machine {
  /** True time, which no program can read. */
  now = 0;
  bootedAt = -5000;
  boots = 1;
  wallOffset = FIRST_WALL;
  disk = new Disk();
  diskIsFull = false;
  processes = new Map();
  /** The process whose step this is. */
  caller;
  /** A fault that strikes after so many more of the daemon's calls on the disk: `{after, strike}`. */
  trap;
  /** The Slurm cluster, in the histories that have one. */
  cluster;
  /** The installed version of the package that every stage uses. */
  torch = { version: 1, changedAt: 0 };
  /** Whether a guard can mount copies over a launch's inputs. */
  hasNamespaces = false;
  violation;
  #queue = [];
  #pids = FIRST_PID;

  /** `note` is told of each fault and event as it occurs. */
  constructor(random, note) {
    Object.assign(this, { random, note });
    /** The people outside, whom no fault kills. */
    this.outside = { alive: true, descriptors: new Map() };
    machine = this;
  }

  read() {
    return {
      boot: `boot-${this.boots}`,
      mono_ms: this.now - this.bootedAt,
      wall: this.now + this.wallOffset,
    };
  }

  /** It does not throw, since the daemon would catch that. The history ends after this step. */
  assert(condition, otherwise) {
    if (!condition) this.violation ??= new Violation(otherwise);
  }

  /** `onEnd` is called however the process ends. */
  spawn(fields = {}) {
    const process = { pid: ++this.#pids, alive: true, descriptors: new Map(), ...fields };
    this.processes.set(process.pid, process);
    return process;
  }

  kill(process) {
    if (!process.alive) return;
    process.alive = false;
    this.processes.delete(process.pid);
    for (const fd of process.descriptors.keys()) this.close(process, fd);
    process.onEnd?.();
  }

  hold(process, description) {
    let fd = 3;
    while (process.descriptors.has(fd)) fd++;
    process.descriptors.set(fd, description);
    description.holders++;
    return fd;
  }

  open(process, node) {
    return this.hold(process, { node, holders: 0, position: 0 });
  }

  close(process, fd) {
    const description = process.descriptors.get(fd);
    if (process.descriptors.delete(fd) && --description.holders === 0)
      description.node.locks?.delete(description);
  }

  /** As flock(2): a lock belongs to an open file, and a refused conversion loses the old lock. */
  tryLock(process, fd, exclusive) {
    const description = process.descriptors.get(fd);
    const locks = (description.node.locks ??= new Map());
    locks.delete(description);
    if ([...locks.values()].some((held) => held || exclusive)) return false;
    locks.set(description, exclusive);
    return true;
  }

  cutPower({ survival = 0.35 } = {}) {
    for (const process of [...this.processes.values()].reverse()) if (!process.isRemote) this.kill(process);
    if (this.disk.cutPower(this.random, survival) > 0) this.note('fault', 'unsynced write lost');
    this.store.recover();
    this.boots++;
    this.bootedAt = this.now - this.random.between(0, 8000);
  }

  fillDisk() {
    this.diskIsFull = true;
    this.after(this.outside, this.random.between(0, 3000), () => (this.diskIsFull = false));
  }

  /** Comes before each call that has an effect. A killed process's code runs on to the end of its step, with none. */
  enter() {
    if (!this.caller.alive) throw systemError('EIO', 'the process is dead');
  }

  /** Comes before each call that changes the disk. `kind` is `write`, `sync` or `rename`. */
  change(kind, path) {
    this.enter();
    let code;
    if (this.trap && this.trap.after-- === 0) {
      const { strike } = this.trap;
      this.trap = undefined;
      code = strike();
      this.enter();
    }
    if (this.diskIsFull && kind === 'write') {
      code = 'ENOSPC';
      this.note('fault', 'write refused by a full disk');
    }
    if (code === undefined) return;
    this.caller.sawDiskFail = true;
    throw systemError(code, path);
  }

  /** Gives a timer, which `cancelled` stops. It also ends with its process. */
  after(process, ms, run) {
    const timer = { at: this.now + Math.max(0, ms), process, run, cancelled: false };
    const later = this.#queue.findLastIndex(({ at }) => at > timer.at);
    this.#queue.splice(later + 1, 0, timer);
    return timer;
  }

  /** Takes steps until `isDone`, and gives false if that has not come within `ms`. */
  async runUntil(isDone, ms) {
    for (const limit = this.now + ms; !isDone();) {
      if (!(this.#queue.at(-1)?.at <= limit)) return false;
      const { at, process, run, cancelled } = this.#queue.pop();
      if (cancelled || !process.alive) continue;
      [this.now, this.caller] = [at, process];
      run();
      // Promises that the step has set going all settle before the next tick.
      await new Promise(globalThis.process.nextTick);
      this.afterStep();
      if (this.violation) throw this.violation;
    }
    return true;
  }
}
