import { Sandbox } from '../../test/support/sandbox.js';

/** The context that each row receives. It cleans up the row's folders and processes afterwards. */
export class Bench {
  #rowTeardowns = [];
  #runTeardowns = [];
  #shared = new Map();

  constructor({ small }) {
    this.small = small;
  }

  /** Registers an action for the end of the row. Test sandboxes call it as they do `t.teardown`. */
  teardown(action) {
    this.#rowTeardowns.push(action);
  }

  /** A home and a work folder that last as long as the row. */
  sandbox() {
    return new Sandbox(this);
  }

  /** Makes something once for all rows. `make` gets a sandbox that lasts as long as the run. */
  shared(key, make) {
    if (!this.#shared.has(key))
      this.#shared.set(key, make(new Sandbox({ teardown: (action) => this.#runTeardowns.push(action) })));
    return this.#shared.get(key);
  }

  async runRow(measure) {
    try {
      return await measure(this);
    } finally {
      for (const action of this.#rowTeardowns.splice(0)) await action();
    }
  }

  async close() {
    for (const action of [...this.#rowTeardowns.splice(0), ...this.#runTeardowns.splice(0)]) await action();
  }
}
