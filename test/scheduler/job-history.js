/** A history whose Slurm jobs are only what a test says that the daemon sees of them. */
import { History } from '../plan/support.js';

const UNSEEN = {
  start: null,
  unstartedAtMs: null,
  exit: null,
  maxDurationMs: null,
  report: null,
  rejection: null,
  gone: false,
  files: 'current',
};

export class JobHistory extends History {
  sights = new Map();

  /** The guard of a stage's job starts now, by a node's clock that may be off. */
  begins(name, { skewMs = 0, allowanceMs = this.launch(name).allowance_ms } = {}) {
    const start = { job: '7', node: 'n1', wall: this.now.wall + skewMs, allowance_ms: allowanceMs };
    return this.sees(name, { start });
  }

  exits(name, duration_ms, ending = {}) {
    return this.sees(name, {
      exit: { cause: 'exit', phase: 'run', code: 0, signal: null, duration_ms, ...ending },
    });
  }

  /** A null state is that of a job which Slurm has forgotten. */
  leaves(name, state = 'COMPLETED') {
    return this.sees(name, { gone: true, report: { job: '7', state, reason: null } });
  }

  sees(name, news) {
    const { launch } = this.launch(name);
    this.sights.set(launch, { ...UNSEEN, ...this.sights.get(launch), ...news });
    return this;
  }

  reboot() {
    this.now = { boot: `${this.now.boot}+`, mono_ms: 50, wall: this.now.wall };
    return this;
  }

  actions(world) {
    return super.actions({ jobs: this.sights, ...world });
  }

  /** Does what `decide` says of launches that are open, until it says something else. */
  follow(world) {
    for (;;) {
      const [action] = this.actions(world);
      const launch = action?.launch?.launch;
      if (action?.drafts) for (const { type, data } of action.drafts) this.add(type, data);
      else if (action?.do === 'release') this.add('launch.ended', { ...action.ending, launch });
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
