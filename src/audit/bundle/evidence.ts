/** Checks a bundled run's files: each against its digest, wherever its bytes come from. */
import type { WithheldFile } from '../../events/withheld.js';
import { describeDifference } from '../../evidence/comparison.js';
import { LONGEST_FIGURE_FILE_BYTES } from '../../evidence/figures.js';
import {
  digestLike,
  DoubleHasher,
  evidenceFiles,
  isHarmlessChange,
  sealedLinks,
  uncoveredLinks,
  type BothDigests,
  type EvidenceFile,
} from '../../evidence/files.js';
import { contains } from '../../platform/files/paths.js';
import { isCovered } from '../../projections/run/listings.js';
import type { RunState } from '../../projections/run/state.js';
import type { RecipeRules } from '../../recipes/recipe.js';
import { checkSubjects } from '../attestations.js';
import { report, type Read, type Verification } from '../findings.js';
import { checkSelections } from '../selections.js';
import type { Unchecked } from '../unchecked.js';
import type { BundleFile } from './file.js';
import { BUNDLE_LIMITS } from './format.js';

type Reading = BothDigests & { readonly bytes: number };

/** Gives undefined for a file that is missing, and `out of reach` for one that it will not look at. */
type Reader = (file: EvidenceFile) => Promise<Reading | 'out of reach' | undefined>;

export interface BundledRun {
  readonly bundle: BundleFile;
  readonly run: RunState;
  readonly rules: RecipeRules | undefined;
  /** Their absence is on the record, and is no loss. */
  readonly withheld: readonly WithheldFile[];
}

export async function compare(
  found: Verification,
  { bundle, run, withheld }: BundledRun,
  read: Reader,
): Promise<Read> {
  const unchecked = uncoveredLinks(run, bundle).map((path): Unchecked => ({ path, reason: 'link' }));
  const total: Read = { files: 0, bytes: 0, unchecked };
  const reasons = new Map(withheld.map(({ path, digest, reason }) => [`${digest} ${path}`, reason]));
  const linked = sealedLinks(run, bundle).filter(isCovered);
  const byPath = new Map<string, Reading>();
  const unread: string[] = [];
  for (const file of evidenceFiles(run, bundle, BUNDLE_LIMITS.files)) {
    const { subject, path, digest: expected } = file;
    const reading = await read(file);
    if (reading === 'out of reach') {
      const message = `the ${subject} ${path} leads out of --dir, so it was not read; name a folder that holds it`;
      if (subject === 'input') unread.push(path);
      else if (linked.some((link) => contains(link.path, path)))
        unchecked.push({ path, reason: 'beyond --dir' });
      else report(found, { subject, kind: 'unproven', run: run.id, path, message });
      continue;
    }
    if (reading && !byPath.has(path)) {
      total.files++;
      total.bytes += reading.bytes;
    }
    if (reading) byPath.set(path, reading);
    const digest = reading ? digestLike(expected, reading) : null;
    if (digest === expected) continue;
    const reason = reading ? undefined : reasons.get(`${expected} ${path}`);
    if (reason !== undefined || isHarmlessChange(file, digest)) {
      unchecked.push({ path, reason: reason ?? 'changed' });
      continue;
    }
    const message = `the ${subject} ${describeDifference({ path, expected, found: digest })}`;
    report(found, { subject, kind: reading ? 'altered' : 'missing', run: run.id, path, message });
  }
  await checkSubjects(found, { run, blobs: bundle }, ({ name }) => byPath.get(name));
  if (unread.length > 0) {
    found.not_established.push(
      `Nothing outside --dir is read for a bundle, which leaves ${unread.length} of the run's inputs unchecked, such as ${String(unread[0])}.`,
    );
  }
  return total;
}

export async function verifyBundledFiles(found: Verification, bundled: BundledRun): Promise<Read> {
  const { bundle, run } = bundled;
  const readings = new Map<string, Reading>();
  const total = await compare(found, bundled, ({ digest }) => {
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
