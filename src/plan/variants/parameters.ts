/** A plan's `params`, the values that `--set` gives them, and the name of the variant that results. */
import { createHash } from 'node:crypto';
import { parse } from 'node:path';
import { TritiumError } from '../../errors.js';
import { findTokens } from '../../formats/credentials.js';
import { suggest } from '../../formats/suggest.js';
import { MIN_SECRET_LENGTH, SECRET_REMEDY } from '../credentials.js';
import { problemAt } from '../problems.js';
import type { WrittenPlan } from '../schema.js';
import { namesIn } from '../templates.js';

export type Overrides = Readonly<Record<string, string>>;

const MAX_NAME_LENGTH = 60;
const HASH_LENGTH = 8;

/** Returns what already has this name in templates, if anything does. */
function ownerOf(name: string, { services, stages }: WrittenPlan): string | undefined {
  if (name === 'tritium' || name === 'port') return 'tritium itself';
  if (Object.hasOwn(services, name)) return `the service ${name}`;
  if (stages.some((stage) => stage.select && stage.name === name)) return `the \`select\` stage ${name}`;
  const sweep = stages.find(({ each }) => [each].flat().some((values) => Object.hasOwn(values, name)));
  return sweep && `the \`each\` of stage ${sweep.name}`;
}

export function checkParameterNames(written: WrittenPlan): void {
  for (const name of Object.keys(written.params)) {
    const owner = ownerOf(name, written);
    if (owner !== undefined)
      throw problemAt(
        ['params', name],
        `{{${name}}} is already taken by ${owner}; rename one, or remove it here`,
      );
  }
}

function usedNames({ inputs, holdout, env, services, stages }: WrittenPlan): Set<string> {
  const templates = [inputs, holdout, env, services, stages.map((stage) => ({ ...stage, each: null }))];
  return namesIn(JSON.stringify(templates));
}

/** Its value must be refused before it names a folder, and so before the daemon sees it. */
function isCredential(name: string, value: string, { secrets }: WrittenPlan): boolean {
  const declared = secrets.map((variable) => process.env[variable] ?? '');
  return (
    findTokens(`--${name}=${value}`).length > 0 ||
    declared.some((secret) => secret.length >= MIN_SECRET_LENGTH && value.includes(secret))
  );
}

/** Returns the plan with these values in place of its defaults. `path` names the plan in errors. */
export function withOverrides(written: WrittenPlan, overrides: Overrides, path: string): WrittenPlan {
  const known = Object.keys(written.params);
  for (const [name, value] of Object.entries(overrides)) {
    const refusal = (problem: string): TritiumError => new TritiumError('input', `--set ${name}: ${problem}`);
    if (isCredential(name, value, written))
      throw refusal(
        `this looks like a token or password, and parameters are stored and signed; ${SECRET_REMEDY}`,
      );
    if (!known.includes(name)) {
      const declare = `declare it in \`params\`, and write {{${name}}} where it is used`;
      throw refusal(`${path} has no such parameter; ${known.length > 0 ? suggest(name, known) : declare}`);
    }
    if (!usedNames(written).has(name))
      throw refusal(
        `nothing in ${path} uses it, so this would be no variant; write {{${name}}} in a command, \`env\` or a path`,
      );
  }
  return { ...written, params: { ...written.params, ...overrides } };
}

/**
 * Makes up the name of a variant, such as `lr-1e-3_seed-2`. The same values give the same name in any order, so that
 * the same command resumes. It has no `=` or `,`, which Hydra and others cannot take in a path.
 */
export function variantName(planPath: string, overrides: Overrides): string {
  const settings = Object.entries(overrides).sort(([left], [right]) => (left < right ? -1 : 1));
  const stem = parse(planPath).name;
  const full = [...(stem === 'plan' ? [] : [stem]), ...settings.map((setting) => setting.join('-'))].join(
    '_',
  );
  const plain = full.replace(/[^\w.-]+/g, '-').replace(/^[.-]+/, '');
  // A value with an underscore could pass for two settings.
  const isExact = plain === full && settings.every(([, value]) => !value.includes('_'));
  if (isExact && full.length <= MAX_NAME_LENGTH) return full;
  const hash = createHash('sha256')
    .update(JSON.stringify([stem, settings]))
    .digest('hex');
  return `${plain.slice(0, MAX_NAME_LENGTH - HASH_LENGTH - 1)}_${hash.slice(0, HASH_LENGTH)}`;
}
