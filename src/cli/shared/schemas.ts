/** The files that users write, and their JSON Schemas. */
import type { ZodType } from 'zod';
import { TritiumError } from '../../errors.js';
import type { Submission } from '../../events/frozen-plan.js';
import { planSubmission } from '../../plan/load.js';
import { readSettings } from '../../platform/files/text.js';
import { packagePath } from '../../platform/installation.js';
import { RECIPES } from '../../recipes/index.js';

export const SCHEMAS: Readonly<Record<string, () => Promise<ZodType>>> = {
  plan: async () => (await import('../../plan/schema.js')).eitherPlan(),
  ...Object.fromEntries(
    RECIPES.flatMap(({ name, configSchema }) => (configSchema ? [[name, configSchema]] : [])),
  ),
  settings: async () => (await import('../../protocol/settings.js')).settingsSchema,
};

/** The copy that ships with the package. */
export function schemaPath(kind: string): string {
  return packagePath(`schemas/${kind}.schema.json`);
}

export async function schemaText(kind: string): Promise<string> {
  const { jsonSchemaOf } = await import('../../plan/json-schema.js');
  const schema = await SCHEMAS[kind]?.();
  if (!schema) throw new Error(`there is no ${kind} schema`);
  return `${JSON.stringify(jsonSchemaOf(schema, `tritium ${kind}`), null, 2)}\n`;
}

/** Reads a plan file, and points to the right command if the file is a recipe's. */
export function readPlan(path: string, options?: { inputsMayBeMissing: boolean }): Submission {
  const text = readSettings(path, 'plan');
  const [refusal] = RECIPES.flatMap((recipe) => recipe.refuseAsPlan?.(path, text) ?? []);
  if (refusal !== undefined) throw new TritiumError('input', refusal);
  return planSubmission(path, options);
}
