/** Timers in simulated time. Each belongs to the process that set it. */
import { machine } from '../machine.js';

export function setTimeout(ms) {
  return new Promise((resolve) => machine.after(machine.caller, ms, resolve));
}

/** A turn of the event loop, in which anything may happen. */
export function setImmediate() {
  return setTimeout(machine.random.between(0, 3));
}

function repeating(run, ms) {
  const { caller } = machine;
  const interval = { cancelled: false };
  const again = () => machine.after(caller, ms, () => interval.cancelled || (again(), run()));
  again();
  return interval;
}

function cancel(timer) {
  if (timer) timer.cancelled = true;
}

Object.assign(globalThis, {
  setTimeout: (run, ms) => machine.after(machine.caller, ms, run),
  setInterval: repeating,
  clearTimeout: cancel,
  clearInterval: cancel,
});
