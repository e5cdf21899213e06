export {
  anyText,
  definedAs as formOf,
  expecting,
  flag,
  listOf,
  section,
  text,
  wholeNumber as whole,
  withoutSchemaKey,
} from './schema.js';
