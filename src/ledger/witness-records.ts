/** The operator's witness policy, and what each witness last said. Only the cosignatures in those records prove anything. */
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { failureWithRemedy, type TritiumError } from '../errors.js';
import { readTextIfPresent, writeDurably } from '../platform/files/durable.js';
import { readSettings } from '../platform/files/text.js';
import type { Home } from '../platform/home.js';
import { parsePolicy, type Policy, type Witness } from '../proofs/policy.js';
import { unverifiedText } from '../proofs/signed-note.js';
import type { TreeHead } from '../proofs/tree-head.js';
import type { WitnessAnswer } from './witness-client.js';

export function isConflict<Told extends { readonly is: string }>(
  answer: Told,
): answer is Told & { is: 'ahead' | 'disagreeing' } {
  return answer.is === 'ahead' || answer.is === 'disagreeing';
}

export interface WitnessRecord {
  readonly is: WitnessAnswer['is'];
  readonly why: string | null;
  /** The newest head that it cosigned. */
  readonly cosigned: { readonly note: string; readonly size: number; readonly at: number } | null;
}

/** By the witness's key. */
export type WitnessRecords = Map<string, WitnessRecord>;

/** `tritium status --json` and `tritium verify --json` print this: only add to it. */
export interface WitnessStatus {
  readonly name: string;
  readonly url: string | null;
  readonly state: WitnessAnswer['is'] | 'unasked';
  readonly problem: string | null;
  /** How many events it has cosigned, and when. */
  readonly events: number;
  readonly at: number | null;
}

export function policyPath(home: Home): string {
  return join(home.path, 'witnesses.policy');
}

/** A successor ledger starts with no records, so each ledger has its own file. */
export function recordsPath(home: Home, ledger: string): string {
  return join(home.anchors, `${ledger.replaceAll('/', '-')}.witnessed.json`);
}

export function readPolicy(path: string): Policy {
  return parsePolicy(readSettings(path, 'witness policy'), path);
}

export function homePolicy(home: Home): Policy | undefined {
  return existsSync(policyPath(home)) ? readPolicy(policyPath(home)) : undefined;
}

export function readRecords(home: Home, ledger: string): WitnessRecords {
  const path = recordsPath(home, ledger);
  try {
    const { witnesses } = JSON.parse(readTextIfPresent(path) ?? '{"witnesses": {}}') as {
      witnesses: Record<string, WitnessRecord>;
    };
    return new Map(Object.entries(witnesses));
  } catch (error) {
    if (!(error instanceof SyntaxError || error instanceof TypeError)) throw error;
    throw failureWithRemedy('altered', `${path} was altered`, 'remove it, and the witnesses are asked again');
  }
}

export function writeRecords(home: Home, ledger: string, records: WitnessRecords): void {
  const text = JSON.stringify({ version: 1, witnesses: Object.fromEntries(records) }, null, 2);
  writeDurably(recordsPath(home, ledger), `${text}\n`);
}

/** Updates a witness's record. Only a new cosignature clears a conflict; an unreachable witness does not. */
export function withAnswer(before: WitnessRecord | undefined, answer: WitnessAnswer): WitnessRecord {
  if (answer.is === 'cosigned') {
    return {
      is: answer.is,
      why: null,
      cosigned: { note: answer.head.note, size: answer.head.size, at: answer.at },
    };
  }
  if (before && isConflict(before)) return before;
  return { ...answer, cosigned: before?.cosigned ?? null };
}

/** The head's note with every recorded cosignature that is on this very head. */
export function cosignedNote({ note }: TreeHead, records: WitnessRecords): string {
  const text = unverifiedText(note);
  const notes = [note, ...[...records.values()].flatMap(({ cosigned }) => cosigned?.note ?? [])];
  const lines = notes.flatMap((each) =>
    each.startsWith(`${text}\n`) ? each.slice(text.length + 1, -1).split('\n') : [],
  );
  return `${text}\n${[...new Set(lines)].join('\n')}\n`;
}

export function witnessStatus({ name, url }: Witness, record: WitnessRecord | undefined): WitnessStatus {
  return {
    name,
    url,
    state: record?.is ?? 'unasked',
    problem: record?.why ?? null,
    events: record?.cosigned?.size ?? 0,
    at: record?.cosigned?.at ?? null,
  };
}

export function witnessStatuses(home: Home, ledger: string | undefined): WitnessStatus[] {
  const witnesses = homePolicy(home)?.witnesses ?? [];
  const records = ledger === undefined || witnesses.length === 0 ? undefined : readRecords(home, ledger);
  return witnesses.map((witness) => witnessStatus(witness, records?.get(witness.key)));
}

/** Returns the daemon's refusal if a witness in its policy has seen a different history. */
export function recordedConflict(home: Home, ledger: string): TritiumError | undefined {
  const found = witnessStatuses(home, ledger).find(({ state }) => isConflict({ is: state }));
  return (
    found &&
    failureWithRemedy(
      'altered',
      `witness ${found.name} shows that ${home.ledger} was rolled back or rewritten: ${String(found.problem)}`,
      'put the newest ledger back, or run `tritium recover --reason TEXT` to open a successor',
    )
  );
}
