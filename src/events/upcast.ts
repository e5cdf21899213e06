/** Stored bytes are never rewritten, so an old version of an event is brought up to date as it is read. */
import { TritiumError } from '../errors.js';
import type { EventType, LedgerEvent } from './vocabulary.js';

type Upcaster = (data: unknown) => unknown;

/** Entry i of a type turns version i + 1 into version i + 2. */
const UPCASTERS = new Map<EventType, readonly Upcaster[]>();

export function currentVersion(type: EventType): number {
  return 1 + (UPCASTERS.get(type)?.length ?? 0);
}

export function upcast(stored: LedgerEvent): LedgerEvent {
  const version = currentVersion(stored.type);
  if (stored.v === version) return stored;
  if (stored.v > version) {
    throw new TritiumError(
      'unestablished',
      `event ${stored.seq} is version ${stored.v} of ${stored.type}, which a newer tritium wrote; upgrade tritium`,
    );
  }
  const steps = (UPCASTERS.get(stored.type) ?? []).slice(stored.v - 1);
  const data = steps.reduce<unknown>((older, step) => step(older), stored.data);
  return { ...stored, v: version, data } as LedgerEvent;
}
