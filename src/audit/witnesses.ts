/** Works out how many events a quorum of witnesses has cosigned. */
import { requestCosignature, type WitnessedLog } from '../ledger/witness-client.js';
import {
  isConflict,
  withAnswer,
  witnessStatus,
  type WitnessRecord,
  type WitnessRecords,
} from '../ledger/witness-records.js';
import { quorumSize, type Policy, type Witness } from '../proofs/policy.js';
import { NoteError } from '../proofs/signed-note.js';
import { cosignatureOn, parseTreeHead } from '../proofs/tree-head.js';
import { report, type Verification } from './findings.js';
import { headProblem, type LogView } from './trust.js';

const WITNESS_TIMEOUT_MS = 5000;

/** Builds one witness's record from cosigned notes. The notes are untrusted, so each is checked. */
function recordFrom(witness: Witness, notes: readonly string[], log: LogView): WitnessRecord | undefined {
  let record: WitnessRecord | undefined;
  for (const note of notes) {
    try {
      const [head, cosignature] = [parseTreeHead(note), cosignatureOn(note, witness.verifier)];
      if (!cosignature) continue;
      const why = headProblem(head, log);
      if (why !== undefined) return { is: 'disagreeing', why, cosigned: null };
      if (head.size > (record?.cosigned?.size ?? 0))
        record = withAnswer(record, { is: 'cosigned', head, at: cosignature.at });
    } catch (error) {
      if (!(error instanceof NoteError)) throw error;
      const why = `a stored cosignature was altered (${error.message})`;
      return { is: 'disagreeing', why, cosigned: null };
    }
  }
  return record;
}

export function recordsFrom({ witnesses }: Policy, notes: readonly string[], log: LogView): WitnessRecords {
  return new Map(
    witnesses.flatMap((witness) => {
      const record = recordFrom(witness, notes, log);
      return record ? [[witness.key, record]] : [];
    }),
  );
}

/** Contacts each witness. Only a live answer can reveal a home that was rolled back together with its anchors. */
export async function askWitnesses(
  { witnesses }: Policy,
  records: WitnessRecords,
  log: WitnessedLog,
): Promise<void> {
  const { head } = log.newest();
  const ask = async ({ url, ...witness }: Witness): Promise<void> => {
    const before = records.get(witness.key);
    if (url === null || (before && isConflict(before))) return;
    const [known, signal] = [before?.cosigned?.size ?? 0, AbortSignal.timeout(WITNESS_TIMEOUT_MS)];
    const answer = await requestCosignature({ ...witness, url }, log, { head, known, signal });
    records.set(witness.key, withAnswer(before, answer));
  };
  await Promise.all(witnesses.map(ask));
}

/** Reports each witness and the quorum. `required` is how many events it must cover: 0 for the operator's policy. */
export function tallyWitnesses(
  found: Verification,
  { policy, records }: { policy: Policy; records: WitnessRecords },
  required: number,
): void {
  for (const witness of policy.witnesses) {
    const record = records.get(witness.key);
    found.witnesses.push(witnessStatus(witness, record));
    if (record && isConflict(record)) {
      const message = `witness ${witness.name} shows that the ledger was rolled back or rewritten: ${String(record.why)}`;
      report(found, { subject: 'witness', message });
    } else if (record?.is === 'unmatched') {
      const message = `witness ${witness.name} cannot be compared: ${String(record.why)}; start tritiumd to sign a new head`;
      report(found, { subject: 'witness', kind: 'unproven', message });
    } else if (record?.why) {
      found.not_established.push(
        `Witness ${witness.name} is ${record.is} (${record.why}), so it may have seen more.`,
      );
    }
  }
  found.witnessed = quorumSize(policy, ({ key }) => records.get(key)?.cosigned?.size ?? 0);
  if (policy.quorum !== null && found.witnessed < required) {
    const remedy = `${found.bundle ? 'ask for a new export' : 'try again'} when they can be reached and know the ledger's key`;
    const message = `a quorum of the policy's witnesses covers ${found.witnessed} of ${required} signed events; ${remedy}`;
    report(found, { subject: 'witness', kind: 'unproven', message });
  }
}
