/** What `verify` found. `tritium verify --json` prints this: only add to it. */
export interface Problem {
  readonly subject:
    'ledger' | 'anchor' | 'snapshot' | 'input' | 'output' | 'checkpoint' | 'report' | 'folder';
  readonly kind: 'altered' | 'missing' | 'inconsistent';
  readonly run: string | null;
  readonly path: string | null;
  readonly message: string;
}

export interface RunVerdict {
  readonly id: string;
  readonly name: string;
  readonly evidence: 'checked' | 'not checked';
  readonly files: number;
  readonly bytes: number;
}

export interface Verification {
  ok: boolean;
  ledger: string | null;
  key: string | null;
  /** How many events, from the first, follow the chain and the rules. */
  hash_linked: number;
  /** How many of them a signature covers. */
  signed: number;
  readonly runs: RunVerdict[];
  readonly problems: Problem[];
  /** In plain words, what this check could not show. */
  readonly not_established: string[];
}
