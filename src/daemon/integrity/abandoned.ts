/** Records the outputs of a launch that did not seal, so that `gc` can tell them from files that a user adds later. */
import { lstatSync, statSync, type BigIntStats } from 'node:fs';
import { dirname } from 'node:path';
import { expectedFailure } from '../../errors.js';
import type { FrozenStage } from '../../events/frozen-plan.js';
import type { Draft } from '../../events/vocabulary.js';
import { onDisk } from '../../platform/files/names.js';
import { joinUnnormalised } from '../../platform/files/paths.js';
import type { Entry } from '../../platform/files/walk.js';
import type { Measured } from '../../platform/hashing/measure.js';
import { launchFiles, type LaunchFiles } from '../../platform/run-folder.js';
import { digestOf } from '../../proofs/chain.js';
import type { RunContext } from '../context.js';
import { evidenceOf } from './checks.js';
import { movableOutputs, setAside } from './set-aside.js';

/** In nanoseconds, by the clock of the file system that also holds the outputs. */
interface Lifetime {
  readonly from: bigint;
  readonly to: bigint;
}

function writtenAt(path: string): bigint | undefined {
  return statSync(path, { bigint: true, throwIfNoEntry: false })?.mtimeNs;
}

/** Without an exit record, a launch is known to have lived only until it last wrote one of its own files. */
function launchLifetime(files: LaunchFiles): Lifetime | undefined {
  const from = writtenAt(files.resume);
  if (from === undefined) return undefined;
  const lastSeen = [files.startRecord, files.log, files.spool]
    .map((path) => writtenAt(path) ?? from)
    .reduce((latest, time) => (time > latest ? time : latest));
  return { from, to: writtenAt(files.exitRecord) ?? lastSeen };
}

/**
 * The entries written during the launch. A file that was moved in has an older mtime, and one that came later with its
 * folder shows only in that folder's ctime.
 * The times are read after the digests, so that a change in between shows too.
 */
function writtenDuring(
  { from, to }: Lifetime,
  root: string,
  entries: Iterable<Entry>,
): Map<string, BigIntStats> {
  const written = new Map<string, BigIntStats>();
  for (const { path } of entries) {
    if (path !== '' && !written.get(path.includes('/') ? dirname(path) : '')?.isDirectory()) continue;
    const stats = lstatSync(onDisk(path === '' ? root : `${root}/${path}`), {
      bigint: true,
      throwIfNoEntry: false,
    });
    if (stats && stats.ctimeNs <= to && (stats.isDirectory() || stats.mtimeNs >= from))
      written.set(path, stats);
  }
  return written;
}

/** The part of an output that the launch wrote. The daemon may have been down for hours since it ended. */
function partWrittenByLaunch(root: string, measured: Measured, lifetime: Lifetime): Measured | undefined {
  const written = writtenDuring(lifetime, root, measured.entries);
  if (measured.listing === undefined) return written.has('') ? measured : undefined;
  const listed = [...measured.listing].filter(({ path }) => written.has(path));
  if (listed.length === 0) return undefined;
  const files = [...written.values()].filter((stats) => stats.isFile());
  const bytes = files.reduce((sum, { size }) => sum + Number(size), 0);
  return { ...measured, digest: digestOf(JSON.stringify(listed)), bytes, listing: listed };
}

async function abandonedOutputEvents(
  { run, ledger, scanner }: RunContext,
  of: { stage: string; launch: number },
  path: string,
): Promise<Draft[]> {
  try {
    const lifetime = launchLifetime(launchFiles(run, of.launch));
    const measured = lifetime && (await scanner.output(path));
    const own = measured && partWrittenByLaunch(joinUnnormalised(run.folder, path), measured, lifetime);
    return own ? [{ type: 'output.abandoned', data: { ...of, ...evidenceOf(ledger, path, own) } }] : [];
  } catch (error) {
    // What cannot be read or listed is not recorded, and so is never deleted.
    if (expectedFailure(error)) return [];
    throw error;
  }
}

/** With `tidy`, the outputs then go to recovery/. Otherwise the next launch moves them. */
export async function abandonOutputs(
  context: RunContext,
  stage: FrozenStage,
  launch: number,
  tidy: boolean,
): Promise<void> {
  const paths = movableOutputs(stage);
  const drafts: Draft[] = [];
  for (const path of paths)
    drafts.push(...(await abandonedOutputEvents(context, { stage: stage.name, launch }, path)));
  context.ledger.append(context.run, drafts);
  if (tidy) setAside(context, paths);
}
