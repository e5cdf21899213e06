// Writes schemas/. Run `npm run schemas` after changing a key of a plan or a config, a command or a flag.
import { writeFileSync } from 'node:fs';
import { COMMAND_TABLE, describeCommand } from '../dist/cli/commands/complete.js';
import { schemaPath, SCHEMAS, schemaText } from '../dist/cli/commands/schema.js';
import { commandLine } from '../dist/cli/main.js';

for (const kind of Object.keys(SCHEMAS)) writeFileSync(schemaPath(kind), await schemaText(kind));
writeFileSync(COMMAND_TABLE, `${JSON.stringify(await describeCommand(commandLine()), null, 2)}\n`);
