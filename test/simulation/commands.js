/** What the simulated stages and services do, well and badly. Each tells the truth what it really did. */
import { digestOf, INPUT, resultOf } from './plans.js';

const KILLED = { code: null, signal: 9 };

class Command {
  #ending = KILLED;

  constructor(machine, launch, mark, onExit) {
    Object.assign(this, { machine, launch, random: machine.random });
    this.process = machine.spawn({
      launch,
      mark,
      onTerminate: () => this.#terminate(),
      onEnd: () => {
        machine.truth.died(launch);
        onExit(this.#ending);
      },
    });
    machine.truth.born(launch);
  }

  exit(code) {
    this.#ending = { code, signal: null };
    this.machine.kill(this.process);
  }

  /** A command that meets a full disk fails. */
  after(ms, write) {
    this.machine.after(this.process, ms, () => (this.machine.diskIsFull ? this.exit(1) : write()));
  }

  misbehaves(probability, how) {
    const does = !this.machine.isCalm && this.random.chance(probability);
    if (does) this.machine.note('fault', how);
    return does;
  }

  #terminate() {
    if (this.misbehaves(0.2, 'SIGTERM ignored')) return;
    this.after(this.random.between(0, 150), () => this.exit(this.random.pick([0, 143])));
  }
}

class Service extends Command {
  start([port]) {
    if (!this.misbehaves(0.05, 'service never ready'))
      this.after(this.random.between(0, 300), () => (this.process.port = Number(port)));
    if (this.misbehaves(0.1, 'service dies')) this.after(this.random.between(0, 2000), () => this.exit(1));
  }
}

class Stage extends Command {
  start([version, keep]) {
    const { machine, launch, random } = this;
    const resume = JSON.parse(machine.disk.get(launch.env.TRITIUM_RESUME).text);
    for (const { files } of resume.checkpoints) machine.truth.resumedFrom(launch, files[0]);
    const find = launch.find ?? ((path) => machine.disk.find(path));
    const inputVersion = () => find(`${launch.folder}/${INPUT}`)?.changed;
    launch.read = find(`${launch.folder}/${INPUT}`)?.text;
    const atStart = inputVersion();
    this.seesEdit = () => inputVersion() !== atStart;
    this.step = resume.checkpoints.at(-1)?.step ?? 0;
    const needs = Object.values(resume.needs).flatMap(({ outputs }) => outputs.map(({ path }) => path));
    const result = resultOf(machine.disk, launch.folder, {
      input: launch.read,
      name: resume.stage,
      version,
      needs,
    });

    const lastsMs = this.misbehaves(0.15, 'stage is slow')
      ? random.between(2000, 9000)
      : random.between(1, 900);
    const sometime = (write) => this.after(random.between(0, lastsMs), write);
    sometime(() => this.#writeOutputs('half'));
    for (let count = random.between(0, 2); count > 0; count--) sometime(() => this.#report());
    for (let count = keep ? 2 : 0; count > 0; count--) sometime(() => this.#save(keep));
    this.after(lastsMs, () => this.#finish(result));
  }

  #say(line) {
    this.machine.disk.append(this.launch.env.TRITIUM_EVENTS, `${JSON.stringify(line)}\n`);
    this.launch.said.push(line);
  }

  #print(line) {
    const log = this.launch.env.TRITIUM_EVENTS.replace(/[^/]+$/, 'output.log');
    this.machine.disk.touch(log);
    this.machine.disk.append(log, `${line}\n`);
  }

  #report() {
    const step = this.launch.said.length;
    const line = this.random.pick([
      { type: 'metric', step, loss: 1 },
      { type: 'record', kind: 'note', data: step },
      { type: 'progress', done: step },
    ]);
    this.#say(line);
    if (line.type === 'progress') this.#say({ type: 'params', values: { step } });
    if (line.type === 'record') this.#print(`step ${step} loss 1`);
    if (this.misbehaves(0.15, 'report repeated')) this.#say(line);
    if (this.misbehaves(0.05, 'report forged')) this.#say({ type: 'stage.sealed', stage: this.launch.name });
    if (this.misbehaves(0.1, 'report comes late')) this.machine.truth.sayLate(this.launch, line);
  }

  #save(keep) {
    const { disk } = this.machine;
    const [path, text] = [`${keep}/${++this.step}`, `step ${this.step} of ${this.launch.id}`];
    if (this.seesEdit()) this.machine.truth.tainted.set(digestOf(text), this.launch);
    disk.makeFolders(`${this.launch.folder}/${keep}`);
    disk.write(`${this.launch.folder}/${path}`, text);
    disk.syncUp(`${this.launch.folder}/${path}`, this.launch.folder);
    const line = { type: 'checkpoint', step: this.step, files: [{ path, digest: digestOf(text) }] };
    this.#say(line);
    if (this.misbehaves(0.1, 'report repeated')) this.#say(line);
    if (this.step % 3 === 0) this.#say({ type: 'release', path: `${keep}/${this.step - 2}` });
  }

  #writeOutputs(text) {
    const { disk } = this.machine;
    for (const output of this.launch.outputs) {
      const isFile = output.endsWith('.json');
      if (!isFile) disk.makeFolders(output);
      disk.write(isFile ? output : `${output}/part.json`, text);
    }
    this.launch.wrote = text;
  }

  #finish(result) {
    if (this.misbehaves(this.launch.env.FLAKY ? 0.6 : 0.08, 'stage fails')) return this.exit(1);
    if (this.misbehaves(0.01, 'stage refuses')) this.#say({ type: 'refusal', kind: 'input', message: 'no' });
    if (this.misbehaves(0.03, 'report torn'))
      this.machine.disk.append(this.launch.env.TRITIUM_EVENTS, '{"ty');
    this.launch.sawEdit = this.seesEdit();
    this.#writeOutputs(result);
    this.exit(0);
  }
}

/** What a `select` stage runs, since the daemon makes the choice. */
class Nothing extends Command {
  start() {
    this.after(1, () => this.exit(0));
  }
}

/** Gives the command's process. */
export function startCommand(machine, launch, mark, onExit) {
  const [program, ...args] = launch.words;
  const command = new ({ work: Stage, serve: Service }[program] ?? Nothing)(machine, launch, mark, onExit);
  command.start(args);
  return command.process;
}
