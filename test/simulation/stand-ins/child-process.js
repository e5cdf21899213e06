/** The only program that the daemon starts is the guard. */
import { EventEmitter } from 'node:events';
import { Guard } from '../guard.js';
import { machine } from '../machine.js';

export * from 'node:child_process';

export function spawn(_program, args, { cwd, env, stdio }) {
  machine.change('rename', 'the guard');
  const [daemon, child] = [machine.caller, new EventEmitter()];
  const inherited = stdio.slice(3).map((fd) => daemon.descriptors.get(fd));
  const announce = () => machine.after(daemon, machine.random.between(0, 5), () => child.emit('exit'));
  new Guard(machine, { args, cwd, env, inherited, onEnd: announce });
  return child;
}
