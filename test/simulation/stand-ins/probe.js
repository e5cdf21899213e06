/** A service answers once its simulated process listens. */
import { filter, interval, map, take } from 'rxjs';
import { machine } from '../machine.js';

export * from '../../../dist/daemon/run/probe.js';

export const freePort = async () => machine.random.between(1024, 65_535);

export function readiness(port, path) {
  return interval(100).pipe(
    filter(() => [...machine.processes.values()].some((process) => process.port === port)),
    take(1),
    map(() => path && `answer on ${port}`),
  );
}
