/** Replays every event from the first, trusting no snapshot. */
import { eventProblem } from '../events/validate.js';
import { EVENT_DATA, type LedgerEvent } from '../events/vocabulary.js';
import { beginning, replay, type Replayed } from '../ledger/replay.js';
import { encodeSnapshot, isGenuine } from '../ledger/snapshots.js';
import type { EventStore } from '../ledger/store.js';
import { keyAt } from '../projections/keys.js';
import { alteredEvent } from '../proofs/chain.js';
import type { Verification } from './findings.js';

function blobsNamedBy(event: LedgerEvent): (string | null | undefined)[] {
  switch (event.type) {
    case 'run.created':
      return [event.data.plan, event.data.source_digest, event.data.carry?.note];
    case 'run.amended':
      return [event.data.plan, event.data.source_digest];
    case 'anchor.superseded':
      return [event.data.anchor];
    case 'input.frozen':
    case 'evidence.recorded':
      return event.data.kind === 'folder' ? [event.data.digest] : [];
    case 'launch.started':
      return [event.data.stamps];
    case 'service.ready':
      return [event.data.answer];
    default:
      return [];
  }
}

/** Throws at the first event that is not what an honest daemon wrote. With `from`, it reads only what has come since. */
export function verifyChain(store: EventStore, found: Verification, from?: Replayed): Replayed {
  const blobsRead = new Set<string>();
  const inspect = (event: LedgerEvent): void => {
    found.hash_linked = event.seq - 1;
    // The fold knows what to say about a type from a newer release.
    const problem = Object.hasOwn(EVENT_DATA, event.type) ? eventProblem(event) : undefined;
    if (problem !== undefined) throw alteredEvent(event.seq, problem);
    for (const digest of blobsNamedBy(event)) {
      if (typeof digest !== 'string' || blobsRead.has(digest)) continue;
      store.blobs.text(digest);
      blobsRead.add(digest);
    }
  };

  const snapshot = from ? undefined : store.snapshot();
  let replayed = from ?? beginning();
  if (snapshot) {
    replayed = replay(store, { from: replayed, through: snapshot.seq, inspect });
    const genuine = isGenuine(snapshot, replayed.head, keyAt(replayed.state));
    if (!genuine || snapshot.state !== encodeSnapshot(replayed)) {
      const message = `the snapshot at event ${snapshot.seq} disagrees with a replay; it is safe to delete the rows of the snapshots table`;
      found.problems.push({ subject: 'snapshot', kind: 'altered', run: null, path: null, message });
    }
  }
  replayed = replay(store, { from: replayed, inspect });
  found.hash_linked = replayed.head.seq;
  return replayed;
}
