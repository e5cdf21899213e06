/** Checks a bundled run's files in a folder that the auditor names. */
import { lstatSync, readlinkSync, statSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { TritiumError } from '../../events/errors.js';
import { bothDigestsOf, evidenceFiles, sealedLinks } from '../../ledger/evidence-files.js';
import { recipeOf } from '../../ledger/report-file.js';
import { contains, entryExists, joinUntidied, pathIdentity } from '../../platform/paths.js';
import { isFolder } from '../../platform/run-folder.js';
import type { RunState } from '../../projections/state.js';
import { report, type Verification } from '../findings.js';
import { checkReportFile } from '../report.js';
import { folderWithin, placesWithin } from '../runs.js';
import { checkSelections, readFigureFile } from '../selections.js';
import { compare, type Read } from './evidence.js';
import type { BundleFile } from './file.js';
import { BUNDLE_LIMITS } from './format.js';
import { historyIn } from './history.js';

const SAMPLED_FILES = 20;

/** Unpacked evidence has no anchor to mark the run's folder. */
function likeliestPlace(dir: string, bundle: BundleFile, run: RunState): string {
  const sample = evidenceFiles(run, bundle, BUNDLE_LIMITS.files).slice(-SAMPLED_FILES);
  const present = (folder: string): number =>
    sample.filter(({ path }) => !path.includes('\0') && entryExists(joinUntidied(folder, path))).length;
  return placesWithin(dir, run).reduce((best, folder) => (present(folder) > present(best) ? folder : best));
}

/** A link such as `latest` decides which of a sealed folder's files gets used. */
function checkLinks(
  found: Verification,
  { run, bundle }: { run: RunState; bundle: BundleFile },
  reach: (path: string) => string | undefined,
): void {
  for (const { path, link } of sealedLinks(run, bundle)) {
    const parent = path.includes('\0') ? undefined : reach(dirname(path));
    const place = parent !== undefined && join(parent, basename(path));
    const isPresent = place !== false && entryExists(place);
    if (isPresent && lstatSync(place).isSymbolicLink() && readlinkSync(place) === link) continue;
    const message = `the output ${path} ${isPresent ? 'was altered' : 'is missing'} (the ledger has a link to ${link})`;
    report(found, {
      subject: 'output',
      kind: isPresent ? 'altered' : 'missing',
      run: run.id,
      path,
      message,
    });
  }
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
  const folder = folderWithin(boundary, run) ?? likeliestPlace(boundary, bundle, run);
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
  checkLinks(found, { run, bundle }, reach);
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
