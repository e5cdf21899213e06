/** Checks a bundled run's files: each against its digest, wherever its bytes come from. */
import { LONGEST_FIGURE_FILE_BYTES } from '../../daemon/figures.js';
import { describeDifference } from '../../ledger/comparison.js';
import {
  digestLike,
  DoubleHasher,
  evidenceFiles,
  type BothDigests,
  type EvidenceFile,
} from '../../ledger/evidence-files.js';
import type { RunState } from '../../projections/state.js';
import { checkSubjects } from '../attestations.js';
import { report, type Verification } from '../findings.js';
import { checkSelections } from '../selections.js';
import type { BundleFile } from './file.js';
import { BUNDLE_LIMITS } from './format.js';

type Reading = BothDigests & { readonly bytes: number };

/** Gives undefined for a file that is missing, and `out of reach` for one that it will not look at. */
type Reader = (file: EvidenceFile) => Promise<Reading | 'out of reach' | undefined>;

export interface Read {
  files: number;
  bytes: number;
}

export async function compare(
  found: Verification,
  bundle: BundleFile,
  run: RunState,
  read: Reader,
): Promise<Read> {
  const total: Read = { files: 0, bytes: 0 };
  const byPath = new Map<string, Reading>();
  const unread: string[] = [];
  for (const file of evidenceFiles(run, bundle, BUNDLE_LIMITS.files)) {
    const { subject, path, digest: expected } = file;
    const reading = await read(file);
    if (reading === 'out of reach') {
      const message = `the ${subject} ${path} leads out of --dir, so it was not read; name a folder that holds it`;
      if (subject === 'input') unread.push(path);
      else report(found, { subject, kind: 'unproven', run: run.id, path, message });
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
      `Nothing outside --dir is read for a bundle, which leaves ${unread.length} of the run's inputs unchecked, such as ${String(unread[0])}.`,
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
