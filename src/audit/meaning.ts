/** What `verify` asks of each event beyond the fold's rules, which the daemon takes on trust from itself. */
import { isUtf8 } from 'node:buffer';
import { TritiumError } from '../errors.js';
import { isCanonical } from '../events/canonical.js';
import { eventProblem, firstIssue } from '../events/validate.js';
import { EVENT_DATA, type LedgerEvent } from '../events/vocabulary.js';
import type { BlobSource } from '../ledger/blobs.js';
import type { Inspector } from '../ledger/replay.js';
import { demand, planOf } from '../projections/run/rules.js';
import { alteredEvent } from '../proofs/chain.js';
import type { RulesByRecipe } from '../recipes/recipe.js';
import { amendmentChecker } from './amendments.js';
import { checkAttestation } from './attestations.js';
import { checkCarry } from './carries.js';
import { blobsNamedBy, type NamedBlob } from './named-blobs.js';

/** Linux's own limit. */
const LONGEST_PATH = 4096;

function tooNew({ seq }: LedgerEvent, what: string): TritiumError {
  return new TritiumError(
    'unestablished',
    `event ${seq} has ${what}, which a newer tritium wrote; upgrade tritium`,
  );
}

function checkBlob(event: LedgerEvent, { digest, schema }: NamedBlob, blobs: BlobSource): void {
  if (!schema) return void blobs.text(digest);
  const { error } = schema.safeParse(blobs.json(digest));
  if (error?.issues.every(({ code }) => code === 'unrecognized_keys'))
    throw tooNew(event, 'a blob with an unknown key');
  demand(!error, `its blob ${digest} is malformed (${error ? firstIssue(error) : ''})`);
}

function checkPlace({ folder, key = '' }: { folder: string; key?: string }): void {
  const isPath = /^\/[^\0]*$/.test(folder) && !/[/\0]/.test(key) && folder.length + key.length < LONGEST_PATH;
  demand(isPath, 'its folder or key is no path that a run can have');
}

function checkRecord(
  event: LedgerEvent<'stage.record'>,
  recipe: string | null,
  recipes: RulesByRecipe,
): void {
  const { kind, data } = event.data;
  const schemas = recipes.get(recipe)?.records;
  if (!schemas) return;
  if (!Object.hasOwn(schemas, kind)) throw tooNew(event, `a record of kind ${kind}`);
  demand(schemas[kind]?.safeParse(data).success, `it is no ${kind} record of the ${String(recipe)} recipe`);
}

export function meaningChecker(blobs: BlobSource, recipes: RulesByRecipe): Inspector {
  const checked = new Map<string, NamedBlob['schema']>();
  const checkAmendment = amendmentChecker(blobs);
  return (event, state, stored) => {
    const { body } = stored;
    // A repeated key, for one, reads as one value to SQLite's generated columns and as another to a JSON parser.
    if ((typeof body !== 'string' && !isUtf8(body)) || !isCanonical(body.toString(), stored.event))
      throw alteredEvent(event.seq, 'its body is not canonical JSON');
    // The fold knows what to say about a type from a newer release.
    const problem = Object.hasOwn(EVENT_DATA, event.type) ? eventProblem(event) : undefined;
    if (problem !== undefined) throw alteredEvent(event.seq, problem);
    for (const blob of blobsNamedBy(event)) {
      if (!checked.has(blob.digest) || checked.get(blob.digest) !== blob.schema)
        checkBlob(event, blob, blobs);
      checked.set(blob.digest, blob.schema);
    }
    if (event.type === 'run.created') {
      const { recipe } = planOf(event.data, blobs.json);
      if (recipe !== null && !recipes.has(recipe)) throw tooNew(event, `the recipe ${recipe}`);
      checkCarry(event.data, state, blobs);
    }
    if (event.type === 'run.created' || event.type === 'run.moved') checkPlace(event.data);
    if (event.type === 'stage.record')
      checkRecord(event, state.runs.get(event.run ?? '')?.recipe ?? null, recipes);
    if (event.type === 'run.attested') checkAttestation(event, state, blobs);
    checkAmendment(event, state);
  };
}
