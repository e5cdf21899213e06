/** The files that users write, and their JSON Schemas. */
import type { ZodType } from 'zod';
import { packagePath } from '../platform/installation.js';

export const SCHEMAS = {
  plan: async () => (await import('../plan/schema.js')).eitherPlan(),
  campaign: async () => (await import('../recipes/campaign/config.js')).configSchema,
  settings: async () => (await import('../protocol/settings.js')).settingsSchema,
} satisfies Record<string, () => Promise<ZodType>>;

export type SchemaKind = keyof typeof SCHEMAS;

/** The copy that ships with the package. */
export function schemaPath(kind: SchemaKind): string {
  return packagePath(`schemas/${kind}.schema.json`);
}

export async function schemaText(kind: SchemaKind): Promise<string> {
  const { jsonSchemaOf } = await import('../plan/json-schema.js');
  return `${JSON.stringify(jsonSchemaOf(await SCHEMAS[kind](), `tritium ${kind}`), null, 2)}\n`;
}
