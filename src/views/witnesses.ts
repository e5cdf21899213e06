import type { WitnessStatus } from '../ledger/witness-records.js';
import { counted } from './format.js';

export function witnessLine({ name, state, problem, events, at }: WitnessStatus): string {
  const time = new Date(Math.min(at ?? 0, 8e15)).toISOString().replace('.000', '');
  const cosigned = events > 0 ? `cosigned ${counted(events, 'event')} at ${time}` : 'has cosigned nothing';
  return problem === null
    ? `Witness ${name} ${cosigned}.`
    : `Witness ${name} is ${state} (${problem}); it ${events > 0 ? 'last ' : ''}${cosigned}.`;
}
