/** `tritium verify` on a home: the chain, the rules, the signatures, and then the files. It opens the ledger read-only. */
import { setTimeout as sleep } from 'node:timers/promises';
import { readAnchor, type AnchorFile } from '../ledger/anchors.js';
import { unsignedLedger } from '../ledger/last-commit.js';
import { withStore } from '../ledger/reader.js';
import { spanHasher } from '../ledger/replay.js';
import type { WitnessedLog } from '../ledger/witness-client.js';
import { isConflict, homePolicy, readRecords } from '../ledger/witness-records.js';
import type { Home } from '../platform/home.js';
import { folderAnchorPath } from '../platform/run-folder.js';
import { parseTreeHead } from '../proofs/tree-head.js';
import { loadRules } from '../recipes/index.js';
import { anchorAt, verifyAnchors, viewOf } from './anchors.js';
import { ChainCheck } from './chain.js';
import {
  concluded,
  nameLedger,
  nothingVerified,
  remarkOnLostRuns,
  report,
  reportFailure,
  type Verification,
} from './findings.js';
import { noLedger } from './heads.js';
import { verifyIndexes, withStructureCheck, type StructureCheck } from './indexes.js';
import { chosenRuns, verifyRun, type Audit, type LocatedRun, type RunOptions } from './runs.js';
import {
  checkKeptHeads,
  checkPinnedKey,
  readTrust,
  remarkOnKeyHolder,
  type Trust,
  type TrustOptions,
} from './trust.js';
import { askWitnesses, recordsFrom, tallyWitnesses } from './witnessing.js';

/** How long a living daemon gets to anchor a commit that has just been read. */
const ANCHORING_MS = 500;

export interface VerifyOptions extends RunOptions, TrustOptions {
  /** Ask no witness, and count only the cosignatures that are stored. */
  readonly offline?: boolean;
}

interface HomeAudit extends Audit {
  readonly home: Home;
  readonly trust: Trust;
  readonly options: VerifyOptions;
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
  // The operator chooses which anchor lies there, so the anchor alone must not say how much a quorum has to cover.
  const demanded = trust.policy ? Math.max(homeAnchor?.anchor.seq ?? 0, chain.lastDecisive) : 0;
  const stored = readRecords(home, found.ledger);
  const notes = [...stored.values()].flatMap(({ cosigned }) => cosigned?.note ?? []);
  const records = recordsFrom(policy, [...notes, ...kept], viewOf(store, chain.catchUp()));
  const before = new Map(records);
  if (homeAnchor && !options.offline) {
    if (homeAnchor.anchor.seq < demanded) await sleep(ANCHORING_MS);
    await askWitnesses(policy, records, liveLog(audit, chain, homeAnchor));
  } else {
    found.not_established.push('No witness was asked, so one may have seen a later or another history.');
  }
  // What a witness told the daemon stands until it cosigns after all.
  for (const [key, record] of stored) {
    const takenBack = records.get(key) !== before.get(key) && records.get(key)?.is === 'cosigned';
    if (isConflict(record) && !takenBack) records.set(key, record);
  }
  tallyWitnesses(found, { policy, records }, demanded);
  if (!trust.policy) {
    found.not_established.push(
      "The witnesses are those of the operator's own policy; name yours with --policy.",
    );
  }
}

async function verifySignatures(
  audit: HomeAudit,
  chain: ChainCheck,
  anchors: readonly AnchorFile[],
): Promise<void> {
  const { home, store, found, trust } = audit;
  // An anchor follows its commit, so the ledger is read up to its end once more after the last anchor.
  const latest = chain.catchUp();
  nameLedger(found, latest.state);
  const comparable = anchors.map((file) =>
    chain.tooNew ? { ...file, anchor: { ...file.anchor, runs: [] } } : file,
  );
  verifyAnchors(audit, comparable, latest);
  const kept = checkKeptHeads(found, trust, viewOf(store, latest)).map(({ note }) => note);
  checkPinnedKey(found, trust, latest.state);

  const homeAnchor = anchors.find(({ path }) => path === home.anchor);
  const isSound = !found.problems.some(({ path }) => path === home.anchor);
  await verifyWitnesses(audit, chain, { homeAnchor: isSound ? homeAnchor : undefined, kept });
  chain.anchored = homeAnchor?.anchor.seq ?? 0;
  chain.catchUp();
  if (chain.unsigned !== undefined && isSound) {
    const { message } = unsignedLedger(home.ledger, chain.unsigned);
    report(found, { subject: 'ledger', path: home.ledger, message });
  }
  if (!homeAnchor && isSound) {
    found.not_established.push(
      `There is no anchor at ${home.anchor}, so this could be an older copy of the ledger.`,
    );
  }
  remarkOnLostRuns(found, latest.state);
  remarkOnKeyHolder(found);
}

async function verifyStore(
  audit: HomeAudit,
  homeAnchors: readonly AnchorFile[],
  structure: StructureCheck,
): Promise<void> {
  const { home, store, found, trust, options } = audit;
  const chain = new ChainCheck(store, found, audit.recipes);
  const { identity } = (await chain.fromTheStart()).state;
  if (!identity && homeAnchors.length + trust.kept.length + found.problems.length === 0) throw noLedger(home);
  if (identity) await verifyIndexes(store, found, { path: home.ledger, structure });
  const runs = (): LocatedRun[] => {
    const { state } = chain.catchUp();
    return identity && !chain.tooNew ? chosenRuns(state, options) : [];
  };

  const anchors = [...new Set(runs().map(folderAnchorPath))].flatMap((path) => anchorAt(path, found));
  await verifySignatures(audit, chain, [...homeAnchors, ...anchors]);
  if (options.evidence === false)
    found.not_established.push('No input, output or checkpoint was read (--no-evidence).');
  for (const run of runs()) {
    await verifyRun(audit, run, { anchors, through: found.hash_linked }).catch((error: unknown) =>
      reportFailure(found, error, { subject: 'ledger', run: run.id }),
    );
  }
  if (chain.tooNew) throw chain.tooNew;
}

export async function verifyHome(home: Home, options: VerifyOptions = {}): Promise<Verification> {
  const found = nothingVerified();
  const trust = readTrust(options);
  const recipes = await loadRules();
  const homeAnchors = anchorAt(home.anchor, found);
  try {
    await withStore(home, (store) =>
      withStructureCheck(store, (structure) =>
        verifyStore({ home, store, found, trust, options, recipes }, homeAnchors, structure),
      ),
    );
  } catch (error) {
    reportFailure(found, error, { subject: 'ledger' });
  }
  return concluded(found);
}
