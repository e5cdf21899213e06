/** Starts the real daemon on the simulated machine, and carries requests to it as the client does. */
import { Daemon } from '../../dist/daemon/daemon.js';
import { ServiceManager } from '../../dist/daemon/services/service-manager.js';
import { expectedFailure } from '../../dist/errors.js';

const IDLE_MS = 30_000;
const MAX_RECONNECTIONS = 5;

export class Daemons {
  /** The newest daemon's process. */
  process;
  /** How many requests have no answer yet. */
  asking = 0;
  #requests = 0;

  constructor(machine, home) {
    Object.assign(this, { machine, home });
  }

  get living() {
    return this.process?.alive ? this.process : undefined;
  }

  /** The living daemon's ledger, unless it has given that up. */
  get ledger() {
    const ledger = this.living?.daemon?.scope.ledger;
    return ledger?.broken ? undefined : ledger;
  }

  get isBusy() {
    const { living } = this;
    return this.asking > 0 || (living && (!living.daemon?.resumed || living.daemon.scope.runners.busy));
  }

  get hasLetGo() {
    return this.living?.daemon?.scope.runners.failures.size > 0;
  }

  start({ onDemand }) {
    const { machine, home } = this;
    if (this.living) return this.process;
    const process = machine.spawn({ onEnd: () => process.server?.clients.forEach((hangUp) => hangUp()) });
    const log = (level, message) => {
      if (!process.alive) return;
      machine.note('log', message);
      const isDiskToBlame = process.sawDiskFail && message.startsWith('cannot tell');
      machine.assert(level !== 'error' || isDiskToBlame, `the daemon logged a defect: ${message}`);
    };
    const exit = (failure) => {
      process.failure = failure;
      const hasCause = process.sawDiskFail || (machine.wasRolledBack && failure?.kind === 'altered');
      machine.assert(!process.alive || !failure || hasCause, `the daemon gave up: ${failure?.message}`);
      machine.kill(process);
    };
    const options = { home, log, manager: new ServiceManager({}, log), workFolders: [], recipes: new Map() };
    machine.after(process, machine.random.between(20, 300), () =>
      Daemon.start({ ...options, idleMs: onDemand ? IDLE_MS : undefined })
        .then((daemon) => (process.daemon = daemon).stopped)
        .then(exit, exit),
    );
    return (this.process = process);
  }

  /** As by SIGTERM. */
  stop() {
    const { living } = this;
    if (living?.daemon) this.machine.after(living, 0, () => living.daemon.stop('it got SIGTERM'));
  }

  /** `hear` gets `{result}` or `{failure}`. A request that a daemon dies under is repeated, with the same id. */
  ask(verb, fields, hear = () => {}) {
    const request = { id: `request-${++this.#requests}`, verb, ...fields };
    this.asking++;
    this.machine.note('request', verb, { id: request.id, run: fields.run, outcome: fields.outcome });
    this.#send(request, MAX_RECONNECTIONS, (answer) => {
      this.asking--;
      this.machine.note('answer', request.id, answer.failure?.message ?? 'done');
      hear(answer, request);
    });
  }

  #send(request, tries, hear, process = this.start({ onDemand: true })) {
    const { machine } = this;
    const later = (ms, run) => machine.after(machine.outside, ms, run);
    const hangUp = () => {
      if (tries === 0) return hear({ failure: { kind: 'unestablished', message: 'it keeps dying' } });
      if (process.server) machine.note('fault', 'request repeated');
      later(machine.random.between(1, 1500), () => this.#send(request, tries - 1, hear));
    };
    const { server } = process;
    if (!process.alive) return hangUp();
    if (!server || server.isSilent) return later(100, () => this.#send(request, tries, hear, process));
    const answer = (said) => {
      if (!process.alive || server.isSilent) return;
      server.clients.delete(hangUp);
      hear(said);
    };
    const refuse = (error) => {
      const failure = expectedFailure(error);
      machine.assert(failure || !process.alive, `a request met a defect: ${error.stack}`);
      answer({ failure: failure ?? error });
    };
    server.clients.add(hangUp);
    machine.after(process, 0, () => server.handle(request).then((result) => answer({ result }), refuse));
  }
}
