import type { EventType } from './vocabulary.js';

const ROUTINE =
  /^(budget\.tick|launch\.sampled|stage\.(progress|metric|params|record|refusal)|metrics\.purged|(event_file|log|checkpoint)\.\w+|spool\.rejected)$/;

/** Whether a running launch reports such events between anchors. None of them seals, ends or amends anything. */
export function isRoutine(type: EventType): boolean {
  return ROUTINE.test(type);
}
