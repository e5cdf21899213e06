/** The only program that the daemon starts is the guard. */
import { Guard } from '../guard.js';
import { machine } from '../machine.js';

export function startDetached([, ...args], { folder: cwd, environment: env, inherited: fds }) {
  machine.change('rename', 'the guard');
  const daemon = machine.caller;
  const inherited = fds.map((fd) => daemon.descriptors.get(fd));
  let announce;
  const onEnd = () => machine.after(daemon, machine.random.between(0, 5), announce);
  new Guard(machine, { args, cwd, env, inherited, onEnd });
  return new Promise((resolve) => (announce = resolve));
}
