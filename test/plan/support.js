/** Plans and histories that never leave this process. */
import { mkdirSync, mkdtempSync, realpathSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { draftProblem } from '../../dist/events/validate.js';
import { planSubmission } from '../../dist/plan/load.js';
import { tickTo } from '../../dist/projections/run/budget.js';
import { evolve } from '../../dist/projections/run/fold.js';
import { emptyState } from '../../dist/projections/table/run-table.js';
import { allowanceFor, budgetTerms } from '../../dist/scheduler/allowance.js';
import { decide } from '../../dist/scheduler/decide.js';
import { verdictOf } from '../../dist/scheduler/verdict.js';

/** Reads `plan.yaml` in a folder of its own. A file's contents may be a function that makes it. */
export function frozen(written, files = {}) {
  const folder = realpathSync(mkdtempSync(join(tmpdir(), 'tritium-plan-')));
  const text = typeof written === 'string' || Buffer.isBuffer(written) ? written : JSON.stringify(written);
  try {
    for (const [name, contents] of Object.entries({ ...files, 'plan.yaml': text })) {
      const path = join(folder, name);
      mkdirSync(dirname(path), { recursive: true });
      if (typeof contents === 'function') contents(path);
      else writeFileSync(path, contents);
    }
    return planSubmission(join(folder, 'plan.yaml')).plan;
  } catch (error) {
    error.message = error.message.replaceAll(`${folder}/plan.yaml:`, '');
    throw error;
  } finally {
    rmSync(folder, { recursive: true });
  }
}

export const EPOCH = Date.parse('2027-01-01T00:00:00Z');
export const SOME_DIGEST = `blake3:${'0'.repeat(64)}`;
const RUN = 'a'.repeat(16);

/** One run in its first attempt. Each step is folded by the real projections, so an illegal one throws. */
export class History {
  state = emptyState();
  now = { boot: 'first', mono_ms: 1000, wall: EPOCH };
  /** The ledger's own first event plays no part here. */
  #seq = 1;

  constructor(written, files) {
    this.plan = frozen(written, files);
    this.#fold(RUN, 1, 'run.created', {
      ...{ name: 'n', key: 'k', folder: '/work', folder_id: 'f', request: 'first', carry: null },
      ...{ plan: SOME_DIGEST, source: 'plan.yaml', source_digest: SOME_DIGEST },
      budget: budgetTerms(this.plan, EPOCH),
    });
    this.run = this.state.runs.get(RUN);
    for (const path of this.plan.inputs)
      this.add('input.frozen', { path, digest: SOME_DIGEST, kind: 'file', bytes: 1 });
    this.attempt('first');
  }

  #fold(run, n, type, data) {
    const problem = draftProblem({ type, data });
    if (problem) throw new Error(problem);
    evolve(this.state, { seq: ++this.#seq, run, n, type, data, v: 1, at: this.now.wall }, () => this.plan);
  }

  get seq() {
    return this.#seq;
  }

  add(type, data) {
    this.#fold(RUN, this.run.events + 1, type, data);
    return this;
  }

  /** With a null request, it is a daemon's own resume. */
  attempt(request) {
    const attempt = this.run.attempts.length;
    if (this.run.attempts.at(-1)?.ended === null)
      this.add('attempt.ended', { attempt, outcome: 'interrupted', failure: null });
    return this.add('attempt.started', {
      attempt: attempt + 1,
      host: 'h',
      processor: 'p',
      version: '1',
      request,
    });
  }

  wait(ms) {
    this.now = { ...this.now, mono_ms: this.now.mono_ms + ms, wall: this.now.wall + ms };
    return this;
  }

  tick() {
    for (const { type, data } of tickTo(this.run, this.now.mono_ms)) this.add(type, data);
    return this;
  }

  stage(name) {
    return this.plan.stages.find((stage) => stage.name === name);
  }

  launch(name) {
    return [...this.run.launches.values()].find((launch) => launch.name === name);
  }

  allowance(name) {
    return allowanceFor(this.run, this.plan, this.now.wall, this.stage(name));
  }

  start(name) {
    const { boot, mono_ms } = this.tick().now;
    return this.add('launch.started', {
      ...{ launch: this.run.launchCount + 1, role: this.stage(name) ? 'stage' : 'service', name },
      ...{ clock: { boot, mono_ms }, gpus: [], port: null, stamps: null },
      ...this.allowance(name),
    });
  }

  serve(name) {
    return this.start(name).add('service.ready', { launch: this.launch(name).launch, answer: null });
  }

  end(name, ending = {}) {
    const { launch, clock } = this.tick().launch(name);
    const duration_ms = this.now.mono_ms - clock.mono_ms;
    return this.add('launch.ended', {
      ...{ launch, cause: 'exit', phase: 'run', code: 0, signal: null, duration_ms },
      ...ending,
    });
  }

  settle(name) {
    const launch = this.launch(name);
    const verdict = verdictOf(this.run, launch);
    if (verdict) return this.add(verdict.type, verdict.data);
    const of = { stage: name, launch: launch.launch };
    for (const { path } of this.stage(name).outputs)
      this.add('evidence.recorded', { ...of, path, digest: SOME_DIGEST, kind: 'file', bytes: 1 });
    return this.add('stage.sealed', of);
  }

  /** A whole launch, with its verdict. */
  ran(name, ms = 0, ending = {}) {
    return this.start(name).wait(ms).end(name, ending).settle(name);
  }

  halt(outcome) {
    return this.add('attempt.halting', { outcome, failure: { kind: 'stopped', message: outcome } });
  }

  actions(world = {}) {
    return decide(this.run, this.plan, {
      ...{ now: this.now, observed: new Map(), answered: new Set(), freeGpus: [] },
      ...{ inherited: false, qualified: true },
      ...world,
    });
  }

  /** What `decide` answers, each action as its type and its subject. */
  decision(world) {
    return this.actions(world).map(({ do: type, stage, launch, service, outcome, gpus = [] }) =>
      [type, stage?.name ?? launch?.name ?? service ?? outcome ?? [], gpus].flat().join(' '),
    );
  }
}
