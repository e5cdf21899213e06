/** `tritium verify BUNDLE`. It needs no home, daemon, network or native addon. */
import { TritiumError } from '../../errors.js';
import { findRun } from '../../ledger/lookup.js';
import { ownsItsFiles, type LedgerState } from '../../projections/run/state.js';
import { AlteredEvent } from '../../proofs/chain.js';
import { loadRules } from '../../recipes/index.js';
import {
  addRun,
  conclude,
  emptyVerification,
  noteLostRuns,
  recordIdentity,
  reportFailure,
  type Verification,
} from '../findings.js';
import { validateHistory } from '../run/report.js';
import { reportRunWithoutFiles, type RunOptions } from '../run/verify.js';
import {
  checkKeptHeads,
  checkPinnedKey,
  noteKeyHolderRisk,
  readTrust,
  type Trust,
  type TrustOptions,
} from '../trust.js';
import { recordsFrom, tallyWitnesses } from '../witnesses.js';
import { verifyBundledFiles, verifyFilesIn, type BundleAudit } from './evidence.js';
import { alteredBundle, BundleFile } from './file.js';
import { checkIntegrity, foldBundle, readHistory, withheldBy, type SignedBundle } from './history.js';

export type BundleOptions = RunOptions & TrustOptions;

/** A callback that receives a bundle once it has passed. */
export type BundleUse = (bundle: BundleFile, state: LedgerState, found: Verification) => Promise<void> | void;

function checkSignatures(found: Verification, trust: Trust, signed: SignedBundle): void {
  const { head, state, events, last } = signed;
  found.bundle = { events, as_of: last.at };
  found.hash_linked = found.signed = head.size;
  recordIdentity(found, state);
  checkPinnedKey(found, trust, state);
  const notes = [head, ...checkKeptHeads(found, trust, signed)].map(({ note }) => note);
  const { policy } = trust;
  if (policy) tallyWitnesses(found, { policy, records: recordsFrom(policy, notes, signed) }, head.size);
}

async function checkRun(audit: BundleAudit, holdsEvidence: boolean, options: RunOptions): Promise<void> {
  const { found, bundle, run, rules } = audit;
  const { dir, evidence } = options;
  validateHistory(found, run, rules, () => readHistory(bundle, run));
  if (evidence === false) return addRun(found, run);
  const inside = holdsEvidence ? await verifyBundledFiles(audit) : undefined;
  if (dir !== undefined && ownsItsFiles(run)) return addRun(found, run, await verifyFilesIn(audit, dir));
  addRun(found, run, inside);
  if (dir !== undefined) reportRunWithoutFiles(found, run);
}

async function checkBundle(
  found: Verification,
  file: BundleFile,
  trust: Trust,
  options: BundleOptions,
): Promise<LedgerState | undefined> {
  const keptSizes = trust.kept.map(({ head }) => head.size);
  const signed = checkIntegrity(file, keptSizes);
  checkSignatures(found, trust, signed);
  // There is no point in folding events that an untrusted key signed.
  if (found.problems.some(({ subject }) => subject === 'key')) return undefined;
  const recipes = await loadRules();
  const state = foldBundle(file, recipes);
  noteLostRuns(found, state);
  const { last } = signed;
  const holdsEvidence = file.header.run !== null && last.type === 'run.exported' && last.data.evidence;
  if (!holdsEvidence && file.files.size > 0)
    throw file.altered('it holds files, but was exported without evidence');

  const runs = options.run === undefined ? [...state.runs.values()] : [findRun(state, options.run)];
  if (options.dir !== undefined && runs.length !== 1) {
    throw new TritiumError(
      'input',
      `${file.path} holds ${runs.length} runs; say with --run whose files --dir holds`,
    );
  }
  const withheld = holdsEvidence ? withheldBy(signed.previous, file) : [];
  for (const run of runs) {
    const rules = recipes.get(run.recipe);
    await checkRun({ found, bundle: file, run, rules, withheld }, holdsEvidence, options);
  }

  if (found.runs.some(({ evidence }) => evidence === 'not checked')) {
    found.not_established.push(
      'No input, output or checkpoint was read: that takes --dir, or an export with --evidence.',
    );
  }
  noteKeyHolderRisk(found);
  if (file.header.run !== null) {
    found.not_established.push(
      "Other runs are left out. Only the whole ledger (`audit export --all`) shows that the key's holder hid no other try, and no event of this run.",
    );
  }
  found.not_established.push(`Nothing after ${new Date(last.at).toISOString()} is shown.`);
  return state;
}

/** `use` runs only if nothing was found wrong. */
export async function verifyBundle(
  path: string,
  options: BundleOptions = {},
  use?: BundleUse,
): Promise<Verification> {
  const found = emptyVerification();
  const trust = readTrust(options);
  try {
    await BundleFile.with(path, async (file) => {
      const state = await checkBundle(found, file, trust, options);
      if (state && found.problems.length === 0) await use?.(file, state, conclude(found));
    });
  } catch (error) {
    const altered = error instanceof AlteredEvent ? error : undefined;
    if (altered) found.hash_linked = altered.seq - 1;
    const failure = altered ? alteredBundle(path, `event ${altered.seq}: ${altered.finding}`) : error;
    reportFailure(found, failure, { subject: 'bundle', path, seq: altered?.seq ?? null });
  }
  return conclude(found);
}
