/** JSON Schemas for editors, made from the zod schemas that check the files. `npm run schemas` writes schemas/. */
import { z } from 'zod';
import { EXECUTOR_KEYS } from '../executors/index.js';
import { DURATION_PATTERN, longBudget } from './budget-schema.js';

type JsonSchema = z.core.JSONSchema.BaseSchema;

function convert(schema: z.ZodType): JsonSchema {
  const converted = z.toJSONSchema(schema, {
    // Editors support this draft best.
    target: 'draft-7',
    io: 'input',
    unrepresentable: 'any',
    override({ jsonSchema }) {
      if (jsonSchema.maximum === Number.MAX_SAFE_INTEGER) delete jsonSchema.maximum;
    },
  });
  delete converted.$schema;
  return converted;
}

/** The result describes each key on its own. Most rules that span several keys are checked only by tritium. */
export function toJsonSchema(schema: z.ZodType, title: string): JsonSchema {
  const { properties, ...rest } = convert(schema);
  const duration = {
    type: 'string',
    pattern: DURATION_PATTERN,
    patternErrorMessage: 'Write a duration like 90s, 45m, 1h30m, 2d or 08:00:00.',
  };
  return {
    $schema: 'http://json-schema.org/draft-07/schema#',
    title,
    ...rest,
    properties: {
      $schema: { type: 'string', description: 'Where editors find this schema. tritium ignores it.' },
      ...properties,
    },
    definitions: {
      duration,
      budget: { anyOf: [{ $ref: '#/definitions/duration' }, convert(longBudget)] },
      ...Object.fromEntries(
        EXECUTOR_KEYS.map((each) => [each.key, { anyOf: [{ type: 'boolean' }, convert(each.schema)] }]),
      ),
    },
  };
}
