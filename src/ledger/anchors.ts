/** Anchors are stored outside the database, so they reveal a ledger that was rolled back, replaced or deleted. */
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { failureWithRemedy, TritiumError } from '../errors.js';
import type { Anchor } from '../events/statements.js';
import { readTextIfPresent } from '../platform/files/durable.js';
import type { Home } from '../platform/home.js';
import { isFolder, PRIVATE_FOLDER } from '../platform/run-folder.js';
import { shortfall } from '../projections/run/budget.js';
import { keyAt } from '../projections/run/keys.js';
import { NoteError } from '../proofs/signed-note.js';
import { ANCHOR } from '../proofs/statements.js';
import type { Replayed } from './replay.js';
import type { EventStore } from './store.js';

export interface AnchorFile {
  readonly path: string;
  readonly note: string;
  readonly anchor: Anchor;
}

export function readAnchor(path: string): AnchorFile | undefined {
  const note = readTextIfPresent(path);
  if (note === undefined) return undefined;
  try {
    return { path, note, anchor: ANCHOR.open(note) };
  } catch (error) {
    if (!(error instanceof NoteError)) throw error;
    throw failureWithRemedy(
      'altered',
      `the anchor ${path} was altered: ${error.message}`,
      'restore it from a backup, or move it away to do without its protection',
    );
  }
}

export function anchorsIn(folder: string): AnchorFile[] {
  const privateFolder = join(folder, PRIVATE_FOLDER);
  if (!isFolder(privateFolder))
    throw new TritiumError('input', `${folder} has no ${PRIVATE_FOLDER}/; name the folder of a run`);
  return readdirSync(privateFolder)
    .filter((name) => name.endsWith('.anchor'))
    .flatMap((name) => readAnchor(join(privateFolder, name)) ?? []);
}

/** Says why the ledger does not extend the anchor, or returns undefined if it does. */
export function anchorMismatch(
  anchor: Anchor,
  store: EventStore,
  { state, head }: Replayed,
): string | undefined {
  if (!state.identity)
    return `it is missing or empty, but ${anchor.seq} events of ledger ${anchor.ledger} were anchored`;
  if (state.identity.ledger !== anchor.ledger) {
    return `it is ledger ${state.identity.ledger}, but the anchor is of ledger ${anchor.ledger}`;
  }
  if (head.seq < anchor.seq) return `it ends at event ${head.seq}, but event ${anchor.seq} was anchored`;
  if (keyAt(state, anchor.seq) !== anchor.public_key)
    return `it names another key for event ${anchor.seq} than the one that signed the anchor`;
  if (store.hashAt(anchor.seq) !== anchor.hash)
    return `its event ${anchor.seq} is not the one that was anchored`;
  return anchor.runs
    .map((marks) => shortfall(state.runs.get(marks.run), marks))
    .find((cause) => cause !== undefined);
}

export function homeAnchorRefusal(home: Home, cause: string): TritiumError {
  return failureWithRemedy(
    'altered',
    `${home.ledger} disagrees with its anchor ${home.anchor}: ${cause}`,
    'put the newest ledger back, or run `tritium recover --reason TEXT` to open a successor',
  );
}
