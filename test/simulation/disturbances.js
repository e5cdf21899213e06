/** Everything that can happen to a history: faults of the machine and the cluster, and actions of its users. */
import { LATE_INPUT } from './plans.js';

function later({ machine }, maxMs, run) {
  machine.after(machine.outside, machine.random.between(0, maxMs), run);
}

/** A service manager may restart the daemon. Otherwise the next request does. */
function restart(history) {
  if (history.machine.random.chance(0.8))
    later(history, 4000, () => history.daemons.start({ onDemand: false }));
}

/** Nothing runs while the machine is off, so only its wall clock shows that time. */
function cutPower(history) {
  const { machine } = history;
  machine.note('fault', 'power cut');
  machine.cutPower();
  if (machine.random.chance(0.3)) {
    machine.note('fault', 'hours of downtime');
    const ms = machine.random.between(1, 10) * 3_600_000;
    machine.wallOffset += ms;
    machine.truth.jumpedMs += ms;
  }
  restart(history);
}

/** The daemon exits, the guards get SIGTERM, and the power goes whether they have finished or not. */
function shutDown(history) {
  const { machine } = history;
  machine.note('fault', 'shutdown');
  history.daemons.stop();
  for (const process of machine.processes.values())
    if (process.guard && !process.isRemote) machine.after(process, 20, process.onTerminate);
  later(history, 1000, () => machine.isCalm || cutPower(history));
}

function killDaemon(history) {
  const { machine, daemons } = history;
  machine.kill(daemons.process);
  machine.note('fault', 'daemon killed');
  if (machine.random.chance(0.6)) return restart(history);
  // What a dead daemon wrote but never synced is still there for the next to build on, until the power goes.
  daemons.start({ onDemand: false });
  setTrap(history, () => cutPower(history), 80);
}

function fillDisk(history) {
  history.machine.fillDisk();
  restart(history);
}

function failOnce(history) {
  history.machine.note('fault', 'I/O error');
  restart(history);
  return 'EIO';
}

/** The fault strikes between two of the daemon's calls on the disk. */
function setTrap({ machine }, strike, maxCalls) {
  machine.trap = { after: machine.random.between(0, machine.random.between(0, maxCalls)), strike };
}

export function setAnyTrap(history) {
  const fault = history.machine.random.pick([killDaemon, killDaemon, cutPower, fillDisk, failOnce]);
  setTrap(history, () => fault(history), 150);
}

function jumpClock({ machine }, ms) {
  machine.note('fault', ms < 0 ? 'clock jumps back' : 'clock jumps ahead');
  machine.latestWallOffset = Math.max(machine.latestWallOffset ?? 0, machine.wallOffset);
  machine.wallOffset += ms;
  machine.truth.jumpedMs += Math.abs(ms);
  machine.truth.clockWentBack ||= ms < 0;
}

function pickProcess({ machine }, matches) {
  return machine.random.pick([...machine.processes.values()].filter(matches));
}

const randomJump = ({ machine: { random } }) => random.between(1, random.pick([1500, 20_000, 3_600_000]));

/** Each fault with its weight. */
const MACHINE_FAULTS = [
  [16, setAnyTrap],
  [2, (history) => history.daemons.living && killDaemon(history)],
  [3, cutPower],
  [1, fillDisk],
  [2, shutDown],
  [2, (history) => jumpClock(history, randomJump(history))],
  [2, (history) => jumpClock(history, -randomJump(history))],
  [
    1,
    (history) => {
      if (!history.daemons.ledger) return;
      history.machine.note('fault', 'daemon stopped');
      history.daemons.stop();
      restart(history);
    },
  ],
  [
    4,
    (history) => {
      const { guard } = pickProcess(history, (process) => process.guard) ?? {};
      if (guard) history.machine.note('fault', 'guard killed');
      guard?.kill({ leavingCommand: history.machine.random.chance(0.5) });
    },
  ],
  [
    1,
    (history) => {
      const process = pickProcess(history, ({ launch }) => launch);
      if (!process) return;
      history.machine.note('fault', 'stage killed');
      history.machine.kill(process);
    },
  ],
];

const CLUSTER_FAULTS = [
  [1, ({ machine }) => machine.cluster.goDown()],
  // Jobs start and end while no daemon watches, with no disturbance of the clocks.
  [2, ({ machine, daemons }) => daemons.living && machine.kill(daemons.living)],
  [1, (history) => (history.machine.cutPower(), restart(history))],
];

function changeAndAmend(history, project, change) {
  project.halt('paused');
  later(history, 1000, () => {
    change();
    project.amend();
    later(history, 1000, () => project.submit());
  });
}

function amendAndAmendBack(history, project) {
  let undo;
  history.unsettled++;
  changeAndAmend(history, project, () => {
    undo = project.editInput();
    later(history, 3000, () => changeAndAmend(history, project, () => (undo(), history.unsettled--)));
  });
}

function changeAndUndo(history, what, undo, maxMs = 3000) {
  if (!undo) return;
  history.machine.note('fault', what);
  // An edited input has a stored copy, and so must not trouble an audit.
  if (what.startsWith('output')) history.changes++;
  history.unsettled++;
  later(history, maxMs, () => {
    undo();
    history.unsettled--;
  });
}

function move({ machine, daemons, invariants }, project) {
  if (daemons.isBusy || machine.processes.size > 1 || invariants.hasOpenAttempt(project.run)) return;
  project.move();
  project.submit();
}

function rotateKey({ daemons }) {
  if (daemons.ledger) daemons.ask('rotate', { retire: daemons.ledger.signer.verifierKey, reason: 'age' });
}

function upgradePackage({ machine }) {
  machine.note('fault', 'package upgraded');
  machine.torch = { version: machine.torch.version + 1, changedAt: machine.read().wall };
}

function editAndResumeFrozen(history, project) {
  project.halt('paused');
  later(history, 1000, () => {
    changeAndUndo(history, 'input changed and resumed frozen', project.editInput(), 20_000);
    project.submit({ frozen: true });
  });
}

const USER_ACTS = [
  [3, editAndResumeFrozen],
  [5, upgradePackage],
  [1, (_, project) => project.submit({ accept_environment: 'why not' })],
  [6, (_, project) => project.submit()],
  [3, (_, project) => project.halt('paused')],
  [2, (_, project) => project.halt('cancelled')],
  [1, (_, project) => project.submit({ fresh: true })],
  [1, (_, project) => project.submit({ rewind: 0 })],
  [1, (_, project) => project.carry()],
  [1, (_, project) => project.export()],
  [3, (history, project) => later(history, 5000, () => project.collectGarbage())],
  [4, move],
  [1, rotateKey],
  [2, (history, project) => changeAndAmend(history, project, () => project.editPlan())],
  [1, (history, project) => changeAndAmend(history, project, () => project.raiseBudget())],
  [1, (history, project) => changeAndAmend(history, project, () => project.editInput())],
  [2, amendAndAmendBack],
  [1, (_, project) => project.discard()],
  [4, (history, project) => changeAndUndo(history, 'input changed and put back', project.editInput())],
  [
    4,
    (history, project) =>
      changeAndUndo(history, 'input changed and put back', project.editInput(LATE_INPUT), 20_000),
  ],
  [5, (history, project) => changeAndUndo(history, 'output changed and put back', project.tamper())],
];

function draw(random, weighted) {
  let left = random.fraction() * weighted.reduce((sum, [weight]) => sum + weight, 0);
  return weighted.find(([weight]) => (left -= weight) < 0)[1];
}

export function disturb(history) {
  const { random } = history.machine;
  const project = random.pick(history.projects);
  if (history.machine.cluster && random.chance(0.3)) draw(random, CLUSTER_FAULTS)(history);
  else if (random.chance(0.6)) draw(random, MACHINE_FAULTS)(history);
  else if (project.run) draw(random, USER_ACTS)(history, project);
  else project.submit();
}
