import { Argument, type Command } from 'commander';
import type { ZodType } from 'zod';
import { packagePath } from '../../platform/installation.js';
import { RECIPES } from '../../recipes/index.js';
import { printResult, type JsonFlag } from '../shared/io.js';

/** The kinds of file that users write. */
export const SCHEMAS: Readonly<Record<string, () => Promise<ZodType>>> = {
  plan: async () => (await import('../../plan/schema.js')).eitherPlan(),
  ...Object.fromEntries(
    RECIPES.flatMap(({ name, configSchema }) => (configSchema ? [[name, configSchema]] : [])),
  ),
  settings: async () => (await import('../../protocol/settings.js')).settingsSchema,
};

/** The path of the copy that ships with the package. */
export function schemaPath(kind: string): string {
  return packagePath(`schemas/${kind}.schema.json`);
}

export async function schemaText(kind: string): Promise<string> {
  const { toJsonSchema } = await import('../../plan/json-schema.js');
  const schema = await SCHEMAS[kind]?.();
  if (!schema) throw new Error(`there is no ${kind} schema`);
  return `${JSON.stringify(toJsonSchema(schema, `tritium ${kind}`), null, 2)}\n`;
}

async function printSchema(kind: string, flags: JsonFlag & { readonly path?: boolean }): Promise<void> {
  const path = schemaPath(kind);
  if (flags.path) printResult(flags, { path }, () => path);
  else process.stdout.write(await schemaText(kind));
}

export const examples = ['schema plan > plan.schema.json', 'schema plan --path'];

export function define(command: Command): void {
  command
    .addArgument(new Argument('<kind>', 'the kind of file').choices(Object.keys(SCHEMAS)))
    .option('--path', 'print the path of the installed copy instead')
    .action(printSchema);
}
