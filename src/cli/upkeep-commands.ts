import type { Verb } from './program.js';

export function addUpkeepVerbs(verb: Verb): void {
  void verb;
}
