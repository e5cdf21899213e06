/** A model of native/guard, with the same flags, locks and records. test/guard holds the real one to them. */
import { startCommand } from './commands.js';

const NEED_POLL_MS = 400;
const KILL_MARGIN_MS = 100;
const SAMPLE_MS = 2000;

function parseFlags(args) {
  const flags = { '--output': [], '--run': [] };
  for (let index = 0; index < args.length; index += 2) (flags[args[index]] ??= []).push(args[index + 1]);
  return flags;
}

/** Returns how a launch finds a file. As in Linux, a mount is gone once its mount point has been replaced. */
function mountSandbox({ disk }, file) {
  const words = file === undefined ? [] : disk.get(file).text.split('\0');
  const mounts = new Map();
  words.forEach((word, index) => {
    const [source, target] = words.slice(index + 1);
    if (word === 'mount') mounts.set(target, { copy: disk.find(source), point: disk.find(target) });
  });
  return (path) => {
    const [mount, node] = [mounts.get(path), disk.find(path)];
    return mount && mount.point === node ? mount.copy : node;
  };
}

export class Guard {
  #cause;
  #isOver = false;
  #killed = [];

  constructor(machine, { args, cwd, env, inherited, onEnd }) {
    const flags = parseFlags(args);
    this.machine = machine;
    this.records = flags['--folder'][0];
    this.graceMs = Number(flags['--grace-ms']);
    this.sandbox = flags['--sandbox']?.[0];
    this.stallMs = Number(flags['--stall-ms'] ?? Infinity);
    this.needLock = flags['--while-locked']?.[0];
    const firstBoundMs = Number(flags['--heartbeat-bound-ms']);
    this.expiresAt = Number(flags['--last-heartbeat-ms']) + machine.bootedAt + firstBoundMs;
    // Each record states its own bound. Most stages here last seconds, so most guards keep a shorter one.
    this.boundMs = machine.isCalm ? firstBoundMs : machine.random.pick([1500, 3000, firstBoundMs]);
    const outputs = flags['--output'].map((path) => `${cwd}/${path}`);
    const deadline = Number(flags['--deadline-ms'] ?? Infinity) + machine.bootedAt;
    this.launch = machine.truth.launched({ folder: cwd, env, words: flags['--run'], outputs, deadline });
    const mark = `TRITIUM_LAUNCH=${env.TRITIUM_LAUNCH}`;
    this.process = machine.spawn({ guard: this, mark, onEnd, onTerminate: () => this.#stop('stopped') });
    for (const description of inherited) machine.hold(this.process, description);
    this.#after(machine.random.between(0, 10), () => this.#begin());
  }

  /** The command dies with its guard, unless it has gone into the background. */
  kill({ leavingCommand }) {
    this.machine.kill(this.process);
    if (!this.command?.alive) return;
    if (!leavingCommand || this.isDiskHung) return this.machine.kill(this.command);
    this.machine.note('fault', 'stage outlives its guard');
    this.machine.truth.unguarded(this.launch);
  }

  #after(ms, run) {
    if (Number.isFinite(ms)) this.machine.after(this.process, ms, run);
  }

  #begin() {
    const { machine, launch } = this;
    if (machine.diskIsFull) return machine.kill(this.process);
    machine.disk.write(`${this.records}/start.json`, JSON.stringify({ version: 1, pid: this.process.pid }));
    const untilStopMs = launch.deadline - this.graceMs - machine.now;
    if (untilStopMs <= 0) return this.#stop('deadline');
    if (this.needLock) this.#watchNeed(machine.open(this.process, machine.disk.get(this.needLock)));
    if (this.#cause) return;
    this.#after(untilStopMs, () => this.#stop('deadline'));
    launch.find = mountSandbox(machine, this.sandbox);
    this.writer = machine.spawn();
    this.#beat();
    this.command = startCommand(machine, launch, this.process.mark, (ending) => this.#exited(ending));
    this.#watchHeartbeat();
    this.#sample(SAMPLE_MS);
    this.#watchActivity(0);
  }

  /** Each sample comes at twice the age of the last. */
  #sample(elapsed_ms) {
    this.#after(elapsed_ms === SAMPLE_MS ? SAMPLE_MS : elapsed_ms / 2, () => {
      const { disk, diskIsFull } = this.machine;
      const path = `${this.records}/usage.jsonl`;
      const line = `${JSON.stringify({ elapsed_ms, cpu_ms: elapsed_ms, memory_bytes: 1 })}\n`;
      if (!diskIsFull && disk.find(this.records)) disk.write(path, (disk.find(path)?.text ?? '') + line);
      this.#sample(2 * elapsed_ms);
    });
  }

  /** Only reports count as activity here. */
  #watchActivity(reports) {
    this.#after(this.stallMs, () => {
      const { length } = this.launch.said;
      if (length > reports) return this.#watchActivity(length);
      if (!this.#cause && !this.#isOver) this.machine.note('fault', 'stage stalls');
      this.#stop('stall');
    });
  }

  /** The heartbeat has a process of its own, which lives as long as the launch does, with or without the guard. */
  #beat() {
    const { machine, boundMs } = this;
    machine.after(this.writer, boundMs / 10, () => {
      const { boot, mono_ms } = machine.read();
      this.#beat();
      if (machine.isCalm || !this.process.alive) this.isDiskHung = false;
      else if (machine.random.chance(0.03)) this.isDiskHung = !this.isDiskHung;
      if (this.isDiskHung) return machine.note('fault', 'heartbeat not written');
      const record = JSON.stringify({ version: 1, boot, mono_ms, bound_ms: boundMs });
      machine.disk.sync(machine.disk.write(`${this.records}/heartbeat.json`, record));
      this.expiresAt = machine.now + boundMs;
      this.launch.boundMs = boundMs;
    });
  }

  #watchHeartbeat() {
    const leftMs = this.expiresAt - KILL_MARGIN_MS - this.machine.now;
    if (leftMs <= 0) return this.machine.kill(this.command);
    const untilStopMs = leftMs - this.boundMs / 5;
    if (untilStopMs <= 0 && !this.#cause) this.machine.note('fault', 'launch stopped for its heartbeat');
    if (untilStopMs <= 0) this.#stop('lost');
    this.#after(Math.min(this.boundMs / 2, untilStopMs > 0 ? untilStopMs : leftMs), () =>
      this.#watchHeartbeat(),
    );
  }

  /** Some commands leave a helper running, and some fill the disk with their last write. */
  #exited(ending) {
    const { machine } = this;
    machine.kill(this.writer);
    const befalls = (chance) => ending.code === 0 && !machine.isCalm && machine.random.chance(chance);
    if (!this.#cause && befalls(0.05)) {
      machine.note('fault', 'helper left running');
      this.#killed = ['tensorboard'];
    }
    if (befalls(0.02)) machine.fillDisk();
    this.#finish(ending);
  }

  #watchNeed(fd) {
    if (this.#cause || this.#isOver) return;
    if (this.machine.tryLock(this.process, fd, true)) this.#stop('unneeded');
    else this.#after(NEED_POLL_MS, () => this.#watchNeed(fd));
  }

  #stop(cause) {
    if (this.#cause || this.#isOver) return;
    this.#cause = cause;
    if (!this.command) return this.#finish({ code: null, signal: null });
    const lastMs = this.launch.deadline - Math.min(KILL_MARGIN_MS, this.graceMs >> 2) - this.machine.now;
    this.#after(Math.min(this.graceMs, lastMs), () => this.machine.kill(this.command));
    this.command.onTerminate();
  }

  #finish({ code, signal }) {
    const { machine, launch } = this;
    if (!this.process.alive) return;
    this.#isOver = true;
    const cause = this.#cause ?? 'exit';
    const record = {
      version: 1,
      cause,
      phase: 'run',
      code,
      signal,
      ended_mono_ms: machine.read().mono_ms + 1,
      killed: this.#killed,
    };
    launch.succeeded = cause === 'exit' && code === 0;
    this.#after(machine.random.between(0, 40), () => {
      const { disk } = machine;
      const synced = launch.succeeded ? launch.outputs.flatMap((path) => disk.filesAt(path)) : [];
      if (machine.diskIsFull && synced.length > 0) {
        machine.note('fault', 'outputs not synced for lack of space');
        record.phase = 'sync';
      } else for (const path of synced) disk.syncUp(path, launch.folder);
      // Its space was set aside at the start.
      disk.write(`${this.records}/exit.json`, JSON.stringify(record));
      disk.syncUp(`${this.records}/exit.json`, this.records);
      launch.record = record;
      machine.kill(this.process);
    });
  }
}
