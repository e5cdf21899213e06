/** `tritium verify BUNDLE`. It needs no home, daemon, network or native addon. */
import { existsSync } from 'node:fs';
import { TritiumError } from '../../errors.js';
import { findRun } from '../../ledger/lookup.js';
import { ownsItsFiles, type LedgerState, type RunState } from '../../projections/run/state.js';
import { AlteredEvent } from '../../proofs/chain.js';
import { loadRules } from '../../recipes/index.js';
import type { RulesByRecipe } from '../../recipes/recipe.js';
import {
  addRun,
  conclude,
  emptyVerification,
  noteLostRuns,
  recordIdentity,
  report,
  reportFailure,
  type RunVerdict,
  type Verification,
} from '../findings.js';
import { validateHistory } from '../run/report.js';
import { reportRunWithoutFiles, type RunOptions } from '../run/verify.js';
import { checkSubject } from '../subject/check.js';
import { requireSubject } from '../subject/given.js';
import {
  checkKeptHeads,
  checkPinnedKey,
  noteKeyHolderRisk,
  readTrust,
  type Trust,
  type TrustOptions,
} from '../trust.js';
import { recordsFrom, tallyWitnesses } from '../witnesses.js';
import { verifyBundledFiles, verifyFilesIn, type BundleAudit, type HashedFile } from './evidence.js';
import { alteredBundle, BundleFile } from './file.js';
import {
  bundleHistory,
  checkIntegrity,
  foldBundle,
  readHistory,
  withheldBy,
  type SignedBundle,
} from './history.js';

export interface BundleOptions extends RunOptions, TrustOptions {
  /** A file or folder that must be what the run sealed. */
  readonly subject?: string;
  /** Accept as the subject a candidate that a selection passed over. */
  readonly anyCandidate?: boolean;
}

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

/** `hashes` is given if the bundle holds evidence. */
async function checkRun(
  audit: BundleAudit,
  { runs: beside }: LedgerState,
  hashes: Map<string, HashedFile> | undefined,
  dir: string | undefined,
): Promise<void> {
  const { found, bundle, run, rules } = audit;
  validateHistory(found, run, rules, () => readHistory(bundle, run));
  const inside = hashes && (await verifyBundledFiles(audit, hashes));
  const isReadable = dir !== undefined && ownsItsFiles(run);
  addRun(found, run, isReadable ? await verifyFilesIn(audit, dir) : inside, { beside });
  if (dir !== undefined && !isReadable) reportRunWithoutFiles(found, run);
}

/** The run that `--dir` and `--subject` are about. It is undefined if a whole ledger has several, and none is named. */
function runInQuestion(file: BundleFile, state: LedgerState, { run }: RunOptions): RunState | undefined {
  if (run !== undefined) return findRun(state, run);
  const [only] = state.runs.size === 1 ? state.runs.values() : [];
  return state.runs.get(file.header.run ?? '') ?? only;
}

async function checkRuns(
  {
    found,
    bundle,
    signed,
    state,
  }: { found: Verification; bundle: BundleFile; signed: SignedBundle; state: LedgerState },
  recipes: RulesByRecipe,
  options: BundleOptions,
): Promise<void> {
  const { last, endings } = signed;
  const isOfOneRun = bundle.header.run !== null;
  const holdsEvidence = isOfOneRun && last.type === 'run.exported' && last.data.evidence;
  if (!holdsEvidence && bundle.files.size > 0)
    throw bundle.altered('it holds files, but was exported without evidence');
  const asked = runInQuestion(bundle, state, options);
  if (options.dir !== undefined && !asked) {
    throw new TritiumError(
      'input',
      `${bundle.path} holds ${state.runs.size} runs; say with --run whose files --dir holds`,
    );
  }
  const all = [...state.runs.values()];
  // A subject's ancestors are judged with it.
  const others =
    isOfOneRun || options.subject !== undefined ? all.filter((run) => run !== asked).reverse() : [];
  const readsFiles = options.evidence !== false;
  const hashes = holdsEvidence && readsFiles ? new Map<string, HashedFile>() : undefined;
  for (const run of asked ? [asked, ...others] : all) {
    const withheld = holdsEvidence ? withheldBy(endings.get(run.id)?.previous, bundle) : [];
    const audit = { found, bundle, run, rules: recipes.get(run.recipe), withheld };
    await checkRun(audit, state, hashes, run === asked && readsFiles ? options.dir : undefined);
  }
  const stray = hashes && [...bundle.files.keys()].find((digest) => !hashes.has(digest));
  if (stray !== undefined)
    throw bundle.altered(`it holds the file ${stray}, which is not evidence of the run`);
}

async function judgeSubject(
  found: Verification,
  file: BundleFile,
  state: LedgerState,
  options: BundleOptions & { readonly subject: string },
): Promise<void> {
  if (found.problems.some(({ kind }) => kind !== 'unproven')) return;
  const { subject: path, key, policy, anchor = [], anyCandidate } = options;
  const run = runInQuestion(file, state, options);
  const ownFiles = [file.path, key ?? [], policy ?? [], anchor].flat().filter((each) => existsSync(each));
  const { verdict, differences } = await checkSubject(bundleHistory(file), {
    path,
    run,
    ownFiles,
    anyCandidate,
  });
  found.subject = verdict;
  for (const difference of differences) report(found, { ...difference, subject: 'subject', run: run?.id });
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
  await checkRuns({ found, bundle: file, signed, state }, recipes, options);

  const isUnread = ({ evidence }: RunVerdict): boolean => evidence === 'not checked';
  if (options.subject !== undefined)
    await judgeSubject(found, file, state, { ...options, subject: options.subject });
  else if (found.runs.some(isUnread)) {
    const whose = found.runs.every(isUnread) ? '' : ' of the other runs';
    found.not_established.push(
      `No input, output or checkpoint${whose} was read: that takes --subject, --dir, or an export with --evidence.`,
    );
  }
  const { last } = signed;
  const leftOut = file.header.run !== null && last.type === 'run.exported' ? last.data.left_out : [];
  for (const id of leftOut ?? [])
    found.not_established.push(
      `The run came from run ${id}, whose code, data, cost and looks this bundle leaves out.`,
    );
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
  if (options.subject !== undefined) requireSubject(options.subject);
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
