/** A history whose jobs are only what a test says that the daemon sees of them. */
import { explainReport } from '../../dist/executors/slurm/states.js';
import { History } from '../plan/support.js';

export class JobHistory extends History {
  #facts = new Map();

  /** The guard of a stage's job starts now, by a node's clock that may be off. */
  begins(name, { skewMs = 0, allowanceMs = this.launch(name).allowance_ms } = {}) {
    const start = {
      job: '7',
      node: 'n1',
      wall: this.now.wall + skewMs,
      mono_ms: 0,
      allowance_ms: allowanceMs,
    };
    return this.sees(name, { start });
  }

  exits(name, durationMs, ending = {}) {
    return this.sees(name, {
      exit: { cause: 'exit', phase: 'run', code: 0, signal: null, ended_mono_ms: durationMs, ...ending },
    });
  }

  /** A null state is that of a job which Slurm has forgotten. */
  leaves(name, state = 'COMPLETED') {
    return this.sees(name, { gone: true, report: explainReport({ job: '7', state, reason: null }) });
  }

  sees(name, news) {
    const { launch } = this.launch(name);
    this.#facts.set(launch, { ...this.#facts.get(launch), ...news });
    return this;
  }

  reboot() {
    this.now = { boot: `${this.now.boot}+`, mono_ms: 50, wall: this.now.wall };
    return this;
  }

  actions({ observed = [], ...world } = {}) {
    const jobs = [...this.#facts].map(([launch, { gone, exit = null, start = null, ...job }]) => {
      const state = gone ? (exit ? 'ended' : 'lost') : start ? 'running' : 'queued';
      return [launch, { state, exit, job: { start, ...job } }];
    });
    return super.actions({ observed: new Map([...jobs, ...observed]), ...world });
  }

  /** Does what `decide` says of launches that are open, until it says something else. */
  follow(world) {
    for (;;) {
      const [action] = this.actions(world);
      const launch = action?.launch?.launch;
      if (action?.drafts) for (const { type, data } of action.drafts) this.add(type, data);
      else if (action?.do === 'close') this.add('launch.ended', { ...action.ending, launch });
      else if (action?.do === 'stop') this.add('launch.stopping', { launch, failure: action.failure });
      else if (action?.do === 'settle') this.settle(action.launch.name);
      else if (action?.do === 'tick') this.tick();
      else return this;
    }
  }

  get spent() {
    return this.run.budget.spentMs;
  }
}
