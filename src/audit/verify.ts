/** `tritium verify`: the chain, the rules, the anchors, and then the files. It changes nothing. */
import { expectedFailure, TritiumError } from '../events/errors.js';
import { disagreement, readAnchor, type AnchorFile } from '../ledger/anchors.js';
import { findRun } from '../ledger/lookup.js';
import { withStore } from '../ledger/reader.js';
import { replay, type Replayed } from '../ledger/replay.js';
import type { EventStore } from '../ledger/store.js';
import type { Home } from '../platform/home.js';
import { pathIdentity } from '../platform/paths.js';
import { folderAnchorPath, folderIdentity, isFolder } from '../platform/run-folder.js';
import { ownsItsFiles, type RunState } from '../projections/state.js';
import { verifyChain } from './chain.js';
import { verifyEvidence } from './evidence.js';
import type { Problem, Verification } from './findings.js';
import { validateHistory, verifyReportFile } from './report.js';

export interface VerifyOptions {
  /** Check the files of this run alone. The whole chain is always checked. */
  readonly run?: string;
  /** Where that run's folder is now. */
  readonly dir?: string;
  readonly evidence?: boolean;
}

interface Audit {
  readonly home: Home;
  readonly store: EventStore;
  readonly found: Verification;
  readonly options: VerifyOptions;
}

/** An alteration is a finding. Any other error ends the check. */
function note(
  found: Verification,
  subject: Problem['subject'],
  error: unknown,
  run: string | null = null,
): void {
  const failure = expectedFailure(error);
  if (failure?.kind !== 'altered') throw error;
  found.problems.push({ subject, kind: 'altered', run, path: null, message: failure.message });
}

function anchorAt(path: string, found: Verification): AnchorFile[] {
  try {
    const file = readAnchor(path);
    return file ? [file] : [];
  } catch (error) {
    note(found, 'anchor', error);
    return [];
  }
}

function chosenRuns({ state }: Replayed, { run, dir }: VerifyOptions): RunState[] {
  if (dir === undefined) return run === undefined ? [...state.runs.values()] : [findRun(state, run)];
  const folder = pathIdentity(dir);
  const anchoredThere = (each: RunState): boolean =>
    readAnchor(folderAnchorPath({ ...each, folder }))?.anchor.runs[0]?.run === each.id;
  const runs = run === undefined ? [...state.runs.values()].filter(anchoredThere) : [findRun(state, run)];
  if (runs.length === 0)
    throw new TritiumError(
      'input',
      `${folder} holds no anchor of a run in this ledger; name the run with --run`,
    );
  return runs.map((each) => ({ ...each, folder }));
}

function verifyAnchors(
  { home, store, found }: Audit,
  files: readonly AnchorFile[],
  replayed: Replayed,
): void {
  for (const { path, anchor } of files) {
    const cause = disagreement(anchor, store, replayed);
    if (cause === undefined) {
      found.signed = Math.max(found.signed, anchor.seq);
    } else if (path === home.anchor || anchor.ledger === found.ledger) {
      const message = `${home.ledger} disagrees with the anchor ${path}: ${cause}`;
      found.problems.push({ subject: 'anchor', kind: 'altered', run: null, path, message });
    }
  }
  if (!files.some(({ path }) => path === home.anchor))
    found.not_established.push(`There is no anchor at ${home.anchor}.`);
  if (found.signed < found.hash_linked) {
    found.not_established.push(
      `No signature covers the events after ${found.signed} yet, so they could be cut off or rewritten.`,
    );
  }
  found.not_established.push(
    "Whoever holds the ledger's key could rewrite it with its anchors: only a head kept elsewhere would show that.",
  );
}

/** Whether the folder at the run's path is still the run's. */
function hasItsFolder(run: RunState, anchors: readonly AnchorFile[]): boolean {
  const anchor = anchors.find(({ path }) => path === folderAnchorPath(run))?.anchor;
  return anchor
    ? anchor.runs[0]?.run === run.id
    : isFolder(run.folder) && folderIdentity(run.folder) === run.folderId;
}

async function verifyRun(
  audit: Audit,
  run: RunState,
  anchors: readonly AnchorFile[],
  through: number,
): Promise<void> {
  const { store, found, options } = audit;
  const { id, name, folder } = run;
  const notChecked = (why?: string): void => {
    found.runs.push({ id, name, evidence: 'not checked', files: 0, bytes: 0 });
    if (why !== undefined) found.not_established.push(`The files of run ${id} were not checked: ${why}.`);
  };
  found.problems.push(...validateHistory(store, run, through));
  if (options.evidence === false) return notChecked();
  if (!ownsItsFiles(run)) return notChecked(run.closed?.reason);
  const named = options.run !== undefined || options.dir !== undefined;
  if (named && !isFolder(folder)) {
    const message = `the folder ${folder} of run ${id} is missing; if it moved, name its place with --dir`;
    found.problems.push({ subject: 'folder', kind: 'missing', run: id, path: folder, message });
    return notChecked();
  }
  if (!named && !hasItsFolder(run, anchors))
    return notChecked(`its folder ${folder} is gone, or now holds another run`);

  const newest = (): RunState => ({ ...(replay(store).state.runs.get(id) ?? run), folder });
  const { files, bytes, problems, unsettled } = await verifyEvidence({ store, run, newest });
  found.runs.push({ id, name, evidence: 'checked', files, bytes });
  found.problems.push(...problems);
  found.not_established.push(...unsettled.map((path) => `The checkpoint ${path} is being written.`));
  const report = await verifyReportFile(store, run, newest);
  if (typeof report === 'string') found.not_established.push(report);
  else if (report) found.problems.push(report);
}

async function verifyStore(audit: Audit, homeAnchor: readonly AnchorFile[]): Promise<void> {
  const { home, store, found, options } = audit;
  const replayed = verifyChain(store, found);
  const { identity } = replayed.state;
  if (!identity && homeAnchor.length === 0) {
    throw new TritiumError(
      'unestablished',
      `there is no ledger in ${home.path}; set TRITIUM_HOME to the home that holds it`,
    );
  }
  Object.assign(found, { ledger: identity?.ledger ?? null, key: identity?.public_key ?? null });
  const structural = store.structuralProblem();
  if (structural !== undefined) {
    found.problems.push({
      subject: 'ledger',
      kind: 'altered',
      run: null,
      path: home.ledger,
      message: `${home.ledger} is damaged: ${structural}`,
    });
  }

  const runs = identity ? chosenRuns(replayed, options) : [];
  const folderAnchors = [...new Set(runs.map(folderAnchorPath))].flatMap((path) => anchorAt(path, found));
  // An anchor follows its commit, so the ledger is read up to its end once more after the last anchor.
  const latest = verifyChain(store, found, replayed);
  verifyAnchors(audit, [...homeAnchor, ...folderAnchors], latest);
  if (options.evidence === false)
    found.not_established.push('No input, output or checkpoint was read (--no-evidence).');
  for (const run of identity ? chosenRuns(latest, options) : []) {
    await verifyRun(audit, run, folderAnchors, latest.head.seq).catch((error: unknown) =>
      note(found, 'ledger', error, run.id),
    );
  }
}

export async function verify(home: Home, options: VerifyOptions = {}): Promise<Verification> {
  const found: Verification = {
    ok: false,
    ledger: null,
    key: null,
    hash_linked: 0,
    signed: 0,
    runs: [],
    problems: [],
    not_established: [],
  };
  const homeAnchor = anchorAt(home.anchor, found);
  try {
    await withStore(home, (store) => verifyStore({ home, store, found, options }, homeAnchor));
  } catch (error) {
    note(found, 'ledger', error);
  }
  found.ok = found.problems.length === 0;
  return found;
}
