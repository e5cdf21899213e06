/** Checks a bundled run's files against their digests: those in the bundle, or those in the folder given by `--dir`. */
import { lstatSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { TritiumError } from '../../errors.js';
import type { WithheldFile } from '../../events/statements.js';
import { describeDifference } from '../../evidence/comparison.js';
import {
  bothDigestsOf,
  DoubleHasher,
  evidenceFiles,
  isHarmlessChange,
  matchingDigest,
  sealedLinks,
  uncoveredLinks,
  type BothDigests,
  type EvidenceFile,
} from '../../evidence/files.js';
import { MAX_METRIC_FILE_BYTES } from '../../evidence/selection-metrics.js';
import { displayPath, isPossiblePath, onDisk, readLink } from '../../platform/files/names.js';
import {
  contains,
  entryExists,
  joinUnnormalised,
  pathIdentity,
  statIfPresent,
} from '../../platform/files/paths.js';
import { isFolder } from '../../platform/run-folder.js';
import { isCovered } from '../../projections/run/listings.js';
import type { RunState } from '../../projections/run/state.js';
import type { RecipeRules } from '../../recipes/recipe.js';
import { copiesOf } from '../../store/kept-copies.js';
import { report, type ReadTotals, type Unchecked, type Verification } from '../findings.js';
import { checkSubjects } from '../ledger/attestations.js';
import { checkReportFile } from '../run/report.js';
import { checkSelections, readMetricFile } from '../run/selections.js';
import { candidateFolders, findAnchoredFolder } from '../run/verify.js';
import type { BundleFile } from './file.js';
import { readHistory } from './history.js';

export type HashedFile = BothDigests & { readonly bytes: number };

/** Returns undefined for a missing file, and `out of reach` for one that must not be opened. */
type Reader = (file: EvidenceFile) => Promise<HashedFile | 'out of reach' | undefined>;

export interface BundleAudit {
  readonly found: Verification;
  readonly bundle: BundleFile;
  readonly run: RunState;
  readonly rules: RecipeRules | undefined;
  /** Files that the export recorded as left out, which therefore do not count as missing. */
  readonly withheld: readonly WithheldFile[];
}

async function compareFiles(
  { found, bundle, run, withheld }: BundleAudit,
  read: Reader,
  remedyFor: (file: EvidenceFile) => string = () => '',
): Promise<ReadTotals> {
  const unchecked = uncoveredLinks(run, bundle).map((path): Unchecked => ({ path, reason: 'link' }));
  const total: ReadTotals = { files: 0, bytes: 0, unchecked };
  const reasons = new Map(withheld.map(({ path, digest, reason }) => [`${digest} ${path}`, reason]));
  const linked = sealedLinks(run, bundle).filter(isCovered);
  const byPath = new Map<string, HashedFile>();
  const unread: string[] = [];
  for (const file of evidenceFiles(run, bundle)) {
    const { subject, path, digest: expected } = file;
    const hashed = await read(file);
    if (hashed === 'out of reach') {
      const message = `the ${subject} ${path} leads out of --dir, so it was not read; name a folder that holds it`;
      if (subject === 'input') unread.push(path);
      else if (linked.some((link) => contains(link.path, path)))
        unchecked.push({ path, reason: 'beyond --dir' });
      else report(found, { subject, kind: 'unproven', run: run.id, path, message });
      continue;
    }
    if (hashed && !byPath.has(path)) {
      total.files++;
      total.bytes += hashed.bytes;
    }
    if (hashed) byPath.set(path, hashed);
    const digest = hashed ? matchingDigest(expected, hashed) : null;
    if (digest === expected) continue;
    const reason = hashed ? undefined : reasons.get(`${expected} ${path}`);
    if (reason !== undefined || isHarmlessChange(file, digest)) {
      unchecked.push({ path, reason: reason ?? 'changed' });
      continue;
    }
    const message = `the ${subject} ${describeDifference({ path, expected, found: digest })}${remedyFor(file)}`;
    report(found, { subject, kind: hashed ? 'altered' : 'missing', run: run.id, path, message });
  }
  await checkSubjects(found, { run, blobs: bundle }, ({ name }) => byPath.get(name));
  if (unread.length > 0) {
    found.not_established.push(
      `Nothing outside --dir is read for a bundle, which leaves ${unread.length} of the run's inputs unchecked, such as ${String(unread[0])}.`,
    );
  }
  return total;
}

/** `hashes` gains each file that is read, by digest, so that the runs of one bundle share the work. */
export async function verifyBundledFiles(
  audit: BundleAudit,
  hashes: Map<string, HashedFile>,
): Promise<ReadTotals> {
  const { found, bundle, run } = audit;
  const total = await compareFiles(audit, ({ digest }) => {
    const range = bundle.files.get(digest);
    if (range && !hashes.has(digest)) {
      const hasher = new DoubleHasher();
      bundle.readFile(range, hasher.update);
      hashes.set(digest, { ...hasher.digests(), bytes: range.bytes });
    }
    return Promise.resolve(hashes.get(digest));
  });
  checkSelections(found, { run, blobs: bundle }, ({ digest }) => {
    const [range, chunks] = [bundle.files.get(digest), [] as Buffer[]];
    if (!range || range.bytes > MAX_METRIC_FILE_BYTES) return undefined;
    bundle.readFile(range, (chunk) => chunks.push(chunk));
    return Buffer.concat(chunks);
  });
  return total;
}

const SAMPLED_FILES = 20;

/** Picks the candidate folder with most of the run's files, since unpacked evidence has no anchor to mark it. */
function guessRunFolder(dir: string, bundle: BundleFile, run: RunState): string {
  const sample = evidenceFiles(run, bundle).slice(-SAMPLED_FILES);
  const present = (folder: string): number =>
    sample.filter(({ path }) => isPossiblePath(path) && entryExists(joinUnnormalised(folder, path))).length;
  return candidateFolders(dir, run).reduce((best, folder) =>
    present(folder) > present(best) ? folder : best,
  );
}

/** Checks the links in sealed folders, since a link such as `latest` decides which file gets used. */
function checkLinks(audit: BundleAudit, resolveInside: (path: string) => string | undefined): void {
  const { found, bundle, run } = audit;
  const links = sealedLinks(run, bundle);
  const covered = links.filter(({ to }) => to === 'folder').map(({ path }) => path);
  for (const { path, link, digest, to } of links) {
    const parent = isPossiblePath(path) ? resolveInside(dirname(path)) : undefined;
    const location = parent !== undefined && join(parent, basename(path));
    const isPresent = location !== false && entryExists(location);
    const text =
      isPresent && statIfPresent(location, lstatSync)?.isSymbolicLink() ? readLink(location) : undefined;
    // Older ledgers have U+FFFD for the bytes of a link's text that are not UTF-8.
    if (text !== undefined && onDisk(text).toString() === link) continue;
    // Unpacked evidence has copies in place of links to files. Those are checked like any other file.
    if (text === undefined ? digest !== undefined || to === 'folder' : text === link) continue;
    // A link behind another goes unchecked with the files around it, if those are withheld or outside `--dir`.
    if (!(parent !== undefined && entryExists(parent)) && covered.some((folder) => contains(folder, path)))
      continue;
    const message = `the output ${displayPath(path)} ${isPresent ? 'was altered' : 'is missing'} (the ledger has a link to ${displayPath(link)})`;
    const kind = isPresent ? 'altered' : 'missing';
    report(found, { subject: 'output', kind, run: run.id, path, message });
  }
}

/** Checks the files in `dir`. The bundle's paths are untrusted, so none is followed out of `dir`, by `..` or a link. */
export async function verifyFilesIn(audit: BundleAudit, dir: string): Promise<ReadTotals> {
  const { found, bundle, run, rules } = audit;
  const boundary = pathIdentity(dir);
  if (!isFolder(boundary)) throw new TritiumError('input', `--dir ${dir} is not a folder; check the path`);
  const folder = findAnchoredFolder(boundary, run) ?? guessRunFolder(boundary, bundle, run);
  found.not_established.push(
    `Only the files that the run names were looked for in ${boundary}: others may have been added.`,
  );
  const resolveInside = (path: string): string | undefined => {
    const target = isPossiblePath(path) ? pathIdentity(path, folder) : undefined;
    return target !== undefined && contains(boundary, target) ? target : undefined;
  };
  const read: Reader = async ({ path }) => {
    const target = resolveInside(path);
    if (target === undefined) return 'out of reach';
    const stats = statIfPresent(target);
    return stats?.isFile() ? { ...(await bothDigestsOf(target)), bytes: Number(stats.size) } : undefined;
  };
  const { kept } = copiesOf(run, bundle.json);
  const total = await compareFiles(audit, read, ({ subject, digest }) =>
    subject === 'input' && kept.has(digest)
      ? '; if the working tree has moved on, verify an export with --evidence, and leave out --dir'
      : '',
  );
  checkLinks(audit, resolveInside);
  checkSelections(found, { run, blobs: bundle }, ({ path }) => {
    const target = resolveInside(path);
    return target === undefined ? undefined : readMetricFile(target);
  });
  const { report: written } = run;
  const reportPath = written && resolveInside(written.path);
  if (reportPath) {
    const rendering = () => rules?.report?.render(readHistory(bundle, run, written.through));
    await checkReportFile(found, { run: run.id, path: reportPath }, [rendering]);
  }
  return total;
}
