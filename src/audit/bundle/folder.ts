/** Checks a bundled run's files in a folder that the auditor names. */
import { lstatSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { TritiumError } from '../../errors.js';
import { bothDigestsOf, evidenceFiles, sealedLinks } from '../../evidence/files.js';
import { displayPath, isPossiblePath, onDisk, readLink } from '../../platform/files/names.js';
import {
  contains,
  entryExists,
  joinUntidied,
  pathIdentity,
  statIfPresent,
} from '../../platform/files/paths.js';
import { isFolder } from '../../platform/run-folder.js';
import type { RunState } from '../../projections/run/state.js';
import { report, type Read, type Verification } from '../findings.js';
import { checkReportFile } from '../report.js';
import { folderWithin, placesWithin } from '../runs.js';
import { checkSelections, readFigureFile } from '../selections.js';
import { compare, type BundledRun } from './evidence.js';
import type { BundleFile } from './file.js';
import { BUNDLE_LIMITS } from './format.js';
import { historyIn } from './history.js';

const SAMPLED_FILES = 20;

/** Unpacked evidence has no anchor to mark the run's folder. */
function likeliestPlace(dir: string, bundle: BundleFile, run: RunState): string {
  const sample = evidenceFiles(run, bundle, BUNDLE_LIMITS.files).slice(-SAMPLED_FILES);
  const present = (folder: string): number =>
    sample.filter(({ path }) => isPossiblePath(path) && entryExists(joinUntidied(folder, path))).length;
  return placesWithin(dir, run).reduce((best, folder) => (present(folder) > present(best) ? folder : best));
}

/** A link such as `latest` decides which of a sealed folder's files gets used. */
function checkLinks(
  found: Verification,
  { run, bundle }: { run: RunState; bundle: BundleFile },
  reach: (path: string) => string | undefined,
): void {
  const links = sealedLinks(run, bundle);
  const covered = links.filter(({ to }) => to === 'folder').map(({ path }) => path);
  for (const { path, link, digest, to } of links) {
    const parent = isPossiblePath(path) ? reach(dirname(path)) : undefined;
    const place = parent !== undefined && join(parent, basename(path));
    const isPresent = place !== false && entryExists(place);
    const text = isPresent && statIfPresent(place, lstatSync)?.isSymbolicLink() ? readLink(place) : undefined;
    // Earlier releases wrote U+FFFD for the bytes of a link's text that are not UTF-8.
    if (text !== undefined && onDisk(text).toString() === link) continue;
    // A copy may stand where a link led to files, as in unpacked evidence. Those files are checked like any others.
    if (text === undefined ? digest !== undefined || to === 'folder' : text === link) continue;
    // A link behind another goes unchecked with the files around it, if those are withheld or out of reach.
    if (!(parent !== undefined && entryExists(parent)) && covered.some((folder) => contains(folder, path)))
      continue;
    const message = `the output ${displayPath(path)} ${isPresent ? 'was altered' : 'is missing'} (the ledger has a link to ${displayPath(link)})`;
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
export async function verifyFilesIn(found: Verification, bundled: BundledRun, dir: string): Promise<Read> {
  const { bundle, run } = bundled;
  const boundary = pathIdentity(dir);
  if (!isFolder(boundary)) throw new TritiumError('input', `--dir ${dir} is not a folder; check the path`);
  const folder = folderWithin(boundary, run) ?? likeliestPlace(boundary, bundle, run);
  found.not_established.push(
    `Only the files that the run names were looked for in ${boundary}: others may have been added.`,
  );
  const reach = (path: string): string | undefined => {
    const target = isPossiblePath(path) ? pathIdentity(path, folder) : undefined;
    return target !== undefined && contains(boundary, target) ? target : undefined;
  };
  const total = await compare(found, bundled, async ({ path }) => {
    const target = reach(path);
    if (target === undefined) return 'out of reach';
    const stats = statIfPresent(target);
    return stats?.isFile() ? { ...(await bothDigestsOf(target)), bytes: Number(stats.size) } : undefined;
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
      bundled.rules?.report?.render(historyIn(bundle, run, written.through));
    await checkReportFile(found, { run: run.id, path: reportPath }, [rendering]);
  }
  return total;
}
