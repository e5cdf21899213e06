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
  /** Aborts when the client disconnects. */
  readonly gone: AbortSignal;
}

/** Streams a run's events until it stops. They are read from the ledger, so a stalled client costs no memory. */
export async function follow(
  scope: Scope,
  request: Request<'follow'>,
  follower: Follower,
): Promise<Results['follow']> {
  const { ledger, runners } = scope;
  const run = runById(scope, request.run);
  const changes = merge(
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
    else if (runners.isDriving(run)) await firstValueFrom(changes);
    else break;
  }
  const failure = runners.failures.get(run.id);
  if (failure) throw new TritiumError(failure.kind, failure.message);
  return liveStatus(ledger.home, run);
}
