/** Measures a plan's inputs in the working tree, and keeps copies of them. */
import { isDeepStrictEqual as same } from 'node:util';
import { TritiumError } from '../../errors.js';
import type { FrozenPlan } from '../../events/frozen-plan.js';
import type { Manifest } from '../../events/sources.js';
import type { Draft } from '../../events/vocabulary.js';
import type { EvidenceScanner } from '../../evidence/comparison.js';
import type { Ledger } from '../../ledger/ledger.js';
import { contains, pathIdentity } from '../../platform/files/paths.js';
import type { Measured } from '../../platform/hashing/measure.js';
import { policyOf } from '../../projections/run/policy.js';
import type { Environment } from '../../protocol/environment.js';
import { ContentStore } from '../../store/content-store.js';
import type { StoredSources } from '../../store/manifest.js';
import { storeInputs } from '../../store/snapshot.js';

export type MeasuredInputs = ReadonlyMap<string, Measured>;

export async function measureInputs(
  scanner: EvidenceScanner,
  paths: readonly string[],
): Promise<MeasuredInputs> {
  const inputs = new Map<string, Measured>();
  for (const path of paths) {
    const measured = await scanner.input(path);
    if (!measured)
      throw new TritiumError('input', `the input ${path} does not exist; create it, or correct the path`);
    inputs.set(path, measured);
  }
  return inputs;
}

export interface Freezing {
  readonly plan: FrozenPlan;
  readonly workingTree: string;
  readonly inputs: MeasuredInputs;
  /** The submitter's environment, which has the values of the plan's `secrets`. */
  readonly variables: Environment;
  /** What the run has stored so far. */
  readonly before?: StoredSources;
}

/** A `touch` is no reason to record the sources again, but a `chmod +x` is. */
function withoutTimes(manifest: Manifest): object {
  return { ...manifest, files: manifest.files.map((file) => ({ ...file, mtime_ms: 0 })) };
}

/** Stores the inputs durably, and returns the event that names their copies, unless the run has those already. */
export async function storeSources(ledger: Ledger, freezing: Freezing): Promise<Draft[]> {
  const { plan, workingTree: folder, variables, before } = freezing;
  if (plan.inputs.length === 0 && !before) return [];
  const inputs = [...freezing.inputs].map(([path, measured]) => ({
    path,
    measured,
    isHoldout: plan.holdouts?.includes(path) === true,
    isOwn: !policyOf(plan).storesOwnFolder && contains(folder, pathIdentity(path, folder)),
  }));
  const secrets = (plan.secrets ?? []).flatMap((name) => variables[name] ?? []);
  const manifest = await storeInputs(new ContentStore(ledger.home.store), inputs, { folder, secrets });
  if (before && same(withoutTimes(before.manifest), withoutTimes(manifest))) return [];
  return [{ type: 'sources.stored', data: { manifest: ledger.store.blobs.put(JSON.stringify(manifest)) } }];
}
