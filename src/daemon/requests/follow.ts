import { filter, firstValueFrom, fromEvent, merge } from 'rxjs';
import { TritiumError } from '../../errors.js';
import type { LedgerEvent } from '../../events/vocabulary.js';
import { liveStatus } from '../../ledger/lookup.js';
import type { Request, Results } from '../../protocol/requests.js';
import { runById, type Scope } from './scope.js';

const EVENTS_PER_REPLY = 500;

export interface Follower {
  /** Settles once the client has room for more. */
  send(events: readonly LedgerEvent[]): Promise<void>;
  readonly gone: AbortSignal;
}

/** Events are read back from the ledger, so a follower that stalls costs the daemon no memory. */
export async function follow(
  scope: Scope,
  request: Request<'follow'>,
  follower: Follower,
): Promise<Results['follow']> {
  const { ledger, runners } = scope;
  const run = runById(scope, request.run);
  const news = merge(
    ledger.committed.pipe(filter((events) => events.some((event) => event.run === run.id))),
    runners.released.pipe(filter((id) => id === run.id)),
    fromEvent(follower.gone, 'abort'),
  );
  for (let { after } = request; !follower.gone.aborted;) {
    if (ledger.broken) throw ledger.broken;
    const events: LedgerEvent[] = [];
    for (const event of ledger.store.events({ run: run.id, after })) {
      after = event.seq;
      if (events.push(event) === EVENTS_PER_REPLY) break;
    }
    if (events.length > 0) await follower.send(events);
    else if (runners.isDriving(run)) await firstValueFrom(news);
    else break;
  }
  const failure = runners.failures.get(run.id);
  if (failure) throw new TritiumError(failure.kind, failure.message);
  return liveStatus(ledger.home, run);
}
