/** The checks that `verify` makes of each event beyond the fold's rules. The daemon skips them for its own events. */
import { isUtf8 } from 'node:buffer';
import { TritiumError } from '../../errors.js';
import { isCanonical } from '../../events/canonical.js';
import { eventProblem, firstIssue } from '../../events/validate.js';
import { EVENT_DATA, type EventData, type LedgerEvent } from '../../events/vocabulary.js';
import type { BlobSource } from '../../ledger/blobs.js';
import type { Inspector, ParsedEvent } from '../../ledger/replay.js';
import { isWithin } from '../../projections/run/lifecycle.js';
import { assertLegal, planOf } from '../../projections/run/rules.js';
import type { LedgerState } from '../../projections/run/state.js';
import { alteredEvent } from '../../proofs/chain.js';
import { noteProblem } from '../../proofs/signed-note.js';
import { ANCHOR, CARRY } from '../../proofs/statements.js';
import type { RulesByRecipe } from '../../recipes/recipe.js';
import { amendmentChecker } from './amendments.js';
import { checkAttestation } from './attestations.js';
import { checkManifest } from './manifests.js';
import { checkModelSignature } from './model-signatures.js';
import { blobsNamedBy, type NamedBlob } from './named-blobs.js';

/** Linux's PATH_MAX. */
const MAX_PATH_LENGTH = 4096;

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
  assertLegal(!error, `its blob ${digest} is malformed (${error ? firstIssue(error) : ''})`);
}

function checkLocation({ folder, key = '' }: { folder: string; key?: string }): void {
  const isPath =
    /^\/[^\0]*$/.test(folder) && !/[/\0]/.test(key) && folder.length + key.length < MAX_PATH_LENGTH;
  assertLegal(isPath, 'its folder or key is not a valid path');
}

function checkRecord(event: LedgerEvent<'stage.record'>, state: LedgerState, recipes: RulesByRecipe): void {
  const recipe = state.runs.get(event.run ?? '')?.recipe ?? null;
  const { kind, data } = event.data;
  const schemas = recipes.get(recipe)?.records;
  if (!schemas) return;
  if (!Object.hasOwn(schemas, kind)) throw tooNew(event, `a record of kind ${kind}`);
  assertLegal(
    schemas[kind]?.safeParse(data).success,
    `it is not a valid ${kind} record of the ${String(recipe)} recipe`,
  );
}

function hasCanonicalBody(stored: ParsedEvent): boolean {
  const { body, event } = stored;
  if (stored.isCanonical) return true;
  return (typeof body === 'string' || isUtf8(body)) && isCanonical(body.toString(), event);
}

export function eventChecker(blobs: BlobSource, recipes: RulesByRecipe): Inspector {
  const checked = new Map<string, NamedBlob['schema']>();
  const checkAmendment = amendmentChecker(blobs);
  return (event, state, stored) => {
    // A duplicate key, for example, gives one value in SQLite's generated columns and another in a JSON parser.
    if (!hasCanonicalBody(stored)) throw alteredEvent(event.seq, 'its body is not canonical JSON');
    // The fold itself reports an event type from a newer release.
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
    if (event.type === 'run.created' || event.type === 'run.moved') checkLocation(event.data);
    if (event.type === 'stage.record') checkRecord(event, state, recipes);
    if (event.type === 'run.attested') checkAttestation(event, state, blobs);
    if (event.type === 'model.signed') checkModelSignature(event, state, blobs);
    if (event.type === 'sources.stored') checkManifest(event, state, blobs);
    checkAmendment(event, state);
  };
}

type Carry = NonNullable<EventData<'run.created'>['carry']>;

/** Checks a carry from this ledger against its history. One from another ledger cannot be: anyone can sign it. */
function checkOwnCarry(carry: Carry, signer: string, state: LedgerState): void {
  const predecessor = state.runs.get(carry.run);
  if (!predecessor && carry.ledger !== state.identity?.ledger) return;
  assertLegal(
    state.keys.some(({ key }) => key === signer),
    "its carry is not signed by this ledger's key",
  );
  if (!predecessor) return;
  assertLegal(predecessor.closed?.as === 'carried', 'its carry comes from a run that was not closed for it');
  assertLegal(carry.spent_ms >= predecessor.budget.spentMs, 'spend fell across its carry');
}

/** Checks that a successor starts with the spend and budget in its note: a carry, or a lost ledger's anchor. */
function checkCarry(
  { carry, budget }: EventData<'run.created'>,
  state: LedgerState,
  blobs: BlobSource,
): void {
  if (!carry) return;
  const note = blobs.text(carry.note);
  const problem = noteProblem(() => {
    const signed = note.startsWith('tritium anchor ') ? ANCHOR.open(note) : CARRY.open(note);
    const marks = ('runs' in signed ? signed.runs : [signed]).find(({ run }) => run === carry.run);
    assertLegal(
      marks && carry.id === carry.run && carry.ledger === signed.ledger,
      'its carry is of another run',
    );
    const charged = 'runs' in signed ? state.superseded.get(carry.run)?.marks : marks;
    assertLegal(charged, 'its carry comes from an anchor that no recovery superseded');
    assertLegal(carry.spent_ms >= Math.max(marks.spent_ms, charged.spent_ms), 'spend fell across its carry');
    const { limit_ms, deadline } = marks.budget;
    assertLegal(
      isWithin(budget.limit_ms, limit_ms) && isWithin(budget.deadline, deadline),
      "it was given more than its carry's budget",
    );
    checkOwnCarry(carry, signed.public_key, state);
  });
  assertLegal(problem === undefined, `its carry is not genuine: ${String(problem)}`);
}
