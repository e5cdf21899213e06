/** Finds a model by its hub name, in the cache that all Hugging Face libraries share or else on the hub. */
import { mkdirSync, statSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { errorMessage, TritiumError } from '../../../errors.js';
import { readTextIfPresent, writeDurably } from '../../../platform/files/durable.js';
import { AdapterRefusal, isKnownToLackAdapter, refuseKnownAdapter } from './hub/adapter.js';
import { resolveRevision } from './hub/api.js';
import { describeCause, HubClient, HubTimeout } from './hub/client.js';
import type { OnDownload } from './hub/download.js';
import { fetchFailure } from './hub/failures.js';
import { COMMIT, DEFAULT_BRANCH, parseHubName, repositoryFolder, type HubName } from './hub/names.js';
import { hubCache, lookupTimeoutMs, offlineVariable } from './hub/settings.js';
import { fetchSnapshot, hasWholeTokenizer, isUsable, snapshotFolder } from './hub/snapshot.js';
import { TOKENIZER_CONFIG_FILE } from './tokenizer-files.js';

export type { OnDownload };

type Wanted = Required<HubName>;

const GO_OFFLINE = 'HF_HUB_OFFLINE=1 stops these tries';

const refFile = ({ name, revision }: Wanted) => join(repositoryFolder(name), 'refs', revision);

/** Returns the commit that the revision had when it was last fetched. */
function knownCommit(wanted: Wanted): string | undefined {
  const commit = COMMIT.test(wanted.revision) ? wanted.revision : readTextIfPresent(refFile(wanted))?.trim();
  return commit !== undefined && COMMIT.test(commit) ? commit : undefined;
}

/** The revision moves to the commit only once that is whole, so the older one stays usable until then. */
async function fetchCommit(client: HubClient, wanted: Wanted, commit: string, onDownload: OnDownload) {
  const snapshot = await fetchSnapshot({ client, name: wanted.name, commit, onDownload });
  if (knownCommit(wanted) === commit) return snapshot;
  mkdirSync(dirname(refFile(wanted)), { recursive: true });
  writeDurably(refFile(wanted), commit);
  return snapshot;
}

async function fetchModel(wanted: Wanted, onDownload: OnDownload): Promise<string> {
  const { name, revision } = wanted;
  const client = new HubClient();
  try {
    const commit = COMMIT.test(revision)
      ? revision
      : await client.withRetries(name, () => resolveRevision(client, name, revision));
    return await fetchCommit(client, wanted, commit, onDownload);
  } catch (error) {
    throw fetchFailure(error, wanted, client);
  }
}

/** Follows a branch that has moved, and fetches what the cache's writer left out. A cached model must work offline. */
async function refreshModel(wanted: Wanted, cachedCommit: string, onDownload: OnDownload): Promise<string> {
  const { name, revision } = wanted;
  const cached = snapshotFolder(name, cachedCommit);
  if (COMMIT.test(revision) && hasWholeTokenizer(cached) && isKnownToLackAdapter(cached)) return cached;
  const client = new HubClient();
  let commit = cachedCommit;
  try {
    // For a commit too, since this request gives up soon on a silent hub.
    commit = await resolveRevision(client, name, revision, lookupTimeoutMs());
    return await fetchCommit(client, wanted, commit, onDownload);
  } catch (error) {
    if (error instanceof AdapterRefusal) throw error;
    refuseKnownAdapter(name, cached);
    if (commit !== cachedCommit) {
      const why = errorMessage(fetchFailure(error, wanted, client));
      console.error(`using the cached ${name}@${cachedCommit}, although ${revision} has moved on: ${why}`);
    } else if (!hasWholeTokenizer(cached)) {
      console.error(
        `${name} is cached without ${TOKENIZER_CONFIG_FILE}, which could not be fetched (${describeCause(error)}), so it may lack its chat template; ${GO_OFFLINE}`,
      );
    } else if (error instanceof HubTimeout) {
      console.error(`using the cached ${name}, since the hub gave ${error.message}; ${GO_OFFLINE}`);
    }
    return cached;
  }
}

/** Returns the hub model that an argument names, or undefined for a folder. */
export function hubNameOf(model: string): HubName | undefined {
  const stats = statSync(model, { throwIfNoEntry: false });
  if (stats?.isDirectory()) return undefined;
  const named = stats ? undefined : parseHubName(model);
  if (named) return named;
  throw new TritiumError(
    'input',
    `${model} is not a model folder; name a folder, or a hub model as OWNER/NAME or OWNER/NAME@REVISION`,
  );
}

/** Returns the folder of a model that is given as a folder or a hub name. */
export async function locateModel(model: string, onDownload: OnDownload): Promise<string> {
  const named = hubNameOf(model);
  if (!named) return model;
  const wanted = { name: named.name, revision: named.revision ?? DEFAULT_BRANCH };
  const commit = knownCommit(wanted);
  const offline = offlineVariable();
  if (commit !== undefined && isUsable(snapshotFolder(wanted.name, commit))) {
    if (!offline) return refreshModel(wanted, commit, onDownload);
    const cached = snapshotFolder(wanted.name, commit);
    refuseKnownAdapter(wanted.name, cached);
    return cached;
  }
  if (!offline) return fetchModel(wanted, onDownload);
  throw new TritiumError(
    'input',
    `${model} is neither a folder nor in ${hubCache()}; unset ${offline} to fetch it`,
  );
}
