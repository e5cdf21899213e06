import { Argument, type Command } from 'commander';
import { printResult, type JsonFlag } from '../shared/output.js';
import { schemaPath, SCHEMAS, schemaText } from '../shared/schemas.js';

async function schema(kind: string, flags: JsonFlag & { readonly path?: boolean }): Promise<void> {
  const path = schemaPath(kind);
  if (flags.path) printResult(flags, { path }, () => path);
  else process.stdout.write(await schemaText(kind));
}

export const examples = ['schema plan > plan.schema.json', 'schema plan --path'];

export function define(command: Command): void {
  command
    .addArgument(new Argument('<kind>', 'which kind of file').choices(Object.keys(SCHEMAS)))
    .option('--path', 'print where the installed copy is instead')
    .action(schema);
}
