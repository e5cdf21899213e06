import type { Verb } from './program.js';

export function addReportVerbs(verb: Verb): void {
  void verb;
}
