/** Slurm's commands go to the simulated cluster, and the guard's probe says what the machine allows. */
import * as real from 'node:child_process';
import { machine } from '../machine.js';

export * from 'node:child_process';

function probe(callback) {
  const found = machine.hasNamespaces
    ? { method: 'namespaces' }
    : { method: 'none', reason: 'it is forbidden' };
  machine.after(machine.caller, 1, () => callback(null, { stdout: JSON.stringify(found) }));
}

export function execFile(program, args, options, callback) {
  if (program.endsWith('/tritium-guard')) return probe(options);
  if (!/^s(batch|queue|acct|cancel)$/.test(program)) return real.execFile(program, args, options, callback);
  const { caller, cluster } = machine;
  if (!caller.alive) return undefined;
  return cluster.call(program, args, options.env, ({ output = '', error }) =>
    machine.after(caller, 0, () => callback(error ? { code: 1 } : null, output, error ?? '')),
  );
}
