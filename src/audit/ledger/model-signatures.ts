/** Checks that each model signature is by the key that its event names, and lists the sealed files. */
import type { EventData, LedgerEvent } from '../../events/vocabulary.js';
import type { Recorded } from '../../evidence/comparison.js';
import type { BlobSource } from '../../ledger/blobs.js';
import type { StatementSubject } from '../../projections/history/provenance.js';
import { manifestOf, sealedModel, signedFiles } from '../../evidence/model/files.js';
import { currentSignatures } from '../../projections/run/evidence.js';
import { assertLegal } from '../../projections/run/rules.js';
import type { LedgerState } from '../../projections/run/state.js';
import { modelStatement, openModelSignature } from '../../proofs/model-signature.js';

/** Returns each signed file with the BLAKE3 that was sealed and the SHA-256 that was signed. */
function subjectsOf({ run, blobs }: Recorded, signed: EventData<'model.signed'>): StatementSubject[] {
  const opened = openModelSignature(blobs.text(signed.signature), signed.public_key);
  assertLegal(opened, 'its model signature is not by the P-256 key that it names');
  const model = sealedModel(run, signed.path, blobs.json);
  assertLegal(model?.output.path === signed.output, `${signed.path} was signed, but never sealed`);
  const files = signedFiles(model);
  assertLegal(
    files.every(({ name }) => opened.digests.has(name)) &&
      opened.statement.equals(modelStatement(manifestOf(model, opened.digests))),
    'its model signature is of other files than were sealed',
  );
  return files.map(({ name, path, digest }) => ({
    name: path,
    digest: { blake3: digest.slice('blake3:'.length), sha256: opened.digests.get(name) ?? '' },
  }));
}

/** Call before the event is folded. The fold checks that its output is sealed. */
export function checkModelSignature(
  event: LedgerEvent<'model.signed'>,
  state: LedgerState,
  blobs: BlobSource,
): void {
  const run = state.runs.get(event.run ?? '');
  assertLegal(run, 'its run was never created');
  subjectsOf({ run, blobs }, event.data);
}

/** The files of all of a run's current signatures. */
export function signedSubjects(recorded: Recorded): StatementSubject[] {
  return currentSignatures(recorded.run).flatMap((signed) => subjectsOf(recorded, signed));
}
