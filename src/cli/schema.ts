import { printResult, type JsonFlag } from './output.js';
import { schemaPath, schemaText, type SchemaKind } from './schemas.js';

export async function schema(kind: SchemaKind, flags: JsonFlag & { readonly path?: boolean }): Promise<void> {
  const path = schemaPath(kind);
  if (flags.path) printResult(flags, { path }, () => path);
  else process.stdout.write(await schemaText(kind));
}
