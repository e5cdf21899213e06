/** `tritium verify` on a home: checks the chain, the rules, the signatures and then the files. It writes nothing. */
import { setTimeout as sleep } from 'node:timers/promises';
import type { Anchor } from '../events/statements.js';
import { Displacements } from '../evidence/displacement.js';
import { anchorMismatch, readAnchor, type AnchorFile } from '../ledger/anchors.js';
import { unsignedLedger } from '../ledger/last-commit.js';
import { spanHasher, type Replayed } from '../ledger/replay.js';
import { withStore, type EventStore } from '../ledger/store.js';
import type { WitnessedLog } from '../ledger/witness-client.js';
import { homePolicy, isConflict, readRecords } from '../ledger/witness-records.js';
import type { Home } from '../platform/home.js';
import { folderAnchorPath } from '../platform/run-folder.js';
import { noteProblem } from '../proofs/signed-note.js';
import { parseTreeHead } from '../proofs/tree-head.js';
import { loadRules } from '../recipes/index.js';
import { ContentStore } from '../store/content-store.js';
import {
  conclude,
  emptyVerification,
  noteLostRuns,
  recordIdentity,
  report,
  reportFailure,
  type Verification,
} from './findings.js';
import { noLedger } from './heads.js';
import { ChainCheck, withStructureCheck, type StructureCheck } from './ledger/chain.js';
import { Readings } from './run/readings.js';
import { chosenRuns, verifyRun, type Audit, type LocatedRun, type RunOptions } from './run/verify.js';
import {
  checkKeptHeads,
  checkPinnedKey,
  headProblem,
  noteKeyHolderRisk,
  readTrust,
  type LogView,
  type Trust,
  type TrustOptions,
} from './trust.js';
import { askWitnesses, recordsFrom, tallyWitnesses } from './witnesses.js';

/** How long a running daemon gets to anchor a commit that was just read. Some wait for the next budget tick. */
const ANCHORING_MS = 8000;
const POLL_MS = 50;

export interface VerifyOptions extends RunOptions, TrustOptions {
  /** Contact no witness, and count only stored cosignatures. */
  readonly offline?: boolean;
}

interface HomeAudit extends Audit {
  readonly home: Home;
  readonly trust: Trust;
  readonly options: VerifyOptions;
  readonly chain: ChainCheck;
}

/** The ledger may grow while a witness is contacted, so each call rereads the anchor and then the new events. */
function liveLog({ home, store, chain }: HomeAudit, first: AnchorFile): WitnessedLog {
  return {
    newest: () => ({
      head: parseTreeHead((readAnchor(home.anchor) ?? first).anchor.head),
      events: chain.catchUp().head.seq,
    }),
    hasher: () => spanHasher(store, chain.catchUp().tree),
  };
}

async function awaitAnchoring(log: WitnessedLog, events: number): Promise<void> {
  const until = performance.now() + ANCHORING_MS;
  while (log.newest().head.size < events && performance.now() < until) await sleep(POLL_MS);
}

/** `kept` holds the notes of the auditor's own heads, whose cosignatures count too. */
async function verifyWitnesses(audit: HomeAudit, kept: string[], homeAnchor?: AnchorFile): Promise<void> {
  const { home, store, found, trust, options, chain } = audit;
  const policy = trust.policy ?? homePolicy(home);
  if (!policy || found.ledger === null) return;
  // The operator controls the anchor file, so the anchor alone must not decide how much a quorum has to cover.
  const required = trust.policy ? Math.max(homeAnchor?.anchor.seq ?? 0, chain.lastDecisive) : 0;
  const stored = readRecords(home, found.ledger);
  const notes = [...stored.values()].flatMap(({ cosigned }) => cosigned?.note ?? []);
  const records = recordsFrom(policy, [...notes, ...kept], logView(store, chain.catchUp()));
  const before = new Map(records);
  if (homeAnchor && !options.offline) {
    const log = liveLog(audit, homeAnchor);
    await awaitAnchoring(log, required);
    await askWitnesses(policy, records, log);
  } else {
    found.not_established.push('No witness was asked, so one may have seen a later or another history.');
  }
  // A conflict that a witness reported to the daemon counts until that witness cosigns again.
  for (const [key, record] of stored) {
    const retracted = records.get(key) !== before.get(key) && records.get(key)?.is === 'cosigned';
    if (isConflict(record) && !retracted) records.set(key, record);
  }
  tallyWitnesses(found, { policy, records }, required);
  if (!trust.policy) {
    found.not_established.push(
      "The witnesses are those of the operator's own policy; name yours with --policy.",
    );
  }
}

async function verifySignatures(audit: HomeAudit, anchors: readonly AnchorFile[]): Promise<void> {
  const { home, store, found, trust, chain } = audit;
  // An anchor is written after its commit, so read the newest events again now that all anchors are read.
  const latest = chain.catchUp();
  recordIdentity(found, latest.state);
  verifyAnchors(audit, anchors, latest);
  const kept = checkKeptHeads(found, trust, logView(store, latest)).map(({ note }) => note);
  checkPinnedKey(found, trust, latest.state);

  const homeAnchor = anchors.find(({ path }) => path === home.anchor);
  const isAnchorValid = !found.problems.some(({ path }) => path === home.anchor);
  await verifyWitnesses(audit, kept, isAnchorValid ? homeAnchor : undefined);
  chain.anchored = homeAnchor?.anchor.seq ?? 0;
  chain.catchUp();
  if (chain.unsigned !== undefined && isAnchorValid) {
    const { message } = unsignedLedger(home.ledger, chain.unsigned);
    report(found, { subject: 'ledger', path: home.ledger, message });
  }
  if (!homeAnchor && isAnchorValid) {
    found.not_established.push(
      `There is no anchor at ${home.anchor}, so this could be an older copy of the ledger.`,
    );
  }
  noteLostRuns(found, latest.state);
  noteKeyHolderRisk(found);
}

async function verifyStore(
  audit: HomeAudit,
  homeAnchors: readonly AnchorFile[],
  structure: StructureCheck,
): Promise<void> {
  const { home, found, trust, options, chain } = audit;
  const { identity } = (await chain.replayAll()).state;
  if (!identity && homeAnchors.length + trust.kept.length + found.problems.length === 0) throw noLedger(home);
  if (identity) await chain.verifyIndexes(home.ledger, structure);
  const runs = (): LocatedRun[] => {
    const { state } = chain.catchUp();
    return identity && !chain.tooNew ? chosenRuns(state, options) : [];
  };

  const anchors = [...new Set(runs().map(folderAnchorPath))].flatMap((path) =>
    readAnchorOrReport(path, found),
  );
  await verifySignatures(audit, [...homeAnchors, ...anchors]);
  if (options.evidence === false)
    found.not_established.push('No input, output or checkpoint was read (--no-evidence).');
  const { state } = chain.catchUp();
  const displacements = new Displacements(state, audit.store);
  const byPath = new Map(anchors.map(({ path, anchor }) => [path, anchor]));
  for (const run of runs()) {
    await verifyRun(audit, run, { anchors: byPath, through: found.hash_linked, state, displacements }).catch(
      (error: unknown) => reportFailure(found, error, { subject: 'ledger', run: run.id }),
    );
  }
  if (chain.tooNew) throw chain.tooNew;
}

/** A caller that passes `found` can watch it fill. */
export async function verifyHome(
  home: Home,
  options: VerifyOptions = {},
  found = emptyVerification(),
): Promise<Verification> {
  const trust = readTrust(options);
  const recipes = await loadRules();
  const homeAnchors = readAnchorOrReport(home.anchor, found);
  try {
    await withStore(home, (store) => {
      const chain = new ChainCheck(store, found, recipes);
      const [contents, readings] = [new ContentStore(home.store), new Readings()];
      const audit = { home, store, contents, readings, found, trust, options, recipes, chain };
      return withStructureCheck(store, (structure) => verifyStore(audit, homeAnchors, structure));
    });
  } catch (error) {
    reportFailure(found, error, { subject: 'ledger' });
  }
  return conclude(found);
}

function readAnchorOrReport(path: string, found: Verification): AnchorFile[] {
  try {
    const file = readAnchor(path);
    return file ? [file] : [];
  } catch (error) {
    reportFailure(found, error, { subject: 'anchor', path });
    return [];
  }
}

function logView(store: EventStore, { state, tree }: Replayed): LogView {
  const hashOf = spanHasher(store, tree);
  return { state, size: tree.size, rootAt: (size) => hashOf({ start: 0, end: size }) };
}

/** An anchor signs both the chain's hash and the tree's root, so both are checked against the same events. */
function anchorProblem(
  anchor: Anchor,
  store: EventStore,
  replayed: Replayed,
  view: LogView,
): string | undefined {
  let cause = anchorMismatch(anchor, store, replayed);
  const malformed = noteProblem(() => {
    const head = parseTreeHead(anchor.head);
    cause ??= head.size === anchor.seq ? headProblem(head, view) : 'its tree head has another size';
  });
  return cause ?? malformed;
}

/** Skips a run folder's anchor if it is another ledger's, since another home may have taken the folder over. */
function verifyAnchors(audit: HomeAudit, files: readonly AnchorFile[], replayed: Replayed): void {
  const { home, store, found, chain } = audit;
  const view = logView(store, replayed);
  // In this order, each event is hashed once for all the anchors.
  for (const { path, anchor } of files.toSorted((left, right) => right.anchor.seq - left.anchor.seq)) {
    if (path !== home.anchor && anchor.ledger !== found.ledger) continue;
    const cause = anchorProblem(chain.tooNew ? { ...anchor, runs: [] } : anchor, store, replayed, view);
    const message = `${home.ledger} disagrees with the anchor ${path}: ${String(cause)}`;
    if (cause === undefined) found.signed = Math.max(found.signed, anchor.seq);
    else report(found, { subject: 'anchor', path, message });
  }
}
