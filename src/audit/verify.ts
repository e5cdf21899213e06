/** `tritium verify` on a home: the chain, the rules, the signatures, and then the files. It writes nothing there. */
import { disagreement, readAnchor, type AnchorFile } from '../ledger/anchors.js';
import { withStore } from '../ledger/reader.js';
import { spanHasher, type Replayed } from '../ledger/replay.js';
import type { EventStore } from '../ledger/store.js';
import type { WitnessedLog } from '../ledger/witness-client.js';
import { homePolicy, readRecords } from '../ledger/witness-records.js';
import type { Home } from '../platform/home.js';
import { folderAnchorPath } from '../platform/run-folder.js';
import { noteProblem } from '../proofs/signed-note.js';
import { parseTreeHead } from '../proofs/tree-head.js';
import { ChainCheck, verifyIndexes } from './chain.js';
import {
  concluded,
  nameLedger,
  nothingVerified,
  report,
  reportAlteration,
  type Verification,
} from './findings.js';
import { noLedger } from './heads.js';
import { chosenRuns, verifyRun, type Audit, type RunOptions } from './runs.js';
import {
  checkKeptHeads,
  checkPinnedKey,
  headProblem,
  readTrust,
  remarkOnKeyHolder,
  type LogView,
  type Trust,
  type TrustOptions,
} from './trust.js';
import { askWitnesses, recordsFrom, tallyWitnesses } from './witnessing.js';

export interface VerifyOptions extends RunOptions, TrustOptions {
  /** Ask no witness, and count only the cosignatures that are stored. */
  readonly offline?: boolean;
}

interface HomeAudit extends Audit {
  readonly home: Home;
  readonly trust: Trust;
  readonly options: VerifyOptions;
}

function anchorAt(path: string, found: Verification): AnchorFile[] {
  try {
    const file = readAnchor(path);
    return file ? [file] : [];
  } catch (error) {
    reportAlteration(found, error, { subject: 'anchor', path });
    return [];
  }
}

function viewOf(store: EventStore, { state, tree }: Replayed): LogView {
  const hashOf = spanHasher(store, tree);
  return { state, size: tree.size, rootAt: (size) => hashOf({ start: 0, end: size }) };
}

/** An anchor signs both the chain's hash and the tree's root, so the two are held to the same bytes. */
function anchorProblem({ anchor }: AnchorFile, store: EventStore, replayed: Replayed): string | undefined {
  let cause = disagreement(anchor, store, replayed);
  const malformed = noteProblem(() => {
    const head = parseTreeHead(anchor.head);
    cause ??=
      head.size === anchor.seq
        ? headProblem(head, viewOf(store, replayed))
        : 'its tree head has another size';
  });
  return cause ?? malformed;
}

function verifyAnchors(
  { home, store, found }: HomeAudit,
  files: readonly AnchorFile[],
  replayed: Replayed,
): void {
  for (const file of files) {
    const { path, anchor } = file;
    const cause = anchorProblem(file, store, replayed);
    const [marks] = path === home.anchor ? [] : anchor.runs;
    const recovered =
      marks && (replayed.state.superseded.get(marks.run)?.marks.spent_ms ?? -1) >= marks.spent_ms;
    if (cause === undefined) {
      found.signed = Math.max(found.signed, anchor.seq);
    } else if (recovered) {
      found.not_established.push(`The events behind ${path} were declared lost by \`tritium recover\`.`);
    } else if (path === home.anchor || anchor.ledger === found.ledger) {
      report(found, {
        subject: 'anchor',
        path,
        message: `${home.ledger} disagrees with the anchor ${path}: ${cause}`,
      });
    }
  }
}

function remarkOnSignatures({ home, found }: HomeAudit, hasHomeAnchor: boolean): void {
  if (found.signed === 0 && found.problems.length === 0) {
    const message = `no signature covers the ledger, so anyone could have written it; put its anchor back at ${home.anchor}, or set TRITIUM_ANCHORS`;
    report(found, { subject: 'anchor', kind: 'unproven', path: home.anchor, message });
  } else if (!hasHomeAnchor) {
    found.not_established.push(`There is no anchor at ${home.anchor}.`);
  }
  if (found.signed > 0 && found.signed < found.hash_linked) {
    found.not_established.push(
      `No signature covers the events after ${found.signed} yet, so they could be cut off or rewritten.`,
    );
  }
}

/** The ledger may grow while a witness is asked, so each look reads the anchor and then the new events. */
function liveLog({ home, store }: HomeAudit, chain: ChainCheck, first: AnchorFile): WitnessedLog {
  return {
    newest: () => ({
      head: parseTreeHead((readAnchor(home.anchor) ?? first).anchor.head),
      events: chain.catchUp().head.seq,
    }),
    hasher: () => spanHasher(store, chain.catchUp().tree),
  };
}

async function verifyWitnesses(
  audit: HomeAudit,
  chain: ChainCheck,
  { homeAnchor, kept }: { homeAnchor?: AnchorFile; kept: readonly string[] },
): Promise<void> {
  const { home, store, found, trust, options } = audit;
  const policy = trust.policy ?? homePolicy(home);
  if (!policy || found.ledger === null) return;
  const stored = [...readRecords(home, found.ledger).values()].flatMap(
    ({ cosigned }) => cosigned?.note ?? [],
  );
  const records = recordsFrom(policy, [...stored, ...kept], viewOf(store, chain.catchUp()));
  if (homeAnchor && !options.offline) await askWitnesses(policy, records, liveLog(audit, chain, homeAnchor));
  else found.not_established.push('No witness was asked, so one may have seen a later or another history.');
  tallyWitnesses(
    found,
    { policy, records },
    trust.policy ? (homeAnchor?.anchor.seq ?? found.hash_linked) : 0,
  );
  if (!trust.policy) {
    found.not_established.push(
      "The witnesses are those of the operator's own policy; name yours with --policy.",
    );
  }
}

async function verifyStore(audit: HomeAudit, homeAnchors: readonly AnchorFile[]): Promise<void> {
  const { home, store, found, trust, options } = audit;
  const chain = new ChainCheck(store, found);
  const { state } = chain.fromTheStart();
  if (!state.identity && homeAnchors.length + trust.kept.length + found.problems.length === 0)
    throw noLedger(home);
  if (state.identity) verifyIndexes(store, found, home.ledger);
  const runs = (): ReturnType<typeof chosenRuns> => (state.identity ? chosenRuns(state, options) : []);

  const anchors = [...new Set(runs().map(folderAnchorPath))].flatMap((path) => anchorAt(path, found));
  // An anchor follows its commit, so the ledger is read up to its end once more after the last anchor.
  const latest = chain.catchUp();
  nameLedger(found, state);
  const soundSoFar = found.problems.length;
  verifyAnchors(audit, [...homeAnchors, ...anchors], latest);
  const homeAnchor = found.problems.length === soundSoFar ? homeAnchors[0] : undefined;
  const kept = checkKeptHeads(found, trust, viewOf(store, latest));
  found.signed = Math.max(found.signed, found.extends ?? 0);
  checkPinnedKey(found, trust, state);
  await verifyWitnesses(audit, chain, { homeAnchor, kept: kept.map(({ note }) => note) });
  found.signed = Math.max(found.signed, found.witnessed);
  remarkOnSignatures(audit, homeAnchors.length > 0);
  remarkOnKeyHolder(found);

  if (options.evidence === false)
    found.not_established.push('No input, output or checkpoint was read (--no-evidence).');
  for (const run of runs()) {
    await verifyRun(audit, run, { anchors, through: found.hash_linked }).catch((error: unknown) =>
      reportAlteration(found, error, { subject: 'ledger', run: run.id }),
    );
  }
}

export async function verifyHome(home: Home, options: VerifyOptions = {}): Promise<Verification> {
  const found = nothingVerified();
  const trust = readTrust(options);
  const homeAnchors = anchorAt(home.anchor, found);
  try {
    await withStore(home, (store) => verifyStore({ home, store, found, trust, options }, homeAnchors));
  } catch (error) {
    reportAlteration(found, error, { subject: 'ledger' });
  }
  return concluded(found);
}
