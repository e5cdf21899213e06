/** A model of Slurm behind its four commands, so that the real Slurm executor runs in the simulation. */
import { JobGuard } from './job-guard.js';

const UNREACHABLE = { error: 'Unable to contact slurm controller (connect failure)' };
const TIMED_OUT = { error: 'Socket timed out on send/recv operation' };
const KILL_WAIT_MS = 2000;

const option = (args, name) => args.find((each) => each.startsWith(`--${name}=`))?.slice(name.length + 3);

export class Cluster {
  isDown = false;
  /** The largest distance that a node's wall clock has had from the daemon's. */
  maxSkewMs = 0;
  #jobs = [];
  #names = new Set();
  #controller = { alive: true };

  /** `onSubmit` is told the name of each launch when sbatch is first called for it. */
  constructor(machine, onSubmit) {
    const { random } = machine;
    Object.assign(this, { machine, random, onSubmit });
    this.keepsAccounts = random.chance(0.4);
    this.skewMs = random.pick([0, 0, 0, 700, 20_000, 3_600_000]);
  }

  /** Draws whether a fault strikes, and counts it. */
  befalls(probability, fault) {
    const strikes = !this.machine.isCalm && this.random.chance(probability);
    if (strikes) this.machine.note('fault', fault);
    return strikes;
  }

  goDown() {
    this.machine.note('fault', 'controller down');
    this.isDown = true;
    this.#later(0, 8000, () => (this.isDown = false));
  }

  /** `reply` gets `{output}` or `{error}`. A command has its effect even if its caller dies first. */
  call(program, args, env, reply) {
    const name = option(args, 'job-name');
    if (name && !this.#names.has(name)) this.onSubmit(name);
    this.#names.add(name);
    // sbatch reads the script at once.
    const script = program === 'sbatch' ? this.machine.disk.find(args.at(-1))?.text : undefined;
    this.#later(1, 40, () => {
      const answer = this.isDown ? UNREACHABLE : this[program](args, env, script);
      this.#later(1, this.befalls(0.03, 'answer comes late') ? 4000 : 40, () => reply(answer));
    });
  }

  sbatch(args, env, script) {
    if (this.befalls(0.04, 'job refused for now')) return { error: 'QOSMaxSubmitJobPerUserLimit' };
    if (this.befalls(0.02, 'job refused')) return { error: 'invalid partition specified' };
    const submit = () => {
      const id = String(this.#jobs.length + 1);
      const job = { id, name: option(args, 'job-name'), folder: option(args, 'chdir'), env, script };
      this.#jobs.push(job);
      this.#enqueue(job);
      return { output: `${id}\n` };
    };
    if (!this.befalls(0.15, 'answer of sbatch lost')) return submit();
    this.#later(0, this.random.pick([0, 6000]), submit);
    return TIMED_OUT;
  }

  squeue(args) {
    const names = option(args, 'name').split(',');
    const listed = this.#jobs.filter(({ name, isForgotten }) => names.includes(name) && !isForgotten);
    const row = ({ name, id, state, isPreempted }) =>
      `${name}|${id}|${state}|${isPreempted ? '2027-01-01T00:00:00' : 'N/A'}|${state === 'PENDING' ? 'Resources' : 'None'}\n`;
    return { output: listed.map(row).join('') };
  }

  sacct(args) {
    if (!this.keepsAccounts) return { error: 'Slurm accounting storage is disabled' };
    const { name, state, isPreempted } = this.#jobs[option(args, 'jobs') - 1];
    return { output: `${name}|${isPreempted ? 'PREEMPTED' : state}\n` };
  }

  scancel(ids) {
    for (const id of ids) this.#evict(this.#jobs[id - 1], 'CANCELLED');
    return { output: '' };
  }

  #later(minMs, maxMs, run) {
    this.machine.after(this.#controller, this.random.between(minMs, maxMs), run);
  }

  #enqueue(job) {
    Object.assign(job, { state: 'PENDING', guard: undefined, endsAs: undefined });
    const maxWaitMs = this.befalls(0.1, 'long wait in the queue') ? 40_000 : this.random.pick([100, 2500]);
    if (this.befalls(0.04, 'job cancelled in the queue'))
      this.#later(0, maxWaitMs, () => this.scancel([job.id]));
    this.#later(0, maxWaitMs, () => job.state === 'PENDING' && this.#start(job));
  }

  #start(job) {
    const { machine, random } = this;
    const skewMs =
      this.skewMs && this.befalls(1, 'node clock skewed') ? random.between(-this.skewMs, this.skewMs) : 0;
    this.maxSkewMs = Math.max(this.maxSkewMs, Math.abs(skewMs));
    const bootedAt = -random.between(0, 1e9);
    const clock = () => ({
      boot: 'node',
      mono_ms: machine.now - bootedAt,
      wall: machine.read().wall + skewMs,
    });
    job.state = 'RUNNING';
    const guard = (job.guard = new JobGuard(this, job, clock, (succeeded) => this.#end(job, succeeded)));
    const sometimes = (probability, fault, strike) => {
      if (!random.chance(probability)) return;
      machine.after(guard.process, random.between(0, 700), () => this.befalls(1, fault) && strike());
    };
    sometimes(0.15, 'job preempted', () => this.#preempt(job));
    sometimes(0.08, 'job evicted', () =>
      this.#evict(job, random.pick(['TIMEOUT', 'CANCELLED', 'PREEMPTED'])),
    );
    sometimes(0.05, 'job requeued', () => this.#evict(job, 'REQUEUED'));
    sometimes(0.08, 'node fails', () => ((job.endsAs = 'NODE_FAIL'), guard.kill()));
  }

  /** During a preemption's grace, Slurm signals the tasks but not the guard. */
  #preempt(job) {
    job.isPreempted = true;
    job.guard.signalCommand();
    this.machine.after(job.guard.process, 1500, () => this.#evict(job, 'PREEMPTED'));
  }

  #evict(job, state) {
    if (job.state === 'PENDING') return this.#leave(job, state);
    if (job.state !== 'RUNNING') return;
    const { guard } = job;
    Object.assign(job, { state: 'COMPLETING', endsAs: state });
    guard.stop('stopped');
    this.machine.after(guard.process, KILL_WAIT_MS, () => guard.kill());
  }

  #end(job, succeeded) {
    job.state = 'COMPLETING';
    this.#later(0, job.endsAs === 'NODE_FAIL' ? 10_000 : 300, () => {
      if (job.endsAs === 'REQUEUED') this.#enqueue(job);
      else this.#leave(job, job.endsAs ?? (succeeded ? 'COMPLETED' : 'FAILED'));
    });
  }

  #leave(job, state) {
    job.state = state;
    if (this.befalls(0.3, 'job forgotten')) this.#later(0, 1500, () => (job.isForgotten = true));
  }
}
