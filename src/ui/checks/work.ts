/** The checks that read the whole ledger: verifying a run, and tracing an output's ancestry. */
import { emptyVerification, type Verification } from '../../audit/findings.js';
import { lineageOf, type Lineage, type Occurrence } from '../../audit/lineage.js';
import { verifyHome } from '../../audit/verify.js';
import { errorMessage, expectedFailure, type Failure } from '../../errors.js';
import { withStore } from '../../ledger/store.js';
import { countBytesRead } from '../../platform/hashing/digest.js';
import { Home } from '../../platform/home.js';

const PROGRESS_MS = 200;
const MAX_USES = 100;

export type Task =
  | { readonly kind: 'verify'; readonly run: string }
  | { readonly kind: 'trace'; readonly run: string; readonly digest: string; readonly through: number };

export type Order = Task & { readonly home: string };

export interface Results {
  verify: Verification;
  trace: Lineage;
}

export interface Progress {
  readonly events: number;
  readonly bytes: number;
}

export type Reply = { progress: Progress } | { result: Results[keyof Results] } | { failure: Failure };

async function verify(home: Home, run: string, send: (reply: Reply) => void): Promise<Verification> {
  const [found, bytesRead] = [emptyVerification(), countBytesRead()];
  const report = (): void => send({ progress: { events: found.hash_linked, bytes: bytesRead() } });
  const timer = setInterval(report, PROGRESS_MS);
  report();
  try {
    return await verifyHome(home, { run, offline: true }, found);
  } finally {
    clearInterval(timer);
  }
}

/** Other runs may have made the same bytes. They are not this output's ancestry, but those that took it as an input are shown. */
function ownAndUses(run: string, all: Occurrence[]): Occurrence[] {
  const uses = all.filter((seen) => seen.run !== run && seen.as === 'input');
  return [...all.filter((seen) => seen.run === run), ...uses.slice(-MAX_USES)];
}

export async function work(order: Order, send: (reply: Reply) => void): Promise<void> {
  try {
    const home = new Home(order.home);
    const result =
      order.kind === 'verify'
        ? await verify(home, order.run, send)
        : await withStore(home, (store) =>
            lineageOf(store, [order.digest], order.through, (all) => ownAndUses(order.run, all)),
          );
    send({ result });
  } catch (error) {
    const failure = expectedFailure(error);
    if (!failure) console.error(error);
    send({ failure: failure ?? { kind: 'unestablished', message: errorMessage(error) } });
  }
}
