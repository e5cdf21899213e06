/** What isolation established about a run: whether its launches could reach the key, or a holdout that was not theirs. */
import type { Enforcement, RunState } from '../run/state.js';

export interface HoldoutProtection {
  readonly path: string;
  /** `kept`: every launch that was not given it was isolated from it. Otherwise only its declared uses are known. */
  readonly protection: 'kept' | 'declared only';
  /** Why it is declared only. */
  readonly reason?: string;
}

/** `tritium verify --json` prints this for each run: only add to it. */
export interface Enforced {
  readonly launches: readonly Readonly<Enforcement>[];
  /** `hidden` if every launch was isolated. It says nothing of other runs, or of the user's own programs. */
  readonly key: 'hidden' | 'readable';
  readonly holdouts: readonly HoldoutProtection[];
}

function whyDeclaredOnly(run: RunState, path: string): string | undefined {
  const exposure = run.exposures.find((each) => each.path === path || each.path.startsWith(`${path}/`));
  if (exposure) return `it was replaced while ${exposure.name} ran, which could then read it`;
  const { launches = 0, reachedBy = [] } = run.holdouts.get(path) ?? {};
  if (reachedBy.length > 0) return `${namesText(reachedBy)} ran without isolation`;
  const all = run.enforced.reduce((sum, group) => sum + group.launches, 0);
  return launches < all ? 'some launches ran while it was not a holdout' : undefined;
}

const MAX_NAMES = 3;

export function namesText(names: readonly string[], max = MAX_NAMES): string {
  const more = names.length - max;
  return names.slice(0, max).join(', ') + (more > 0 ? ` and ${more} more` : '');
}

export function enforcedOn(run: RunState): Enforced {
  const holdouts = [...run.holdouts.keys()].map((path): HoldoutProtection => {
    const reason = whyDeclaredOnly(run, path);
    return reason === undefined
      ? { path, protection: 'kept' }
      : { path, protection: 'declared only', reason };
  });
  const key = run.enforced.some(({ method }) => method === 'none') ? 'readable' : 'hidden';
  return { launches: run.enforced, key, holdouts };
}
