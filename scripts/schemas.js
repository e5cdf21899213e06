// Writes schemas/ from the zod schemas. Run `npm run schemas` after changing a key of a plan or a config.
import { writeFileSync } from 'node:fs';
import { schemaPath, SCHEMAS, schemaText } from '../dist/cli/shared/schemas.js';

for (const kind of Object.keys(SCHEMAS)) writeFileSync(schemaPath(kind), await schemaText(kind));
