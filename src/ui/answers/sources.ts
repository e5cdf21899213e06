/** A run's frozen sources. A text comes only from the ledger or the content store, never from a path. */
import { posix } from 'node:path';
import { secretValues } from '../../platform/secrets.js';
import type { RunState } from '../../projections/run/state.js';
import { textOf, versionsOf, withheldDigests, type SourceAccess } from '../../sources/versions.js';
import { ContentStore } from '../../store/content-store.js';
import { isCodeOrConfigFile } from '../../store/manifest.js';
import type { Queries, SourceFile, SourcesAnswer } from '../api.js';
import type { Context } from '../context.js';
import { NotFound, pageOf, type Drawn } from './shared.js';
import { subjectOf } from './subject.js';

const PAGE_FILES = 200;

export function sourceAccess({ ledger }: Context, runs: readonly RunState[]): SourceAccess {
  const { state, store, home } = ledger;
  const secrets = runs.flatMap(({ id }) => secretValues(home, id));
  return { state, blobs: store.blobs, store: new ContentStore(home.store), secrets };
}

export async function sourcesAnswer(
  context: Context,
  query: Queries['sources'],
  reference: string,
): Promise<Drawn<SourcesAnswer>> {
  const { facts, current, head } = await subjectOf(context, reference, query);
  const { run, plan } = facts;
  const access = sourceAccess(context, [run]);
  const versions = versionsOf({ ...run, pruned: current.pruned }, plan, access);
  const withheld = withheldDigests(access.state, [run, current], access.blobs.json);
  const planPath = posix.basename(run.source);
  const listed = (path: string, { reason: found }: { reason?: SourceFile['reason'] } = {}): SourceFile => {
    const version = versions.get(path);
    const known = version && (withheld.get(version.digest) ?? version.reason);
    const reason = found ?? (version?.reason === 'secret' ? 'secret' : known) ?? null;
    return { path, digest: reason === 'secret' ? null : (version?.digest ?? run.sourceDigest), reason };
  };
  const opened = (path: string): SourcesAnswer['file'] => {
    const [file, version] = [listed(path), versions.get(path)];
    if (file.reason) return { ...file, text: null };
    if (!version) return { ...file, text: access.blobs.text(run.sourceDigest) };
    const read = textOf(path, version, access.secrets);
    return { ...listed(path, read), text: read.file?.text ?? null };
  };

  const sorted = [...versions.keys()].sort();
  const all = new Set([planPath, ...sorted.filter(isCodeOrConfigFile), ...sorted]);
  if (query.path !== undefined && !all.has(query.path))
    throw new NotFound(
      `"${query.path}" is not among the frozen sources of run ${run.name}; choose a file from their list`,
    );
  const search = query.q?.toLowerCase() ?? '';
  const matching = [...all].filter((path) => path.toLowerCase().includes(search));
  const { paging, shown } = pageOf(matching, PAGE_FILES, query.page);
  const chosen = query.path ?? shown[0];
  const files = shown.map((path) => listed(path));
  return { answer: { ...head, ...paging, files, file: chosen === undefined ? null : opened(chosen) } };
}
