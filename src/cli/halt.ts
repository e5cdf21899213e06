import { Client } from '../client/client.js';
import { withReader } from '../client/ledger-reader.js';
import { printResult, type JsonFlag } from './shared/output.js';

/** `pause` and `cancel`. Both return once no process of the run is left. */
async function halt(verb: 'pause' | 'cancel', run: string, flags: JsonFlag): Promise<void> {
  const { id } = await withReader((reader) => reader.statusOf(run));
  const status = await new Client()[verb](id);
  const freed =
    verb === 'cancel' && status.state === 'completed' ? ', and other runs may now take its paths' : '';
  printResult(flags, status, () => `run ${status.name} (${status.id}) is ${status.state}${freed}`);
}

export function pause(run: string, flags: JsonFlag): Promise<void> {
  return halt('pause', run, flags);
}

export function cancel(run: string, flags: JsonFlag): Promise<void> {
  return halt('cancel', run, flags);
}
