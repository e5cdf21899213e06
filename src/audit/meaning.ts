/** What `verify` asks of each event beyond the fold's rules, which the daemon takes on trust from itself. */
import { canonicalJson } from '../events/canonical.js';
import { frozenPlan } from '../events/frozen-plan.js';
import { RECIPE_RECORDS } from '../events/recipes.js';
import { eventProblem, firstIssue } from '../events/validate.js';
import { EVENT_DATA, type EventData, type LedgerEvent } from '../events/vocabulary.js';
import type { BlobSource } from '../ledger/blobs.js';
import type { Inspector } from '../ledger/replay.js';
import { isWithin } from '../projections/lifecycle.js';
import { demand } from '../projections/rules.js';
import { alteredEvent } from '../proofs/chain.js';
import { noteProblem } from '../proofs/signed-note.js';
import { ANCHOR, CARRY } from '../proofs/statements.js';
import { amendmentChecker } from './amendments.js';
import { checkAttestation } from './attestations.js';

function maybeBlobs(event: LedgerEvent): unknown[] {
  switch (event.type) {
    case 'run.created':
      return [event.data.plan, event.data.source_digest, event.data.carry?.note];
    case 'run.amended':
      return [event.data.plan, event.data.source_digest];
    case 'anchor.superseded':
      return [event.data.anchor];
    case 'input.frozen':
    case 'evidence.recorded':
      return event.data.kind === 'folder' ? [event.data.digest] : [];
    case 'launch.started':
      return [event.data.stamps];
    case 'service.ready':
      return [event.data.answer];
    case 'checkpoint.saved':
      return [event.data.files];
    case 'run.attested':
      return [event.data.envelope];
    default:
      return [];
  }
}

export function blobsNamedBy(event: LedgerEvent): string[] {
  return maybeBlobs(event).filter((digest) => typeof digest === 'string');
}

/** The note is a carry, or after a recovery the lost ledger's anchor. */
function checkCarry({ carry, budget }: EventData<'run.created'>, blobs: BlobSource): void {
  if (!carry) return;
  const note = blobs.text(carry.note);
  const problem = noteProblem(() => {
    const signed = note.startsWith('tritium anchor ') ? ANCHOR.open(note).runs : [CARRY.open(note)];
    const marks = signed.find(({ run }) => run === carry.run);
    demand(marks && carry.id === carry.run, 'its carry is of another run');
    demand(carry.spent_ms >= marks.spent_ms, 'spend fell across its carry');
    const { limit_ms, deadline } = marks.budget;
    demand(
      isWithin(budget.limit_ms, limit_ms) && isWithin(budget.deadline, deadline),
      "it was given more than its carry's budget",
    );
  });
  demand(problem === undefined, `its carry is not genuine: ${String(problem)}`);
}

function checkPlace({ folder, key = '' }: { folder: string; key?: string }): void {
  demand(/^\/[^\0]*$/.test(folder) && !/[/\0]/.test(key), 'its folder or key is no path that a run can have');
}

function checkRecord({ kind, data }: EventData<'stage.record'>, recipe: string | null | undefined): void {
  const schemas = RECIPE_RECORDS[recipe ?? ''];
  if (!schemas) return;
  const fits = Object.hasOwn(schemas, kind) && schemas[kind]?.safeParse(data).success;
  demand(fits, `it is no ${kind} record of the ${String(recipe)} recipe`);
}

/** A repeated key reads as one value to SQLite's generated columns and as another to a JSON parser. */
function isCanonical(body: Buffer): boolean {
  const text = body.toString();
  const value: unknown = JSON.parse(text);
  return JSON.stringify(value) === text || canonicalJson(value) === text;
}

export function meaningChecker(blobs: BlobSource): Inspector {
  const blobsRead = new Set<string>();
  const checkAmendment = amendmentChecker(blobs);
  return (event, state, body) => {
    if (!isCanonical(body)) throw alteredEvent(event.seq, 'its body is not canonical JSON');
    // The fold knows what to say about a type from a newer release.
    const problem = Object.hasOwn(EVENT_DATA, event.type) ? eventProblem(event) : undefined;
    if (problem !== undefined) throw alteredEvent(event.seq, problem);
    for (const digest of blobsNamedBy(event).filter((each) => !blobsRead.has(each))) {
      blobs.text(digest);
      blobsRead.add(digest);
    }
    if (event.type === 'run.created' || event.type === 'run.amended') {
      const { error } = frozenPlan.safeParse(blobs.json(event.data.plan));
      demand(!error, `its plan is malformed (${error ? firstIssue(error) : ''})`);
    }
    if (event.type === 'run.created' || event.type === 'run.moved') checkPlace(event.data);
    if (event.type === 'stage.record') checkRecord(event.data, state.runs.get(event.run ?? '')?.recipe);
    if (event.type === 'run.created') checkCarry(event.data, blobs);
    checkAmendment(event, state);
    if (event.type === 'run.attested') checkAttestation(event, state, blobs);
  };
}
