/** Checks each attestation's signature, and that it describes the sealed output. */
import { z } from 'zod';
import { canonicalJson } from '../../events/canonical.js';
import { hash, text } from '../../events/values.js';
import type { LedgerEvent } from '../../events/vocabulary.js';
import type { Recorded } from '../../evidence/comparison.js';
import type { BothDigests } from '../../evidence/files.js';
import type { BlobSource } from '../../ledger/blobs.js';
import {
  provenanceOf,
  STATEMENT_PAYLOAD_TYPE,
  type StatementSubject,
} from '../../projections/history/provenance.js';
import { keyAt } from '../../projections/run/keys.js';
import { filesOf } from '../../projections/run/listings.js';
import { assertLegal, planOf, stageState } from '../../projections/run/rules.js';
import type { LedgerState } from '../../projections/run/state.js';
import { openEnvelope } from '../../proofs/dsse.js';
import { reportInconsistency, type Verification } from '../findings.js';
import { signedSubjects } from './model-signatures.js';

const envelopeSchema = z.object({
  payload: text,
  payloadType: text,
  signatures: z.array(z.object({ sig: text })).max(16),
});
const statementSchema = z.object({
  subject: z.array(z.object({ name: text, digest: z.object({ blake3: hash, sha256: hash }) })),
});

function subjectsIn(payload: Buffer): StatementSubject[] {
  const { data } = statementSchema.safeParse(JSON.parse(payload.toString()));
  assertLegal(data, 'its attestation has malformed subjects');
  return data.subject;
}

/** Call before the event is folded. The fold checks that its output is sealed. */
export function checkAttestation(
  event: LedgerEvent<'run.attested'>,
  state: LedgerState,
  blobs: BlobSource,
): void {
  const { data: envelope } = envelopeSchema.safeParse(JSON.parse(blobs.text(event.data.envelope)));
  const payload = envelope && openEnvelope(envelope, STATEMENT_PAYLOAD_TYPE, keyAt(state) ?? '');
  assertLegal(payload, "its attestation is not signed by the ledger's key");
  const run = state.runs.get(event.run ?? '');
  assertLegal(run, 'its run was never created');
  const { stage } = event.data;
  const sealed = stageState(run, stage).outputs.filter(({ path }) => path === event.data.path);
  const files = sealed.flatMap((output) => filesOf(output, blobs.json));
  const subjects = subjectsIn(payload);
  const attested = subjects.map(({ name, digest }) => `${name} blake3:${digest.blake3}`);
  assertLegal(
    attested.join('\n') === files.map(({ path, digest }) => `${path} ${digest}`).join('\n'),
    'its attestation is of other files than were sealed',
  );
  const ledger = state.identity?.ledger ?? '';
  const expected = provenanceOf({ ledger, run, plan: planOf(run, blobs.json), stage }, subjects);
  assertLegal(payload.toString() === canonicalJson(expected), 'its attestation misstates the run');
}

/** Checks each attested or signed SHA-256, which other tools rely on. Only the file's bytes can tie it to the sealed BLAKE3. */
export async function checkSubjects(
  found: Verification,
  { run, blobs }: Recorded,
  digestsOf: (subject: StatementSubject) => Promise<BothDigests | undefined> | BothDigests | undefined,
): Promise<void> {
  const attested = [...run.attestations.values()].flatMap(({ envelope }) =>
    subjectsIn(Buffer.from(envelopeSchema.parse(JSON.parse(blobs.text(envelope))).payload, 'base64')),
  );
  const claims = { attestation: attested, 'model signature': signedSubjects({ run, blobs }) };
  const read = new Map<string, BothDigests | undefined>();
  for (const [what, subjects] of Object.entries(claims)) {
    for (const subject of subjects) {
      if (!read.has(subject.name)) read.set(subject.name, await digestsOf(subject));
      const actual = read.get(subject.name);
      if (actual?.blake3 !== subject.digest.blake3 || actual.sha256 === subject.digest.sha256) continue;
      const message = `the ${what} of ${subject.name} gives sha256:${subject.digest.sha256}, but the sealed file has sha256:${actual.sha256}`;
      reportInconsistency(found, run, { subject: 'attestation', path: subject.name, message });
    }
  }
}
