import { schemaPath, schemaText, type SchemaKind } from './schemas.js';
import { printResult, type JsonFlag } from './shared/output.js';

export async function schema(kind: SchemaKind, flags: JsonFlag & { readonly path?: boolean }): Promise<void> {
  const path = schemaPath(kind);
  if (flags.path) printResult(flags, { path }, () => path);
  else process.stdout.write(await schemaText(kind));
}
