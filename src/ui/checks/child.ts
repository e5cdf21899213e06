/** The process that `queue.ts` starts for one long check, so that the check holds up no request. */
import { removeCostlyWasm } from '../../platform/address-space.js';
import type { Order } from './work.js';

removeCostlyWasm();
process.once('disconnect', () => process.exit());
process.once('message', (order: Order) => {
  void import('./work.js').then(({ work }) => work(order, (reply) => process.send?.(reply)));
});
