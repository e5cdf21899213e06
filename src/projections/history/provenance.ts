/**
 * An in-toto Statement v1 with SLSA provenance v1 for one sealed output. It supports Build L1 and no more.
 * `verify` regenerates stored statements and compares them, so any change for runs that are already stored needs a new `buildType`.
 */
import type { FrozenPlan } from '../../events/frozen-plan.js';
import type { Evidence, FileDigest } from '../../events/values.js';
import { inputsOfWork, isWhollyKept } from '../run/amended-work.js';
import { sealedOutputs } from '../run/evidence.js';
import { ancestorsOf, plannedStage, stageState } from '../run/rules.js';
import type { RunState } from '../run/state.js';
import { enforcedOn } from './enforcement.js';
import { keptWorkOf } from './kept-work.js';

export const STATEMENT_PAYLOAD_TYPE = 'application/vnd.in-toto+json';

/** Digests are bare hex here. Other tools match on SHA-256, and BLAKE3 ties the subject to the ledger. */
export interface StatementSubject {
  readonly name: string;
  readonly digest: { readonly blake3: string; readonly sha256: string };
}

function resourceDescriptor({ path, digest, kind }: FileDigest & Partial<Evidence>): object {
  const [algorithm = '', hex] = digest.split(':');
  // A folder's digest is that of its listing, and must not be mistaken for a file's.
  return { name: path, digest: { [kind === 'folder' ? 'tritiumFolder' : algorithm]: hex } };
}

/** It holds no prose, so that messages can be reworded. */
function isolationSummary(run: RunState): object {
  const launches = { namespaces: 0, landlock: 0, none: 0 };
  for (const group of run.enforced) launches[group.method] += group.launches;
  return {
    launches,
    holdouts: enforcedOn(run).holdouts.map(({ path, protection }) => ({ path, protection })),
  };
}

export function provenanceOf(
  build: { ledger: string; run: RunState; plan: FrozenPlan; stage: string },
  subject: readonly StatementSubject[],
): object {
  const { ledger, run, plan } = build;
  const stage = plannedStage(plan, build.stage);
  const ancestors = ancestorsOf(plan, stage);
  const lineage = [...ancestors.filter(({ name }) => !stageState(run, name).passedOver), stage];
  const everyInput = lineage.flatMap(({ name }) => inputsOfWork(run, plan, name));
  const inputs = [...new Map(everyInput.map((input) => [`${input.digest} ${input.path}`, input])).values()];
  const kept = lineage.flatMap(({ name }) => keptWorkOf(run, stageState(run, name)));
  const reused = lineage.flatMap(({ name }) => {
    const made_by = stageState(run, name).reused?.made_by;
    return made_by ? [{ stage: name, made_by }] : [];
  });
  const work = stageState(run, stage.name);
  const earlier = isWhollyKept(work) ? work.parts.at(-1) : undefined;
  const passedOver = ancestors.filter(({ name }) => stageState(run, name).passedOver).map(({ name }) => name);
  const checkpoints = lineage.flatMap(({ name }) => stageState(run, name).checkpoints.at(-1)?.files ?? []);
  return {
    _type: 'https://in-toto.io/Statement/v1',
    subject,
    predicateType: 'https://slsa.dev/provenance/v1',
    predicate: {
      buildDefinition: {
        buildType: 'urn:tritium:plan:v1',
        externalParameters: {
          source: resourceDescriptor(earlier?.source ?? { path: run.source, digest: run.sourceDigest }),
          recipe: plan.recipe,
          params: plan.params,
          // Work that was kept through an amendment may have had other values. Its `run` and `env` hold those.
          ...(plan.parameters && !earlier && { parameters: plan.parameters }),
          stage: stage.name,
          run: earlier?.command ?? stage.run,
          env: earlier?.env ?? stage.env,
        },
        internalParameters: {
          plan: run.plan,
          budget: run.budget.terms,
          spent_ms: run.budget.spentMs,
          attempts: run.attempts.length,
          amendments: run.amendments,
          ...(kept.length > 0 && { kept }),
          ...(passedOver.length > 0 && { passed_over: passedOver }),
          ...(reused.length > 0 && { reused }),
          ...(plan.isolation && { isolation: isolationSummary(run) }),
        },
        resolvedDependencies: [...inputs, ...sealedOutputs(run, stage.needs)].map(resourceDescriptor),
      },
      runDetails: {
        builder: { id: `urn:tritium:ledger:${ledger}` },
        metadata: {
          invocationId: run.id,
          startedOn: new Date(run.createdAt).toISOString(),
          finishedOn: new Date(run.attempts.at(-1)?.ended?.at ?? run.latestAt).toISOString(),
        },
        byproducts: checkpoints.map(resourceDescriptor),
      },
    },
  };
}
