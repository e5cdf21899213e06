import { existsSync } from 'node:fs';
import type { Home } from '../platform/home.js';
import { Blobs } from './blobs.js';
import { asDamage, connect, openForReading, refuseNewerSchema } from './database.js';
import { EventStore } from './store.js';

export interface OpenStore {
  readonly store: EventStore;
  close(): void;
}

/** Opens a home's ledger read-only. A home with no ledger reads as an empty one. */
export function openStore(home: Home): OpenStore {
  const blobs = new Blobs(home.blobs);
  if (!existsSync(home.ledger)) {
    const empty = connect(':memory:');
    return { store: new EventStore(empty, blobs), close: () => void empty.close() };
  }
  const { db, close } = openForReading(home.ledger);
  try {
    refuseNewerSchema(db);
  } catch (error) {
    close();
    throw asDamage(error, home.ledger);
  }
  return { store: new EventStore(db, blobs), close };
}

export async function withStore<Result>(
  home: Home,
  use: (store: EventStore) => Result | Promise<Result>,
): Promise<Result> {
  const open = openStore(home);
  try {
    return await use(open.store);
  } catch (error) {
    throw asDamage(error, home.ledger);
  } finally {
    open.close();
  }
}
