/** Checks a bundled run's files: those inside the bundle, or those in a folder that the auditor names. */
import { statSync } from 'node:fs';
import { LONGEST_FIGURE_FILE_BYTES } from '../../daemon/figures.js';
import { TritiumError } from '../../events/errors.js';
import { describeDifference } from '../../ledger/comparison.js';
import {
  bothDigestsOf,
  digestLike,
  DoubleHasher,
  evidenceFiles,
  type BothDigests,
  type EvidenceFile,
} from '../../ledger/evidence-files.js';
import { recipeOf } from '../../ledger/report-file.js';
import { contains, entryExists, pathIdentity } from '../../platform/paths.js';
import { isFolder } from '../../platform/run-folder.js';
import type { RunState } from '../../projections/state.js';
import { checkSubjects } from '../attestations.js';
import { report, type Verification } from '../findings.js';
import { checkReportFile } from '../report.js';
import { folderWithin } from '../runs.js';
import { checkSelections, readFigureFile } from '../selections.js';
import type { BundleFile } from './file.js';
import { historyIn } from './history.js';

type Reading = BothDigests & { readonly bytes: number };

/** Gives undefined for a file that is missing, and `out of reach` for one that it will not look at. */
type Reader = (file: EvidenceFile) => Promise<Reading | 'out of reach' | undefined>;

interface Read {
  files: number;
  bytes: number;
}

async function compare(found: Verification, bundle: BundleFile, run: RunState, read: Reader): Promise<Read> {
  const total: Read = { files: 0, bytes: 0 };
  const byPath = new Map<string, Reading>();
  const unread: string[] = [];
  for (const file of evidenceFiles(run, bundle)) {
    const { subject, path, digest: expected } = file;
    const reading = await read(file);
    if (reading === 'out of reach') {
      unread.push(path);
      continue;
    }
    if (reading) byPath.set(path, reading);
    total.files += reading ? 1 : 0;
    total.bytes += reading?.bytes ?? 0;
    const digest = reading ? digestLike(expected, reading) : null;
    if (digest === expected) continue;
    const message = `the ${subject} ${describeDifference({ path, expected, found: digest })}`;
    report(found, { subject, kind: reading ? 'altered' : 'missing', run: run.id, path, message });
  }
  await checkSubjects(found, { run, blobs: bundle }, ({ name }) => byPath.get(name));
  if (unread.length > 0) {
    found.not_established.push(
      `Nothing outside --dir is read for a bundle, which leaves ${unread.length} of the run's files unchecked, such as ${String(unread[0])}.`,
    );
  }
  return total;
}

export async function verifyBundledFiles(
  found: Verification,
  bundle: BundleFile,
  run: RunState,
): Promise<Read> {
  const readings = new Map<string, Reading>();
  const total = await compare(found, bundle, run, ({ digest }) => {
    const place = bundle.files.get(digest);
    if (place && !readings.has(digest)) {
      const hasher = new DoubleHasher();
      bundle.readFile(place, hasher.update);
      readings.set(digest, { ...hasher.digests(), bytes: place.bytes });
    }
    return Promise.resolve(readings.get(digest));
  });
  checkSelections(found, { run, blobs: bundle }, ({ digest }) => {
    const [place, chunks] = [bundle.files.get(digest), [] as Buffer[]];
    if (!place || place.bytes > LONGEST_FIGURE_FILE_BYTES) return undefined;
    bundle.readFile(place, (chunk) => chunks.push(chunk));
    return Buffer.concat(chunks);
  });
  const stray = [...bundle.files.keys()].find((digest) => !readings.has(digest));
  if (stray !== undefined)
    throw bundle.altered(`it holds the file ${stray}, which is no evidence of the run`);
  return total;
}

/** The paths are the bundle's word. One that leads out of `dir`, by `..` or by a link, is not opened. */
export async function verifyFilesIn(
  found: Verification,
  bundle: BundleFile,
  run: RunState,
  dir: string,
): Promise<Read> {
  const boundary = pathIdentity(dir);
  if (!isFolder(boundary)) throw new TritiumError('input', `--dir ${dir} is not a folder; check the path`);
  const folder = folderWithin(boundary, run) ?? boundary;
  found.not_established.push(
    `Only the files that the run names were looked for in ${boundary}: others may have been added.`,
  );
  const reach = (path: string): string | undefined => {
    const target = path.includes('\0') ? undefined : pathIdentity(path, folder);
    return target !== undefined && contains(boundary, target) ? target : undefined;
  };
  const total = await compare(found, bundle, run, async ({ path }) => {
    const target = reach(path);
    if (target === undefined) return 'out of reach';
    const stats = entryExists(target) ? statSync(target, { throwIfNoEntry: false }) : undefined;
    return stats?.isFile() ? { ...(await bothDigestsOf(target)), bytes: stats.size } : undefined;
  });
  checkSelections(found, { run, blobs: bundle }, ({ path }) => {
    const target = reach(path);
    return target === undefined ? undefined : readFigureFile(target);
  });
  const { report: written } = run;
  const reportPath = written && reach(written.path);
  if (reportPath) {
    const rendering = (): Iterable<string> | null | undefined =>
      recipeOf(run)?.report(historyIn(bundle, run, written.through));
    await checkReportFile(found, { run: run.id, path: reportPath }, [rendering]);
  }
  return total;
}
