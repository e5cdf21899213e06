/** Records which files hold one of a plan's `secrets` while the values are known, so that a later export can withhold them. */
import { setImmediate as yieldToLoop } from 'node:timers/promises';
import { expectedFailure } from '../../errors.js';
import type { FileDigest } from '../../events/values.js';
import type { Draft } from '../../events/vocabulary.js';
import { holdsSecretValue } from '../../evidence/secret-search.js';
import { joinUnnormalised } from '../../platform/files/paths.js';
import { secretValues } from '../../platform/secrets.js';
import type { RunState } from '../../projections/run/state.js';
import { digestOf } from '../../proofs/chain.js';
import type { RunContext } from '../context.js';

const FILES_BETWEEN_YIELDS = 16;
const DIGESTS_PER_EVENT = 100;

/** The digests of files found to hold no secret, so that each is read once. `values` is the digest of the secrets. */
const searches = new WeakMap<RunState, { values: string; clean: Set<string> }>();

function cleanContent(run: RunState, values: readonly string[]): Set<string> {
  const key = digestOf(JSON.stringify(values));
  const last = searches.get(run);
  const search = last?.values === key ? last : { values: key, clean: new Set<string>() };
  searches.set(run, search);
  return search.clean;
}

/** `list` is called only for a plan with `secrets`. A file that cannot be read counts as holding one. */
export async function recordSecretFiles(
  { ledger, run, plan }: RunContext,
  list: () => readonly FileDigest[],
): Promise<void> {
  const values = plan.secrets ? secretValues(ledger.home, run.id) : [];
  if (values.length === 0) return;
  const clean = cleanContent(run, values);
  const found = new Set<string>();
  let searched = 0;
  for (const { path, digest } of list()) {
    if (clean.has(digest) || found.has(digest) || run.secretFiles.has(digest)) continue;
    const holds = await holdsSecretValue(joinUnnormalised(run.folder, path), values).catch(
      (error: unknown) => {
        if (expectedFailure(error)) return true;
        throw error;
      },
    );
    if (holds !== undefined) (holds ? found : clean).add(digest);
    if (++searched % FILES_BETWEEN_YIELDS === 0) await yieldToLoop();
  }
  const digests = [...found];
  const drafts: Draft[] = [];
  while (digests.length > 0)
    drafts.push({ type: 'secret.found', data: { digests: digests.splice(0, DIGESTS_PER_EVENT) } });
  if (drafts.length > 0) ledger.append(run, drafts);
}
