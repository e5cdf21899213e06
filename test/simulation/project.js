/** One user's folder and plan, the things that the user does to them, and what each answer must mean. */
import { freeze } from '../../dist/plan/freeze.js';
import { inOwnFolder } from '../../dist/plan/own-folder.js';
import { parseWrittenPlan } from '../../dist/plan/schema.js';
import {
  fileOf,
  HOLDOUT,
  INPUT,
  LATE_INPUT,
  moveToCluster,
  randomPlan,
  resultOf,
  SPARE_INPUT,
  TAMPERING,
} from './plans.js';

const ENVIRONMENT = { CUDA_VISIBLE_DEVICES: '0' };

function frozen(written) {
  return freeze(parseWrittenPlan(structuredClone(written), Object.keys(written.stages)), 'plan', '/').plan;
}

export class Project {
  /** The id that the last submission gave. */
  run;
  /** The runs that the user was told are paused or cancelled, and has not submitted since. */
  halted = new Map();
  /** Whether the user has changed the plan or the input, even if only for a while. */
  wasEdited = false;
  keptWork = false;
  #submissions = { sent: 0, unanswered: 0 };
  #plan;

  constructor({ machine, daemons, invariants }, tree, written) {
    Object.assign(this, { machine, daemons, invariants, tree, random: machine.random });
    this.hasOwnFolder = !written && this.random.chance(0.25);
    this.written = written ?? randomPlan(this.random, machine.read().wall);
    machine.disk.makeFolders(this.folder);
    machine.disk.syncUp(this.folder);
    if (machine.cluster) {
      if (!written) moveToCluster(this.random, this.written);
      machine.disk.get(tree).isShared = true;
    }
    const inputs = [this.written, ...Object.values(this.written.stages)].flatMap(({ inputs = [] }) => inputs);
    for (const name of [INPUT, SPARE_INPUT, LATE_INPUT, HOLDOUT])
      if (inputs.includes(name)) this.#save(name, tree + name);
    if (!written && this.written.holdout && this.random.chance(0.5))
      machine.after(machine.outside, this.random.between(0, 1500), () => this.#replaceHoldout());
  }

  /** Where its runs work. The user edits in `tree`. */
  get folder() {
    return this.hasOwnFolder ? `${this.tree}/runs/a` : this.tree;
  }

  /** A user only ever raises it. */
  get limitMs() {
    return parseInt(this.written.budget?.wall) || Infinity;
  }

  get #submission() {
    const [folder, source] = [this.tree, 'plan.yaml'];
    this.#plan ??= frozen(this.written);
    const submission = {
      folder,
      key: source,
      source,
      source_text: JSON.stringify(this.written),
      plan: this.#plan,
    };
    return this.hasOwnFolder ? inOwnFolder(submission, 'a') : submission;
  }

  /** Some editors replace the file instead of writing into it. */
  #save(name, text, { byRename = false } = {}) {
    const { disk } = this.machine;
    if (byRename) disk.remove(`${this.tree}/${name}`);
    disk.write(`${this.tree}/${name}`, text);
    disk.syncUp(`${this.tree}/${name}`);
  }

  #ask(verb, fields, hear) {
    this.daemons.ask(verb, fields, (answer, request) => {
      if (answer.result) this.invariants.acknowledge(fields.run ?? answer.result.status?.id);
      hear?.(answer, request);
    });
  }

  submit(options = {}, hear) {
    for (const [run, how] of this.halted) if (how === 'paused') this.halted.delete(run);
    this.#submissions.sent++;
    this.#submissions.unanswered++;
    const fields = { submission: this.#submission, environment: ENVIRONMENT, fresh: false, ...options };
    this.#ask('submit', fields, (answer, request) => {
      this.#submissions.unanswered--;
      this.run = answer.result?.status.id ?? this.run;
      hear?.(answer, request);
    });
  }

  halt(outcome) {
    const { run, machine } = this;
    const { sent, unanswered } = this.#submissions;
    this.#ask('halt', { run, outcome }, ({ result }) => {
      const mayHaveResumed = unanswered > 0 || this.#submissions.sent > sent;
      if (!result || (outcome === 'paused' && mayHaveResumed)) return;
      const isLeft = machine.truth.living().some((launch) => launch.run === run);
      machine.assert(!isLeft, `a process of run ${run} lives after it was ${outcome}`);
      const isClosed = this.invariants.of(run, 'run.closed').length > 0;
      machine.assert(outcome === 'paused' || isClosed, `run ${run} was cancelled, but is not closed`);
      if (this.halted.get(run) !== 'cancelled') this.halted.set(run, outcome);
    });
  }

  discard(run = this.run) {
    this.#ask('discard', { run });
  }

  /** Keeps every stage that has run, and so accepts results that the present plan and input would not give. */
  amendKeeping(run = this.run) {
    this.keptWork = true;
    const started = this.invariants.of(run, 'launch.started').filter(({ data }) => data.role === 'stage');
    this.amend(run, [...new Set(started.map(({ data }) => data.name))]);
  }

  amend(run = this.run, keep = []) {
    this.#ask(
      'amend',
      { run, submission: this.#submission, reason: 'why not', keep },
      ({ result }, { id }) => {
        const isRecorded = this.invariants.of(run, 'run.amended').some(({ data }) => data.request === id);
        this.machine.assert(!result || isRecorded, `the amendment of ${id} is not in the ledger`);
      },
    );
  }

  carry() {
    this.#ask(
      'carry',
      { run: this.run },
      ({ result }) => result && this.submit({ carry: { note: result.note } }),
    );
  }

  export() {
    this.#ask('export', { run: this.run, evidence: false, ancestors: [], left_out: [] });
  }

  collectGarbage() {
    this.#ask('gc', { run: this.run, keep_checkpoints: this.random.between(0, 1) });
    this.#ask('gc-store', this.random.chance(0.5) ? { run: this.run, copies: 'all' } : {});
  }

  raiseBudget(remedy = '') {
    const { budget } = this.written;
    if (budget?.wall) budget.wall = `${this.limitMs + 100_000_000}ms`;
    delete budget?.deadline;
    if (!budget?.wall) delete this.written.budget;
    if (remedy.includes('carried limit'))
      this.written.budget = { wall: '100000000ms', ...this.written.budget };
    if (remedy.includes('carried deadline'))
      this.written.budget = { ...this.written.budget, deadline: '2099-01-01T00:00:00Z' };
    this.#plan = undefined;
  }

  editPlan() {
    this.wasEdited = true;
    const { run } = this.random.pick(Object.values(this.written.stages).filter((stage) => stage.run));
    if (this.written.inputs.length > 1) this.written.inputs.pop();
    else run[1] = String(Number(run[1]) + 1);
    this.#plan = undefined;
  }

  /** Returns the way to undo it, or nothing if the plan has no such input. */
  editInput(name = INPUT) {
    const before = this.machine.disk.find(`${this.tree}/${name}`)?.text;
    if (before === undefined) return undefined;
    this.wasEdited = true;
    const how = { byRename: this.random.chance(0.5) };
    this.#save(name, `${before}+`, how);
    return () => this.#save(name, before, how);
  }

  /** Saves the holdout again as it is, as a switch of branch may. */
  #replaceHoldout() {
    const { text } = this.machine.disk.get(`${this.tree}/${HOLDOUT}`);
    this.wasEdited = true;
    this.#save(HOLDOUT, text, { byRename: true });
  }

  /** Returns the way to undo it, or nothing if the run has sealed no output. */
  tamper() {
    const { data } = this.invariants.of(this.run, 'evidence.recorded').at(-1) ?? {};
    const file = data && this.machine.disk.find(`${this.folder}/${fileOf(data.path)}`);
    const isBeingMade = this.invariants
      .of(this.run, 'launch.started')
      .some((each) => each.data.launch > data?.launch && each.data.name === data.stage);
    if (!file || isBeingMade || this.invariants.of(this.run, 'run.closed').length > 0) return undefined;
    const set = (text) => Object.assign(file, { text, safeText: text });
    set(file.text + TAMPERING);
    return () => set(file.text.trim());
  }

  move() {
    this.machine.disk.rename(this.tree, (this.tree += '-moved'));
    this.machine.disk.syncUp(this.tree);
  }

  /** After completion, each output is what the present plan makes of the present input. */
  checkResults(passedOver) {
    if (this.keptWork) return;
    const { stages } = this.#submission.plan;
    const outputOf = (name) => stages.find((stage) => stage.name === name).outputs[0].path;
    const { disk } = this.machine;
    // With an optional stage, the run's own account says what it did without. Stale work still shows in the results.
    const absent = new Set(this.written.stages.a.optional ? passedOver : []);
    for (const { name, run, needs } of stages.filter(({ name, select }) => !select && !absent.has(name))) {
      const expected = resultOf(disk, this.folder, {
        input: disk.get(`${this.tree}/${INPUT}`).text,
        name,
        version: run[1],
        needs: needs.filter((need) => !absent.has(need)).map(outputOf),
      });
      const found = disk.findSafe(`${this.folder}/${fileOf(outputOf(name))}`)?.text.trim();
      this.machine.assert(found === expected, `the output of ${name} is ${found}, not ${expected}`);
    }
  }
}
