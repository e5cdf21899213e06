import type { EventData } from '../events/vocabulary.js';
import { counted } from './format.js';

export function choiceText({
  chosen,
  accepted,
  prior_looks,
}: Pick<EventData<'selection.made'>, 'chosen' | 'accepted' | 'prior_looks'>): string {
  const despite = accepted ? '' : ', though no candidate qualified';
  const after = prior_looks === 0 ? '' : `, after ${counted(prior_looks, 'earlier look')} at the holdout`;
  return `chose ${chosen}${despite}${after}`;
}
