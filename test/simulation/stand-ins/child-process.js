/** Slurm's commands go to the simulated cluster. */
import * as real from 'node:child_process';
import { machine } from '../machine.js';

export * from 'node:child_process';

export function execFile(program, args, options, callback) {
  if (!/^s(batch|queue|acct|cancel)$/.test(program)) return real.execFile(program, args, options, callback);
  const { caller, cluster } = machine;
  if (!caller.alive) return undefined;
  return cluster.call(program, args, options.env, ({ output = '', error }) =>
    machine.after(caller, 0, () => callback(error ? { code: 1 } : null, output, error ?? '')),
  );
}
