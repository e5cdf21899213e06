/** What a simulation must have met, or it has shown nothing about it. */
import { EVENT_DATA } from '../../dist/events/vocabulary.js';

/** Only recipes, the hook, bundles with evidence, `audit sign` and `recover` write these, and none of them is simulated. */
const OUT_OF_REACH =
  /^(hook\..*|report\.written|anchor\.superseded|evidence\.withheld|secret\.found|model\.signed)$/;
/** TensorBoard's event files are binary, and the simulated disk holds text. */
const OF_EVENT_FILES = /^(event_file\..*|metrics\.purged)$/;

export const EXPECTED = {
  event: Object.keys(EVENT_DATA).filter((type) => !OUT_OF_REACH.test(type) && !OF_EVENT_FILES.test(type)),
  fault: [
    ...['daemon killed', 'daemon stopped', 'guard killed', 'stage killed', 'stage outlives its guard'],
    ...['power cut', 'unsynced write lost', 'commit written but not synced', 'ledger rolled back'],
    ...['hours of downtime', 'shutdown', 'heartbeat not written', 'launch stopped for its heartbeat'],
    ...['helper left running', 'outputs not synced for lack of space'],
    ...['write refused by a full disk', 'I/O error', 'clock jumps ahead', 'clock jumps back'],
    ...['report repeated', 'report comes late', 'report torn', 'report forged', 'request repeated'],
    ...['stage fails', 'stage refuses', 'stage is slow', 'stage stalls', 'SIGTERM ignored'],
    ...['service dies', 'service never ready', 'input changed and put back', 'output changed and put back'],
    ...['package upgraded', 'input changed and resumed frozen'],
    ...[
      'controller down',
      'answer comes late',
      'answer of sbatch lost',
      'job refused',
      'job refused for now',
    ],
    ...[
      'long wait in the queue',
      'job cancelled in the queue',
      'job finds its launch taken',
      'job forgotten',
    ],
    ...[
      'node clock skewed',
      'node fails',
      'job preempted',
      'job evicted',
      'job requeued',
      'guard cannot ask Slurm',
    ],
  ],
};
