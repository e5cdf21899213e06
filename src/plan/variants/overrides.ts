/** What `--set` gave a frozen plan. It loads no compiler, so that `status` can use it. */
import type { FrozenPlan } from '../../events/frozen-plan.js';
import { shellWord } from '../../formats/shell.js';

export function overridesOf({ parameters = {}, overridden = [] }: FrozenPlan): Record<string, string> {
  return Object.fromEntries(overridden.map((name) => [name, parameters[name] ?? '']));
}

/** Returns the flags that give these values again, each after a space. */
export function setFlags(overrides: Readonly<Record<string, string>>): string {
  return Object.entries(overrides)
    .map(([name, value]) => ` --set ${name}=${shellWord(value)}`)
    .join('');
}
