/** A model of native/guard as a job: on another machine, with its own clocks, and with files in place of locks. */
import { startCommand } from './commands.js';

const STOP_POLL_MS = 1000;
const LATE_SIGNAL_MS = 250;
const KILL_MARGIN_MS = 100;

function parseScript(script) {
  const [, ...words] = [...script.split('\nexec ')[1].matchAll(/'([^']*)'/g)].map(([, word]) => word);
  const flags = { '--output': [] };
  for (let index = 0; index < words.length; index += 2) (flags[words[index]] ??= []).push(words[index + 1]);
  return flags;
}

export class JobGuard {
  #cause;
  #wasSignalled = false;

  /** `onEnd` is told whether the job's script exited 0. */
  constructor(cluster, job, clock, onEnd) {
    const { machine } = cluster;
    Object.assign(this, { cluster, machine, job, clock, flags: parseScript(job.script) });
    this.records = this.flags['--folder'][0];
    this.graceMs = Number(this.flags['--grace-ms']);
    const end = () => {
      // Slurm ends whatever a job's script leaves behind.
      if (this.command) machine.kill(this.command);
      onEnd(this.launch?.record?.cause === 'exit' && this.launch.record.code === 0);
    };
    this.process = machine.spawn({ guard: this, isRemote: true, onEnd: end });
    this.#after(machine.random.between(0, 30), () => this.#begin());
  }

  kill() {
    this.machine.kill(this.process);
  }

  signalCommand() {
    if (!this.command?.alive) return;
    this.#wasSignalled = true;
    this.command.onTerminate();
  }

  stop(cause) {
    if (this.#cause || this.isJudged) return;
    this.#cause = cause;
    if (!this.command?.alive) return;
    const lastMs = this.launch.deadline - Math.min(KILL_MARGIN_MS, this.graceMs >> 2) - this.machine.now;
    this.#after(Math.min(this.graceMs, lastMs), () => this.machine.kill(this.command));
    this.command.onTerminate();
  }

  #after(ms, run) {
    if (Number.isFinite(ms)) this.machine.after(this.process, ms, run);
  }

  #write(name, record) {
    const path = `${this.records}/${name}.json`;
    this.machine.disk.write(path, JSON.stringify({ version: 1, ...record }));
    this.machine.disk.syncUp(path, this.records);
  }

  #begin() {
    const { machine, flags, job } = this;
    const { disk } = machine;
    const fence = flags['--fence'] ? Number(disk.find(flags['--fence'][0])?.text) : Infinity;
    const isClaimed = !disk.find(this.records) || disk.find(`${this.records}/start.json`);
    if (isClaimed) machine.note('fault', 'job finds its launch taken');
    if (isClaimed || Number.isNaN(fence) || machine.diskIsFull) return this.kill();

    const { wall, mono_ms } = this.clock();
    const isolation = { method: machine.hasNamespaces ? 'namespaces' : 'none' };
    const untilFenceMs = Math.max(0, fence - Number(flags['--reserve-ms'] ?? 0) - wall);
    const allowanceMs = Math.min(untilFenceMs, Number(flags['--allowance-ms'] ?? Infinity));
    this.#write('start', { job: job.id, node: 'n1', wall, mono_ms, allowance_ms: allowanceMs, isolation });
    if (machine.random.chance(0.1)) disk.write(`${this.records}/tasks`, '');
    this.launch = machine.truth.launched({
      ...{ folder: job.folder, env: job.env, words: flags['--run'], isJob: true },
      outputs: flags['--output'].map((path) => `${job.folder}/${path}`),
      deadline: machine.now + allowanceMs,
    });
    this.#beat(machine.random.pick([3000, 50_000]));
    this.#watchStopRequest();
    if (allowanceMs <= this.graceMs) this.stop('deadline');
    if (this.#cause) return this.#exited({ code: null, signal: null });
    this.#after(allowanceMs - this.graceMs, () => this.command.alive && this.stop('deadline'));
    this.command = startCommand(machine, this.launch, undefined, (ending) => this.#exited(ending));
    this.command.isRemote = true;
  }

  #beat(boundMs) {
    const { boot, mono_ms } = this.clock();
    this.#write('heartbeat', { boot, mono_ms, bound_ms: boundMs });
    this.#after(boundMs / 3, () => this.#beat(boundMs));
  }

  #watchStopRequest() {
    if (this.machine.disk.find(this.flags['--until-exists'][0])) this.stop('stopped');
    else this.#after(STOP_POLL_MS, () => this.#watchStopRequest());
  }

  /** After an exit, the guard waits for a late signal and then asks Slurm whether the job was preempted. */
  #exited(ending) {
    const record = { phase: 'run', ...ending, ended_mono_ms: this.clock().mono_ms + 1, killed: [] };
    this.#after(this.#cause ? 0 : LATE_SIGNAL_MS, () => {
      const { cluster, launch } = this;
      const isBlind = !this.#cause && (cluster.isDown || cluster.befalls(0.3, 'guard cannot ask Slurm'));
      if (isBlind) record.preemption_unknown = true;
      record.cause = this.#cause ?? (this.job.isPreempted && !isBlind ? 'stopped' : 'exit');
      this.isJudged = true;
      launch.succeeded = record.cause === 'exit' && record.code === 0 && !this.#wasSignalled;
      this.#finish(record);
    });
  }

  #finish(record) {
    const { machine, launch } = this;
    if (machine.diskIsFull) return this.#after(1000, () => this.#finish(record));
    const outputs = record.code === 0 ? launch.outputs.flatMap((path) => machine.disk.filesAt(path)) : [];
    for (const path of outputs) machine.disk.syncUp(path, launch.folder);
    this.#write('exit', record);
    launch.record = record;
    this.kill();
  }
}
