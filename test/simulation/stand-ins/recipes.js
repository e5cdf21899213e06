/** A dynamic import needs real I/O, which simulated time does not wait for, so the rules are loaded once up front. */
import * as real from '../../../dist/recipes/index.js';

export * from '../../../dist/recipes/index.js';

const rules = await real.loadRules();
export const loadRules = () => Promise.resolve(rules);
